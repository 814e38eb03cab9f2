"""Splits the samples, and judges a challenger against the champion."""
