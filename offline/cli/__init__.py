"""`python -m offline COMMAND`. Commands import their work late, so `--help` is instant."""
