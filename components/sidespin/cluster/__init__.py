"""Ray: a local cluster or an existing one, and the work that runs on it."""
