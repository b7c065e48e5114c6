"""Discounted returns, with no weights."""

import numpy as np

from offpolicy.kernels.episodes import walk
from offpolicy.support.arrays import Array, Floats, Ints, frozen


def returns_from_here(starts: Ints, reward: Array, gamma: float) -> Floats:
    """Each row's discounted return, its own reward included."""
    no_ratios = np.ones(len(reward)), frozen([], np.int64)
    return walk(frozen(starts, np.int64), *no_ratios, reward, gamma, backward=True)[2]
