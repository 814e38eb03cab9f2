"""Versions. The ledger in the store is the truth, and MLflow follows it."""
