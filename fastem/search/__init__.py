"""The search for the highest maximum: which starts to run, and when to trust the best. See docs/solver.md."""
