"""Choosing between fitted models."""
