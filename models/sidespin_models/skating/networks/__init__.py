"""Skating-Mixer as the paper draws it, and the ridge regression beside it."""
