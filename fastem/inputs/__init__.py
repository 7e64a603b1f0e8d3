"""Turning what users hold into checked arrays, with errors that name the cause."""
