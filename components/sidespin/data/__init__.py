"""Competitions on their way in: stored in DVC, validated, and listed in numbered data versions."""
