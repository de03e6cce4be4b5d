"""`pycutlass validate`."""
