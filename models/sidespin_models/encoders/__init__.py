"""Frozen pretrained networks that turn picture and sound into features."""
