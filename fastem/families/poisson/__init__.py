"""Poisson counts."""
