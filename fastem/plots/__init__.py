"""Pictures of plain arrays, with Matplotlib. Each takes axes or None, and returns the axes."""
