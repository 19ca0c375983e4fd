"""The `analog-depth` command. Commands import their work late, so `--help` is instant."""
