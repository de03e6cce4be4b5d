"""Right answers in plain NumPy. Nothing here imports what it judges."""
