"""Vectors for Numba: lanes, buffers of them, exp and log, and how kernels are compiled and cached."""
