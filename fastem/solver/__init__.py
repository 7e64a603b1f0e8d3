"""The one solver. It knows a model only as a `Problem`, and its data only as `Data` that give statistics."""
