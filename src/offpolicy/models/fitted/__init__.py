"""Fitted Q evaluation: Q from feature columns, by several models that check one another."""
