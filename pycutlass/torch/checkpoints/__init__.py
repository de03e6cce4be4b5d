"""Hugging Face folders: reading each format, and writing compressed-tensors'."""
