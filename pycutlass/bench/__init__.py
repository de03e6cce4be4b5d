"""The race behind `pycutlass bench` and `pycutlass tune`. Internal."""
