"""The parts of the estimates over groups of items: the model's value, and its correction."""

import math
from typing import Literal

from offpolicy.estimators.estimator import ResampledSums
from offpolicy.intervals.bootstrap import Bootstrap
from offpolicy.sums.episodes import EPISODES
from offpolicy.sums.items import ITEM_SUMS
from offpolicy.support.arrays import Floats, divide

Form = Literal["textbook", "steady", "smooth"]
"""Of the weights: see `Streams`."""

# Weights that fall further short of their mean are not made up: their groups are absent.
_LEAST_MEAN_WEIGHT = 0.5
_ROUNDING = 1e-7


def model_value(sums: ResampledSums) -> tuple[float | None, Floats]:
    """Items of unknown group are taken to gain on an average item as the target's others do."""
    streams = sums.totals[ITEM_SUMS].streams
    base, bases = sums.bootstrap.mean(streams.base)
    gain, gains = quotient(sums.bootstrap, streams.gain, streams.known)
    return None if gain is None else base + gain, bases + gains


def correction(sums: ResampledSums, form: Form) -> tuple[float, Floats]:
    """Σ w (r − q) / Σ w; or over n, for exact weights by the textbook."""
    weights, residuals = _weighted(sums, form)
    value, samples = sums.bootstrap.mean(residuals)
    if is_exact(sums) and form == "textbook":
        return value, samples
    means = sums.bootstrap.mean(weights)[1]
    return value / mean_weight(sums, form), samples / means.clip(_LEAST_MEAN_WEIGHT)


def mean_weight(sums: ResampledSums, form: Form) -> float:
    """What the weights are divided by."""
    if is_exact(sums) and form == "textbook":
        return 1.0
    return max(_mean(sums, _weighted(sums, form)[0]), _LEAST_MEAN_WEIGHT)


def unlearned_gain(sums: ResampledSums) -> tuple[float, float]:
    """What the target gains from items' own effects beyond the model's, and the variance of that.

    The model shrinks each effect to the share L that its few rows bear out. A target that knows
    items better than the log does has gained 1 / L times what the model shows.
    """
    items = sums.totals[ITEM_SUMS]
    facts, streams = items.facts, items.streams
    found, learned = float(divide(streams.own_gain.sum(), streams.known.sum())), facts.learned[:-1]
    if not len(items.demand):  # It is then a mean under items' ratios, and as noisy as they are.
        share = float(learned.mean()) if learned.any() else 1.0
        return found * (1 / share - 1), math.inf
    shares = divide(items.demand[:-1], items.demand[:-1].sum())
    if not (share := float(shares @ learned)):
        return 0.0, 0.0
    variance = facts.own_variance * float(shares**2 @ (learned * (1 - learned)))
    return found * (1 / share - 1), variance * (1 / share - 1) ** 2


def is_exact(sums: ResampledSums) -> bool:
    items = sums.totals[ITEM_SUMS]
    is_listed = items.unlisted < _ROUNDING * sums.totals[EPISODES].count.sum()
    return items.facts.weights == "exact" and is_listed and not items.facts.is_drawn


def unknown_share(sums: ResampledSums) -> float | None:
    """Of the target's decisions, those for items whose group is unknown. None if it lists none."""
    items = sums.totals[ITEM_SUMS]
    if not len(items.demand):
        return None
    share = 1 - _mean(sums, items.streams.known)
    return share if share > _ROUNDING else 0.0


def share_with_fewer(sums: ResampledSums, rows: int) -> float:
    """Of the target's decisions, those whose group is unknown or has fewer than so many rows."""
    items, unknown = sums.totals[ITEM_SUMS], unknown_share(sums)
    if unknown is None:
        return sums.bootstrap.unseen.missing
    few = items.demand[:-1][items.facts.rows_alike[:-1] < rows]
    return min(unknown + _mean(sums, few), 1.0)


def quotient(bootstrap: Bootstrap, terms: Floats, weights: Floats) -> tuple[float | None, Floats]:
    value = float(terms.sum() / weights.sum()) if weights.sum() > 0 else None
    return value, divide(bootstrap.totals(terms), bootstrap.totals(weights))


def _weighted(sums: ResampledSums, form: Form) -> tuple[Floats, Floats]:
    streams = sums.totals[ITEM_SUMS].streams
    return {
        "textbook": (streams.weight, streams.weighted_residual),
        "steady": (streams.steady, streams.steady_residual),
        "smooth": (streams.smooth, streams.smooth_residual),
    }[form]


def _mean(sums: ResampledSums, terms: Floats) -> float:
    return float(terms.sum() / sums.totals[EPISODES].count.sum())
