"""Marginalized importance sampling: weights over groups of items, in logs of one step.

With g the logged item's group, w = π(g | x) / b(g | x) (Saito and Joachims, 2022). The doubly
robust form leaves an item's own effect to a model q (Saito, Ren and Joachims, 2023).
"""

import math
from dataclasses import replace

import numpy as np

from offpolicy.estimators.estimator import Estimator, ResampledSums
from offpolicy.intervals.bootstrap import Bootstrap, Replicates, Unseen
from offpolicy.sums.episodes import EPISODES
from offpolicy.sums.items import ITEM_SUMS, ItemSums
from offpolicy.support.arrays import Floats, divide, sum_by

NO_OWN_EFFECT = "Which item of a group is shown makes no difference to the reward."
OWN_EFFECT_MODELLED = (
    "Items of one group earn alike in a context, but for the differences that a model has learned."
)
_RIGHT_PROBABILITIES = (
    "The logged probabilities are right, and the behavior tries the target's groups."
)

# Weights that fall further short of their mean are not made up: their groups are absent.
_LEAST_MEAN_WEIGHT = 0.5
# What the model cannot know of items is drawn in this many parts, so that it cancels between two
# targets as far as they favor the same items.
_PARTS = 32
_ROUNDING = 1e-7


def mips(sums: ResampledSums) -> Replicates:
    """Σ w r / n. Weights that are estimated, or lack some items, are first scaled to mean 1."""
    if not is_exact(sums):
        return mips_sn(sums)
    value, samples = sums.bootstrap.mean(sums.totals[ITEM_SUMS].streams.weighted_reward)
    return Replicates(value, samples, _unseen(sums, steady=False), ordinary=True)


def mips_sn(sums: ResampledSums) -> Replicates:
    """Σ w r / Σ w. If w is estimated, the replicates are `mips_dr`'s, which its error leaves be."""
    items = sums.totals[ITEM_SUMS]
    value, samples = quotient(sums.bootstrap, items.streams.weighted_reward, items.streams.weight)
    if items.facts.weights == "exact" and not items.facts.is_drawn:
        return Replicates(value, samples, _unseen(sums, steady=False))
    return replace(mips_dr(sums), value=value)


def mips_dr(sums: ResampledSums, *, steady: bool = False) -> Replicates:
    """Σ_a π(a | x) q(x, a) + w (r − q), averaged over the rows."""
    (value, samples), (shift, shifts) = model_value(sums), correction(sums, steady=steady)
    samples = samples + shifts + _unlearned(sums.totals[ITEM_SUMS], sums)
    return Replicates(None if value is None else value + shift, samples, _unseen(sums, steady))


def model_value(sums: ResampledSums) -> tuple[float | None, Floats]:
    """Items of unknown group are taken to gain on an average item as the target's others do."""
    streams = sums.totals[ITEM_SUMS].streams
    base, bases = sums.bootstrap.mean(streams.base)
    gain, gains = quotient(sums.bootstrap, streams.gain, streams.known)
    return None if gain is None else base + gain, bases + gains


def correction(sums: ResampledSums, *, steady: bool) -> tuple[float, Floats]:
    """Σ w (r − q) / Σ w; or over n, for exact weights by the textbook."""
    streams, bootstrap = sums.totals[ITEM_SUMS].streams, sums.bootstrap
    residuals = streams.steady_residual if steady else streams.weighted_residual
    if is_exact(sums) and not steady:
        return bootstrap.mean(residuals)
    value, samples = bootstrap.mean(residuals)
    weights = bootstrap.mean(streams.steady if steady else streams.weight)[1]
    return value / mean_weight(sums, steady=steady), samples / weights.clip(_LEAST_MEAN_WEIGHT)


def mean_weight(sums: ResampledSums, *, steady: bool) -> float:
    """What the weights are divided by."""
    streams = sums.totals[ITEM_SUMS].streams
    weights = streams.steady if steady else streams.weight
    if is_exact(sums) and not steady:
        return 1.0
    return max(_mean(sums, weights), _LEAST_MEAN_WEIGHT)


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


def _mean(sums: ResampledSums, terms: Floats) -> float:
    return float(terms.sum() / sums.totals[EPISODES].count.sum())


def _unseen(sums: ResampledSums, steady: bool) -> Unseen:
    items, bootstrap = sums.totals[ITEM_SUMS], sums.bootstrap
    heaviest = float(items.heaviest[int(steady)]) / mean_weight(sums, steady=steady)
    pseudo, missing = bootstrap.pseudo_share_of(heaviest), share_with_fewer(sums, 1)
    if not len(items.demand):  # The model's value is then itself a mean under the items' ratios.
        modelled = divide(items.squares.gain, items.squares.gain + items.squares.residual)
        pseudo = np.maximum(pseudo, math.sqrt(modelled) * bootstrap.unseen.pseudo)
    elif not steady and is_exact(sums):
        missing = max(missing, float(bootstrap.missing(items.streams.weight[:, None])[0]))
    return Unseen(pseudo, missing)


def _unlearned(items: ItemSums, sums: ResampledSums) -> Floats | float:
    """[replicate]: errors about single items, which all rows that ask for an item share."""
    if not len(items.demand) or not items.demand[:-1].any() or not items.facts.doubt.any():
        return 0.0
    errors = (items.demand * np.sqrt(items.facts.doubt))[:-1] / items.demand[:-1].sum()
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(errors))
    parts = sum_by(np.arange(len(errors)) % _PARTS, signs * errors, _PARTS)
    parts *= divide(np.hypot.reduce(errors), np.hypot.reduce(parts))
    return np.asarray(parts @ [sums.bootstrap.normal(f"items {each}") for each in range(_PARTS)])


MIPS = Estimator(
    name="mips",
    title="importance sampling over groups of items",
    other_names=("mipw",),
    assumption=f"{_RIGHT_PROBABILITIES} {NO_OWN_EFFECT}",
    estimate=mips,
    uses_item_groups=True,
)
MIPS_SN = replace(
    MIPS,
    name="mips_sn",
    title="self-normalized sampling over groups of items",
    other_names=("snmips", "snmipw"),
    estimate=mips_sn,
)
MIPS_DR = replace(
    MIPS,
    name="mips_dr",
    title="doubly robust sampling over groups of items",
    other_names=("offcem",),
    assumption=f"{_RIGHT_PROBABILITIES} {OWN_EFFECT_MODELLED}",
    estimate=mips_dr,
)
OVER_GROUPS = (MIPS, MIPS_SN, MIPS_DR)
