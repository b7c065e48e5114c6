"""Compiled passes over plain arrays."""
