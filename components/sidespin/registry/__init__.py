"""Versions and decisions. The ledger in the store is the truth, and MLflow follows it."""
