"""`pycutlass bench`, whose flags `tune` shares."""
