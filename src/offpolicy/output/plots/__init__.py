"""Matplotlib plots, one subject to a file. `offpolicy.plot` gathers them."""
