"""Schedulers that run one task over the parts of a log: in memory, streamed or on Ray."""
