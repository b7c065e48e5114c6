"""What several models of Q say together of one target's value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.models.q_model import QModel
from offpolicy.support.arrays import Floats

# Keeps the weights finite where every model is exact.
_TINY = 1e-300


@dataclass(frozen=True)
class Opinion:
    """One model's value, or a blend of several."""

    value: float
    influence: Floats
    """[group]: how far its episodes move the value. These sum to 0."""
    shrinkage: float = 0.0
    """How far a penalty has moved it."""
    correction: float = 0.0
    """How far sampling has moved it, which may have found only a part of its error."""
    is_stable: bool = True

    @property
    def error(self) -> float:
        return float(np.hypot.reduce(self.influence))

    def minus(self, other: "Opinion") -> "Opinion":
        return Opinion(self.value - other.value, self.influence - other.influence)


class Thinness(NamedTuple):
    """Shares of the target's decisions, discounted."""

    thin: float = 0.0
    """Those that few logged rows are like."""
    unlogged: float = 0.0
    """Those whose action the whole log lacks."""


@dataclass(frozen=True)
class FittedModel:
    opinion: Opinion
    members: Mapping[str, float]
    """Each model's own value, by its name."""
    shares: Mapping[str, float]
    """How much each counts in judging how far they disagree."""
    q: QModel | None
    """None once the doubly robust estimators have had it."""
    thinness: Thinness
    lift: float
    """Over the mean return of the episodes that it was fitted to."""
    past_effect: Opinion | None = None
    """How far the value moves once Q may see the past. None if the past predicts nothing."""
    ratios_matter: bool = False
    """Ratios predict what its models of actions get wrong, and these miss the one by ratios."""
    stopped: bool = False
    """Episodes never end in it, so it stops them at the longest logged length."""
    sampled_rows: int | None = None
    """How many rows it was fitted to, if not to all."""

    @property
    def value(self) -> float:
        return self.opinion.value


def shares_of(opinions: Sequence[Opinion], anchor: Opinion | None) -> Floats:
    """By the inverse of each one's mean square error, with the anchor or median as the truth.

    An unstable one counts only if all are.
    """
    values = np.array([each.value for each in opinions])
    counts = np.array([each.is_stable for each in opinions])
    counts |= not counts.any()
    own = [math.hypot(each.error, each.shrinkage, each.correction) for each in opinions]
    truth = anchor.value if anchor and anchor.is_stable else np.median(values[counts])
    errors = np.hypot(own, values - truth) + _TINY
    precisions = np.square(errors[counts].min() / np.where(counts, errors, np.inf))
    return np.asarray(precisions / precisions.sum())


def blend(opinions: Sequence[Opinion], shares: Floats) -> Opinion:
    return Opinion(
        float(shares @ [each.value for each in opinions]),
        shares @ np.array([each.influence for each in opinions]),
        float(shares @ [each.shrinkage for each in opinions]),
        float(shares @ [each.correction for each in opinions]),
        any(each.is_stable for each in opinions),
    )
