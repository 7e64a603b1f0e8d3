"""Keeping results in files. See docs/storage.md for the formats."""
