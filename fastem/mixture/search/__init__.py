"""A mixture's answers to the search."""
