"""Finds the strokes of an untrimmed video: when each is hit, and by whom."""
