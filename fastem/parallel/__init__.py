"""Threads, executors and random streams. Pieces of work never depend on who runs them, so neither do results."""
