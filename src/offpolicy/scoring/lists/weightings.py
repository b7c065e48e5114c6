"""The weights of a list's rewards, under each assumption about what a slot's reward depends on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offpolicy.scoring.lists.names import (
    CASCADE,
    PER_SLOT,
    POSITION_BASED,
    PSEUDO_INVERSE,
    WHOLE_LIST,
)
from offpolicy.scoring.lists.pseudo_inverse import exact_weights
from offpolicy.scoring.lists.scored import ScoredLists, running_products
from offpolicy.support.arrays import Floats, divide


class Weights(NamedTuple):
    of_rewards: Floats
    """[request, slot], or [request, 1] if all slots share one."""
    normalizers: Floats
    """Likewise: weights whose mean is 1, over which a self-normalized estimate is taken."""
    by_slot: bool = False
    """Each slot is normalized by itself."""


def whole_list(scored: ScoredLists, factors: Floats | None) -> Weights:
    """π(list) / b(list)."""
    return Weights(scored.list_ratios, scored.list_ratios)


def cascade(scored: ScoredLists, factors: Floats | None) -> Weights:
    """π(items up to k) / b(items up to k) (McInerney and others, 2020)."""
    weights = running_products(scored.draw_ratios)
    return Weights(weights, weights, by_slot=True)


def per_slot(scored: ScoredLists, factors: Floats | None) -> Weights:
    """π(item in k) / b(item in k) (Li and others, 2018)."""
    return Weights(scored.slot_ratios, scored.slot_ratios, by_slot=True)


def position_based(scored: ScoredLists, factors: Floats | None) -> Weights:
    """Σ_j θ_j π(item in j) / Σ_j θ_j b(item in j), with θ the slots' factors (the same paper)."""
    assert factors is not None
    filled = scored.requests.filled
    own = for_slots(factors, filled.shape[1])
    target, behavior = scored.places
    weights = divide(target @ own, behavior @ own)
    return Weights(weights, divide(weights @ own, filled @ own, 1.0)[:, None])


def for_slots(fitted: Floats, slots: int) -> Floats:
    """What was fitted to each slot, for this many. One beyond those is like the last."""
    return fitted[np.minimum(np.arange(slots), len(fitted) - 1)]


def pseudo_inverse(scored: ScoredLists, factors: Floats | None) -> Weights | None:
    """The least varying weight that gives each item in each slot the target's probability.

    For slots that are drawn apart it is 1 + Σ (ρ_k − 1) (Swaminathan and others, 2017). None if
    there are too many candidates to work it out.
    """
    weights: Floats | None
    if scored.rankers and scored.requests.filled.shape[1] > 1:
        weights = exact_weights(*scored.rankers)
    else:
        weights = 1 + (scored.slot_ratios - 1).sum(axis=1, keepdims=True)
    return None if weights is None else Weights(weights, weights)


WEIGHTINGS: dict[str, Callable[[ScoredLists, Floats | None], Weights | None]] = {
    WHOLE_LIST: whole_list,
    CASCADE: cascade,
    PER_SLOT: per_slot,
    POSITION_BASED: position_based,
    PSEUDO_INVERSE: pseudo_inverse,
}
