"""Playing whole episodes in a Gymnasium environment, for `collect` and `control`."""
