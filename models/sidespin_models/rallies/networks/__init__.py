"""The temporal network, and how strokes are read from its output."""
