"""Trains a Skating-Mixer, through a faster form of its memory recurrent unit."""
