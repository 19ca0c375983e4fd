"""Training and analysis that produce what the runtime flies. The runtime never imports this."""
