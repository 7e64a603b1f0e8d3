"""Compiled code. Kernels are serial, release the GIL, and see only arrays and numbers."""
