"""Times sidespin beside the plain and the best stock way of doing the same work."""
