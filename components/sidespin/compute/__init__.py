"""Extraction and training on Ray."""
