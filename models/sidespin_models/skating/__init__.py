"""Skating-Mixer (Xia et al., AAAI 2023)."""
