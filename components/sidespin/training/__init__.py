"""What the training workers do: members first, then the bundle."""
