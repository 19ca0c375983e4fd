"""From recordings of a link to a noise bank, and what the noise is like."""
