"""Numba kernels over arrays that the caller owns. They allocate nothing."""
