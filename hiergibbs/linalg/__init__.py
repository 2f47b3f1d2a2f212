"""Sparse Cholesky factorisation in Numba kernels on plain arrays."""
