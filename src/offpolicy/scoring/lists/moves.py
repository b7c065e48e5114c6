"""Weights of mean 0, which find in a slot's reward what the target's other slots would do to it."""

from typing import NamedTuple

import numpy as np

from offpolicy.policies.lists.forms import SLOT
from offpolicy.scoring.lists.scored import ScoredLists
from offpolicy.support.arrays import Floats


class Moves(NamedTuple):
    weights: Floats
    """[2, request, slot]: for all other slots, and for those below. An outcome has one slot."""
    hits: Floats
    """[request]: the part of them that is not 0 only where the log does as the target would."""
    by_ratios: bool
    """They are products of ratios, whose mean is 0 only if slots are drawn apart. So a reward is
    compared with the target's in its slot, and not with the logged one."""


def moves(scored: ScoredLists, is_outcome: bool) -> Moves | None:
    """None where nothing can show it."""
    if scored.rankers and is_outcome:
        return None
    if scored.rankers and scored.knows_support and scored.drawn is not None:
        weights = scored.rankers[1].moves_toward(scored.drawn)
        return Moves(weights, np.maximum(weights[0], 0).sum(axis=1), False)
    if not scored.has(SLOT):
        return None
    ratios, filled = scored.slot_ratios, scored.requests.filled
    excess = ratios - 1
    hits = (filled * ratios * _below(filled * ratios)).sum(axis=1)
    if is_outcome:
        pairs = (excess * _below(excess)).sum(axis=1, keepdims=True)
        return Moves(np.stack([pairs, pairs]), hits, True)
    others = np.stack([excess.sum(axis=1, keepdims=True) - excess, _below(excess)])
    return Moves(filled * ratios * others, hits, True)


def _below(values: Floats) -> Floats:
    """For each slot, the sum over the later ones."""
    return np.asarray(values @ np.tri(values.shape[1], k=-1))
