"""A rendered flight with true depth, and the faults of an analog link."""
