"""Measurements that the manual quotes, other than those of `pycutlass bench`."""
