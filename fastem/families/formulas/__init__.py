"""A family from its formulas for one value, without a kernel of its own."""
