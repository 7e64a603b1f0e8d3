"""The families of model. Each has a folder with its input, its E pass, its starts and its sampler."""
