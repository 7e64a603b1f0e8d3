"""Mixtures: a membership and a tuple of families. Nothing here names a family."""
