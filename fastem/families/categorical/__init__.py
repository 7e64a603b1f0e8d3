"""Latent classes of categorical items."""
