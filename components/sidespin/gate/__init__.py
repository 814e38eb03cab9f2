"""The rules that decide whether a challenger may replace the champion."""
