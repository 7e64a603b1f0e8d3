"""A fitted mixture in tables and plots."""
