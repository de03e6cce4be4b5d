"""Checks that a device computes correctly."""
