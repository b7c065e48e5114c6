"""Small worlds whose values are known exactly."""
