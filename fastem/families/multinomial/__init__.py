"""Dice, and coins, which are dice with two faces."""
