"""The public models. Each brings its input checks, its E pass and its sampler."""
