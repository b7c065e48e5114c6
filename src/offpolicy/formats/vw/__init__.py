"""Vowpal Wabbit's contextual-bandit logs and predictions."""
