"""Logs with a row for each request and lists in its cells, as a row for each item."""
