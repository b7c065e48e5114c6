"""Bins of the gap, joined until each has enough rows for its mean to be about normal."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from offpolicy.models.smoothing.gap_sums import SIDE, GapSums
from offpolicy.support.arrays import Floats, divide

# A point has at least this many effective rows for each unit of the residuals' kurtosis, which is
# 3 for normal noise and about 100 where one in a hundred buys; but the log gives this many points.
_ROWS_PER_KURTOSIS, _LEAST_POINTS = 4, 8
# A point's own variance counts as much as the pooled one from this many rows per unit of kurtosis.
# With fewer, points where nobody happened to buy would pass for precise.
_ROWS_FOR_OWN_VARIANCE = 30
# In the reward's variance. It keeps the fit's matrices well conditioned where there is no noise.
_LEAST_VARIANCE = 1e-8
_NARROWEST = 1e-9


@dataclass(frozen=True)
class Points:
    """In ascending order of gap."""

    gaps: Floats
    weight: Floats
    """[group, point]: Σw."""
    weighted: Floats
    """[group, point]: Σw·y."""
    levels: Floats
    """[group, point]: Σw·g0."""
    rows: Floats
    """How many each has in effect."""
    variances: Floats
    """Of their values."""
    reward_variances: Floats
    """Of their mean rewards, with nothing taken out for the context."""

    @property
    def values(self) -> Floats:
        return np.asarray(self.weighted.sum(axis=0) / self.weight.sum(axis=0))

    @staticmethod
    def of(sums: GapSums, *, clustered: bool) -> "Points | None":
        """None if no row has a weight."""
        total = sums.by_group[0].sum(axis=0)
        if not total.any():
            return None
        rows = divide(total**2, sums.squares[0])
        kurtosis = _kurtosis(sums.squares, rows)
        least = min(_ROWS_PER_KURTOSIS * kurtosis, rows.sum() / _LEAST_POINTS)
        joined = _joined(total, sums.squares[0], least)
        weight, weighted, levels = sums.by_group @ joined
        total, (squares, *powers) = total @ joined, sums.squares @ joined
        rows, values = total**2 / squares, weighted.sum(axis=0) / total

        def variances(first: Floats, second: Floats) -> Floats:
            own = np.maximum(second / squares - np.square(first / squares), 0.0)
            freedom, prior = np.maximum(rows - 1, 0.0), _ROWS_FOR_OWN_VARIANCE * kurtosis
            pooled = divide(rows @ own, freedom.sum(), 1.0)
            return np.asarray((rows * own + prior * pooled) / (freedom + prior) / rows)

        noise, inflation = variances(*powers[:2]), 1.0
        if clustered:
            between = np.square(weighted - values * weight).sum(axis=0) / total**2
            inflation = max(float(divide(between, noise).mean()), 1.0)
        return Points(
            sums.gaps @ joined / total,
            weight,
            weighted,
            levels,
            rows,
            inflation * noise + _LEAST_VARIANCE,
            inflation * variances(*(sums.rewards @ joined)) + _LEAST_VARIANCE,
        )

    def kernel(self, bandwidth: float, *, tempered: bool = False) -> Floats:
        """[point]: its share of a Gaussian kernel's weight.

        A tempered one also falls as the behavior thins out, or the tails of normal logging would
        outweigh all. It does so by a smooth function of the gap, which adds no bias.
        """
        squares = np.square(self.gaps)
        exponents = (
            (squares - squares.min()) / max(bandwidth, _NARROWEST) / max(bandwidth, _NARROWEST)
        )
        logarithms = np.log(self.weight.sum(axis=0))
        if tempered:
            roots, powers = np.sqrt(self.rows), np.vander(self.gaps, 3)
            heaviness = logarithms - np.log(self.rows)
            logarithms -= powers @ np.linalg.lstsq(powers * roots[:, None], heaviness * roots)[0]
        return np.asarray(softmax(logarithms - exponents / 2))


def _kurtosis(squares: Floats, rows: Floats) -> float:
    _, _, second, _, fourth = divide(squares, squares[0]) @ rows / rows.sum()
    return max(float(divide(fourth, second**2)), 3.0)


def _joined(weight: Floats, squares: Floats, least: float) -> Floats:
    """[bin, point]: 1 where the bin is part of the point. None has bins on both sides of 0."""
    runs: list[list[int]] = []
    for side in (range(SIDE - 1, -1, -1), range(SIDE, 2 * SIDE)):
        own: list[list[int]] = []
        for place in (each for each in side if weight[each]):
            if not own or weight[own[-1]].sum() ** 2 >= least * squares[own[-1]].sum():
                own.append([])
            own[-1].append(place)
        if len(own) > 1 and weight[own[-1]].sum() ** 2 < least / 2 * squares[own[-1]].sum():
            own.pop()  # A few stragglers at the far end, whose weights may be huge.
        runs += own
    joined = np.zeros((2 * SIDE, len(runs)))
    for number, run in enumerate(sorted(runs)):
        joined[run, number] = 1.0
    return joined
