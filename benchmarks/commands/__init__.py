"""Times whole commands, beside those of release 0.1.0."""
