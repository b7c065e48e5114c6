"""The standard error of a sum, from its parts in the groups of episodes."""

import numpy as np

from offpolicy.support.arrays import Floats


def error_of_sum(by_group: Floats, count_shares: Floats) -> Floats:
    """[column], from sums [group, column] and each group's share of the episodes."""
    centered = by_group - np.outer(count_shares, by_group.sum(axis=0))
    return np.asarray(np.hypot.reduce(centered, axis=0))
