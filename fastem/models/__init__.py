"""The public models."""
