"""What several models of Q say together of one target's value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.models.q_model import QModel
from offpolicy.support.arrays import Flags, Floats

# Keeps the weights finite where every model is exact.
_TINY = 1e-300
# However noisy the others are, this share of the smooth model's gap from them counts as its bias.
_LEAST_GAP = 0.5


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


def blend(opinions: Sequence[Opinion], anchor: Opinion | None) -> tuple[Opinion, Floats]:
    """One opinion, and each one's share in it: by the inverse of its mean square error.

    The anchor stands for the truth, or else the median does. An unstable model counts only if all
    are. The last is the smooth one. Its bias may hide in the others' noise, so it has a say in the
    value, and none in how noisy that is taken to be.
    """
    *flexible, smooth = opinions
    values = np.array([each.value for each in opinions])
    counts = np.array([each.is_stable for each in opinions])
    counts[:-1] |= not counts[:-1].any()
    truth = anchor.value if anchor and anchor.is_stable else np.median(values[:-1][counts[:-1]])
    own = np.array([math.hypot(each.error, each.shrinkage, each.correction) for each in opinions])
    gaps = np.abs(values - truth)

    of_flexible = _by_precision(np.hypot(own, gaps)[:-1], counts[:-1])
    influence = of_flexible @ np.array([each.influence for each in flexible])
    noise = float(np.hypot.reduce(smooth.influence - influence))
    beyond_noise = math.sqrt(max((gaps[-1] - noise) * (gaps[-1] + noise), 0.0))
    gaps[-1] = max(beyond_noise, _LEAST_GAP * gaps[-1])
    shares = _by_precision(np.hypot(own, gaps), counts)
    opinion = Opinion(
        float(shares @ values),
        influence,
        float(shares @ [each.shrinkage for each in opinions]),
        float(shares @ [each.correction for each in opinions]),
        any(each.is_stable for each in flexible),
    )
    return opinion, shares


def _by_precision(errors: Floats, counts: Flags) -> Floats:
    errors = np.where(counts, errors + _TINY, np.inf)
    precisions = np.square(errors.min() / errors)
    return np.asarray(precisions / precisions.sum())
