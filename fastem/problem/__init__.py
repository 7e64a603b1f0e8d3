"""A model at the shape of its data: what the search, inference and results may ask of it, and what a fit leaves."""
