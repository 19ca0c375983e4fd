"""Clean footage for training, from whatever layout it comes in."""
