"""`pycutlass gemm`."""
