"""Multinomials whose cells hide a split."""
