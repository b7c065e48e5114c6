"""A log of lists under a target and a behavior, and the five ways to weight its rewards."""
