"""Burn-in: checked products under sustained load."""
