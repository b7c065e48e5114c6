"""Mergeable summaries, and the estimates, intervals and diagnostics that follow from them."""
