"""The test of weights over groups: items' own ratios, applied to the same model's residuals.

    D = Σ ρ (r − q) / Σ ρ − Σ w (r − q) / n

has mean 0 if groups and the model leave nothing that the target gains from, and else is the gain.
"""

import math
from dataclasses import dataclass

import numpy as np

from offpolicy.estimators.estimator import ResampledSums
from offpolicy.estimators.item_terms import correction, mean_weight, model_value, quotient
from offpolicy.intervals.bootstrap import Replicates
from offpolicy.sums.episodes import EPISODES
from offpolicy.sums.items import ITEM_SUMS
from offpolicy.support.arrays import Floats, divide

# In standard errors: from here the test says that weights over groups are biased.
BIAS_SHOWN = 2.75
# Weights that are fitted to the ratios, or are over clusters, follow only a part of how the target
# suits each context. In the study that mostly leaves a bias below this share of the rewards' noise.
_BIAS_OF_ROUGH_WEIGHTS = 0.1


@dataclass(frozen=True)
class BiasTest:
    by_items: Replicates
    """Doubly robust, with items' own ratios."""
    gap: float
    """D."""
    error: float
    """Its standard error. Infinite if no row has a ratio above 0."""
    noise: float
    """The variance of one residual."""
    ess: float
    """Of the weights over groups."""
    covariance: float
    """Of D and the estimate over groups: below 0 where items' own ratios are the steadier."""

    @property
    def z(self) -> float:
        return float(divide(self.gap, self.error))

    @property
    def variance(self) -> float:
        """Of the estimate over groups, were all rows equally noisy."""
        return float(divide(self.noise, self.ess, math.inf))

    @property
    def usual_if_rough(self) -> float:
        return _BIAS_OF_ROUGH_WEIGHTS * math.sqrt(self.noise)

    @staticmethod
    def of(sums: ResampledSums) -> "BiasTest":
        items, bootstrap = sums.totals[ITEM_SUMS], sums.bootstrap
        streams, squares, rows = items.streams, items.squares, sums.totals[EPISODES].count.sum()
        (model, models), (shift, shifts) = model_value(sums), correction(sums, "steady")
        own, owns = quotient(bootstrap, streams.ratio_residual, streams.ratio)
        noise, weight = float(squares.residual / rows), rows * mean_weight(sums, "steady")
        ess = items.steady_ess
        value = None if own is None or model is None else model + own
        by_items = Replicates(value, models + owns, bootstrap.unseen)
        if own is None:
            return BiasTest(by_items, 0.0, math.inf, noise, ess, 0.0)

        # Heavy weights hide their own spread, so it is also worked out for rows of equal noise. The
        # share that the ratios lack counts as one more row.
        ratio, missing = streams.ratio.sum(), bootstrap.unseen.missing
        of_groups, of_both = squares.steady / weight**2, squares.steady_by_ratio / (weight * ratio)
        apart = max(squares.ratio / ratio**2 - 2 * of_both + of_groups, 0.0) + missing**2
        error = max(math.sqrt(noise * apart), float((owns - shifts).std()) * bootstrap.test_stretch)
        # A few lucky rows are likelier than a normal curve has it. So one more, as heavy as the
        # heaviest, may earn what the groups say.
        episodes = sums.totals[EPISODES]
        heaviest = float(divide(episodes.heaviest.max(), episodes.weight.sum()))
        error = math.hypot(error, heaviest * (own - shift))
        return BiasTest(by_items, own - shift, error, noise, ess, noise * (of_both - of_groups))


def imbalance(sums: ResampledSums, *, by_items: bool) -> tuple[float, float]:
    """How far weights move the mean of what the features predict, and its standard error.

    Features that were known before the action have the same mean under any policy.
    """
    items, bootstrap = sums.totals[ITEM_SUMS], sums.bootstrap
    streams = items.streams
    sides: list[tuple[Floats, Floats]] = [
        (streams.steady_base, streams.steady),
        (streams.known_base, streams.known),
    ]
    if by_items or not len(items.demand):
        sides = [(streams.ratio_base, streams.ratio), (streams.base, sums.totals[EPISODES].count)]
    (weighted, samples), (plain, others) = (quotient(bootstrap, *side) for side in sides)
    if weighted is None or plain is None:
        return 0.0, math.inf
    return weighted - plain, float(np.std(samples - others)) * bootstrap.test_stretch
