"""A run's records, their keys, and the context that a step works in."""
