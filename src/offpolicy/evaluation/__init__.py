"""The public evaluation functions and their frozen results."""
