"""The factors θ of the position-based model, from how the behavior shuffles items among slots.

If a reward is its item's times θ, then it falls in slot k with a chance in proportion to θ_k times
the behavior's probability of that item in k. That likelihood is free of the items' own worth.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offpolicy.scoring.groups import GROUPS
from offpolicy.support.arrays import Floats, Ints, divide, sum_by

_MOST_ROUNDS, _SETTLED = 500, 1e-10
# Each slot is credited this share of an average reward, so that none has a factor of 0.
_PRIOR_REWARDS = 0.5


class Rewarded(NamedTuple):
    """The slots that earned something."""

    reward: Floats
    """Times the sample weight."""
    slot: Ints
    group: Ints
    target: Floats
    """[slot that earned, slot]: the probability of its item in each slot."""
    behavior: Floats


class PositionFactors(NamedTuple):
    factors: Floats
    """[slot], with a mean of 1."""
    influence: Floats
    """[group]: how far its requests move the estimate through the factors."""


def fit_factors(pieces: Sequence[Rewarded], requests: float) -> PositionFactors | None:
    """None for rewards of both signs, which no factor is fitted to."""
    reward, slot, group, target, behavior = map(np.concatenate, zip(*pieces, strict=True))
    slots = behavior.shape[1]
    if not len(reward):
        return PositionFactors(np.ones(slots), np.zeros(GROUPS))
    if reward.min() < 0 < reward.max():
        return None
    size, factors = np.abs(reward), np.ones(slots)
    earned, prior = sum_by(slot, size, slots), _PRIOR_REWARDS * size.mean()
    for _ in range(_MOST_ROUNDS):
        exposure = divide(size, behavior @ factors) @ behavior
        last, factors = factors, (earned + prior) / (exposure + prior)
        factors /= factors.mean()
        if np.abs(factors - last).max() < _SETTLED:
            break

    # One Newton step in log θ for each reward, and what that does to the estimate.
    exposed = (behavior @ factors)[:, None]
    shares, wanted = divide(behavior * factors, exposed), divide(target * factors, exposed)
    slope = reward @ (wanted - wanted.sum(axis=1, keepdims=True) * shares) / requests
    information = np.diag(size @ shares + prior) - shares.T @ (size[:, None] * shares)
    step = np.linalg.solve(information, slope)
    pulls = size * (step[slot] - shares @ step)
    return PositionFactors(factors, sum_by(group, pulls - pulls.mean(), GROUPS))
