"""Marginalized importance sampling: weights over groups of items, in logs of one step.

With g the logged item's group, w = π(g | x) / b(g | x) (Saito and Joachims, 2022). The doubly
robust form leaves an item's own effect to a model q (Saito and others, 2023).
"""

import math
from dataclasses import replace

import numpy as np

from offpolicy.estimators.estimator import Estimator, ResampledSums
from offpolicy.estimators.item_bias import BiasTest
from offpolicy.estimators.item_terms import (
    Form,
    correction,
    is_exact,
    mean_weight,
    model_value,
    quotient,
    share_with_fewer,
)
from offpolicy.intervals.bootstrap import Replicates, Unseen
from offpolicy.sums.items import ITEM_SUMS, ItemSums
from offpolicy.support.arrays import Floats, divide, sum_by

NO_OWN_EFFECT = "Which item of a group is shown makes no difference to the reward."
OWN_EFFECT_MODELLED = (
    "Items of one group earn alike in a context, but for the differences that a model has learned."
)
_RIGHT_PROBABILITIES = (
    "The logged probabilities are right, and the behavior tries the target's groups."
)

# What the model cannot know of items is drawn in this many parts, so that it cancels between two
# targets as far as they favor the same items.
_PARTS = 32


def mips(sums: ResampledSums) -> Replicates:
    """Σ w r / n. Weights that are estimated, or lack some items, are first scaled to mean 1."""
    if not is_exact(sums):
        return mips_sn(sums)
    value, samples = sums.bootstrap.mean(sums.totals[ITEM_SUMS].streams.weighted_reward)
    return Replicates(value, samples, _unseen(sums, "textbook"), ordinary=True)


def mips_sn(sums: ResampledSums) -> Replicates:
    """Σ w r / Σ w. If w is estimated, the replicates are `mips_dr`'s, which its error leaves be."""
    items = sums.totals[ITEM_SUMS]
    value, samples = quotient(sums.bootstrap, items.streams.weighted_reward, items.streams.weight)
    if items.facts.weights == "exact" and not items.facts.is_drawn:
        return Replicates(value, samples, _unseen(sums, "textbook"))
    return replace(mips_dr(sums), value=value)


def mips_dr(sums: ResampledSums, form: Form = "textbook") -> Replicates:
    """Σ_a π(a | x) q(x, a) + w (r − q), averaged over the rows."""
    (value, samples), (shift, shifts) = model_value(sums), correction(sums, form)
    samples = samples + shifts + _unlearned(sums.totals[ITEM_SUMS], sums) + _roughness(sums)
    return Replicates(None if value is None else value + shift, samples, _unseen(sums, form))


def _unseen(sums: ResampledSums, form: Form) -> Unseen:
    items, bootstrap = sums.totals[ITEM_SUMS], sums.bootstrap
    heaviest = float(items.heaviest[int(form != "textbook")]) / mean_weight(sums, form)
    pseudo, missing = bootstrap.pseudo_share_of(heaviest), share_with_fewer(sums, 1)
    if not len(items.demand):  # The model's value is then itself a mean under the items' ratios.
        modelled = divide(items.squares.gain, items.squares.gain + items.squares.residual)
        pseudo = np.maximum(pseudo, math.sqrt(modelled) * bootstrap.unseen.pseudo)
    elif form == "textbook" and is_exact(sums):
        missing = max(missing, float(bootstrap.missing(items.streams.weight[:, None])[0]))
    return Unseen(pseudo, missing)


def _roughness(sums: ResampledSums) -> Floats | float:
    """[replicate]: the bias that is usual for rough weights, as far as the test leaves it open."""
    if not sums.totals[ITEM_SUMS].facts.is_rough:
        return 0.0
    test = BiasTest.of(sums)
    size = min(test.usual_if_rough, math.hypot(test.gap, test.error))
    return size * sums.bootstrap.normal("rough weights")


def _unlearned(items: ItemSums, sums: ResampledSums) -> Floats | float:
    """[replicate]: errors about single items, which all rows that ask for an item share."""
    if not len(items.demand):
        return 0.0
    facts = items.facts
    variances = facts.own_variance * (1 - facts.learned) + facts.drawn_variance
    if not (errors := (items.demand * np.sqrt(variances))[:-1]).any():
        return 0.0
    errors /= items.demand[:-1].sum()
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(errors))
    parts = sum_by(np.arange(len(errors)) % _PARTS, signs * errors, _PARTS)
    parts *= divide(np.hypot.reduce(errors), np.hypot.reduce(parts))
    return sums.bootstrap.normal_sum("items", parts)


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
