"""The one solver. It knows a `Likelihood` and a `Space`, and takes starts to their maxima."""
