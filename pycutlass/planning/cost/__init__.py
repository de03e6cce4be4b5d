"""How long a kernel should take: the model, and its constants."""
