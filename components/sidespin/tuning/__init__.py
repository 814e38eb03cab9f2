"""Cross-validation over whole competitions, and the search over settings that stands on it."""
