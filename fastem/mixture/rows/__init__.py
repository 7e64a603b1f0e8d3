"""A mixture's rows in memory: compressed, and laid out for the sweep."""
