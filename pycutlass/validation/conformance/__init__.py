"""Whole kernels on awkward shapes, against NumPy."""
