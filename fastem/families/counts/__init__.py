"""Mixtures of coins and dice."""
