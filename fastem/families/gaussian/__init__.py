"""Gaussian items."""
