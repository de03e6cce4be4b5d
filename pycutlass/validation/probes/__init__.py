"""Single instructions, against answers from the host."""
