"""Numba kernels, and the arrays that carry a batch through them."""
