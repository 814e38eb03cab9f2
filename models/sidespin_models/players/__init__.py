"""Finds people, estimates their keypoints on a CPU, and follows both players through a video."""
