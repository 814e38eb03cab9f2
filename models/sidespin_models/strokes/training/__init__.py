"""Trains the members, and calibrates how they are pooled."""
