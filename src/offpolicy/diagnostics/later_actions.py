"""A test of what per-decision estimators assume: that no action affects an earlier reward.

Given its episode's past, a ratio has mean 1. So ρ − 1 times any earlier reward has mean 0, unless
that reward was not yet settled: two slots of one page, or an outcome copied back to earlier rows.
"""

import math
from typing import NamedTuple

import numpy as np

from offpolicy.diagnostics.standard_errors import error_of_sum
from offpolicy.diagnostics.verdict import Thresholds
from offpolicy.kernels import later_actions as at
from offpolicy.kernels.counts import LARGEST_RATIO
from offpolicy.kernels.scaled import unscaled
from offpolicy.scoring.groups import GROUPS
from offpolicy.scoring.scored_log import ScoredBlock
from offpolicy.sums.accumulator import Accumulator, Totals
from offpolicy.sums.episodes import EPISODES
from offpolicy.support.arrays import Floats, frozen

# In standard errors. Of sound logs, about 3% pass the first and 0.1% the second. Lower thresholds
# cast doubt on more of those. Tuned on the study's worlds of two slots.
LATER_EFFECT = Thresholds(2.5, 3.5)
# The weighted product is skewed where weights are uneven and few, so its variance is multiplied by
# 1 + this × n / ESS². At 0, 2% of the study's hard logs pass the second threshold; more hides
# effects in small logs of two slots.
_SKEW = 4
# A product that is below this share of the rewards is rounding.
_ROUNDING = 1e-9


class LaterEffect(NamedTuple):
    z: float = 0.0
    """The evidence for one, in standard errors."""
    size: float = 0.0
    """To first order, what a per-decision estimate lacks because of it."""
    weighted_size: float = 0.0
    """The same by the weighted test alone, strong or not: about `wis` less `wpdis`."""


def later_effect(totals: Totals, stretch: float) -> LaterEffect:
    """The strongest of three tests: of the reward just before a ratio, and of all before it, both
    as they were logged and where the target goes."""
    if RATIOS_BY_PAST not in totals:
        return LaterEffect()
    sums, episodes = totals[RATIOS_BY_PAST], totals[EPISODES]
    earned, steps = sums[:, [at.EARNED, at.STEPS]].sum(axis=0)
    if not steps:
        return LaterEffect()
    # Centered rewards keep a shortfall of weight, which is no such effect, out of the products.
    products = sums[:, [at.BY_LAST, at.BY_ALL, at.BY_WEIGHT]]
    of_ones = sums[:, [at.BY_LAST_STEPS, at.BY_ALL_STEPS, at.BY_WEIGHT_STEPS]]
    products = products - earned / steps * of_ones
    total = products.sum(axis=0)
    error = stretch * error_of_sum(products, episodes.count_shares)
    error += _ROUNDING * np.abs(sums[:, at.EARNED]).sum()
    if not error.all():
        return LaterEffect()
    z = np.abs(total) / error
    z[at.BY_WEIGHT] *= episodes.ess / math.sqrt(episodes.ess**2 + _SKEW * episodes.episodes)
    sizes = total / episodes.count.sum()
    shown = sizes[z >= min(z.max(), LATER_EFFECT.doubtful)]
    return LaterEffect(float(z.max()), float(max(shown, key=abs)), float(sizes[at.BY_WEIGHT]))


def _ratios_by_past(block: ScoredBlock) -> Floats:
    ratio = block.ratio
    if len(block.levels):
        ratio = frozen(np.minimum(unscaled(ratio, block.levels), LARGEST_RATIO))
    sums = np.zeros((GROUPS, at.COLUMNS))
    gamma = float(block.scored.gamma)
    at.sum_ratios_by_past(
        block.starts, ratio, block.reward, gamma, block.sample_weight, block.group, sums
    )
    return sums


RATIOS_BY_PAST = Accumulator("ratios by past rewards", _ratios_by_past)
