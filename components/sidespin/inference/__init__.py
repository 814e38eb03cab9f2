"""Loads a trained model and predicts with it. Imports nothing of the pipeline."""
