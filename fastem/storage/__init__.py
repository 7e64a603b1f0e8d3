"""Opening what was stored. See docs/storage.md for the formats."""
