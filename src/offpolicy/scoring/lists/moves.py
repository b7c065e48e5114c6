"""Weights of mean 0, which find in a slot's reward what the other slots do to it."""

from typing import NamedTuple

import numpy as np

from offpolicy.kernels.lists.moves import KINDS, REPLACING, TRADING
from offpolicy.policies.lists.forms import SLOT
from offpolicy.scoring.lists.scored import ScoredLists
from offpolicy.support.arrays import Floats

# Products of the slots' ratios, for logs without scores. Their mean is 0 only if slots are drawn
# apart, so a reward is compared with the target's in its slot, and not with the logged one.
BY_RATIOS = len(KINDS)


class Moves(NamedTuple):
    weights: dict[int, Floats]
    """By kind, [2, request, slot]: for all other slots, and for those below. An outcome has one."""
    hits: Floats
    """[request]: their part that is other than 0 only where the log does as the target would."""
    open_moves: Floats
    """[2, request]: how many of the target's items replacing could bring, and trading."""


def moves(scored: ScoredLists, is_outcome: bool) -> Moves | None:
    """None where nothing can show it."""
    if scored.rankers and is_outcome:
        return None
    if scored.rankers and scored.knows_support and scored.drawn is not None:
        target, behavior = scored.rankers
        weights, open_moves = behavior.moves_toward(target, scored.drawn)
        toward = np.maximum(weights[REPLACING, 0] + weights[TRADING, 0], 0)
        return Moves(dict(enumerate(weights)), np.einsum("rk->r", toward), open_moves)
    if not scored.has(SLOT):
        return None
    ratios, excess = scored.slot_ratios * scored.requests.filled, scored.slot_ratios - 1
    if is_outcome:
        weights = np.stack([(excess * _below(excess)).sum(axis=1, keepdims=True)] * 2)
    else:
        weights = ratios * np.stack([excess.sum(axis=1, keepdims=True) - excess, _below(excess)])
    hits = np.einsum("rk,rk->r", ratios, _below(ratios))
    return Moves({BY_RATIOS: weights}, hits, np.zeros((2, len(hits))))


def _below(values: Floats) -> Floats:
    """For each slot, the sum over the later ones."""
    return np.asarray(values @ np.tri(values.shape[1], k=-1))
