"""From an estimate's resamples to an interval that allows for what the log has not seen."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.estimators.extent import hull
from offpolicy.estimators.resampling import Draws
from offpolicy.support.arrays import Floats

Interval = tuple[float, float]

_ANYTHING = (-math.inf, math.inf)


@dataclass(frozen=True)
class Allowance:
    """What is assumed of the returns that the log does not show."""

    likely: Interval
    """Where the return of any unseen episode lies."""
    possible: Interval
    """Where the value itself must lie."""
    reach: Interval = _ANYTHING
    """How far from the value the phantom's return lies, within `likely`."""
    usual: Interval = (math.inf, -math.inf)
    """Returns that it may have wherever the value lies."""
    outside: float = 0.0
    """The share of the target's episodes that is known to leave the behavior's support."""
    unfinished: float = 0.0
    """The discounted share of episodes whose tails are missing."""


@dataclass(frozen=True)
class Band:
    """An estimate's resamples, and how far down and up the unseen could move each."""

    value: float | None
    samples: Floats
    phantom: tuple[Floats, Floats]
    slack: Interval
    possible: Interval

    @staticmethod
    def of(draws: Draws, allowance: Allowance, stretch: float) -> "Band":
        value = draws.value
        if value is None or not (math.isfinite(value) and np.abs(draws.samples).max() < 1e120):
            zeros = np.zeros(len(draws.samples))
            known = None if value is None or math.isnan(value) else value
            return Band(known, zeros, (zeros, zeros), _ANYTHING, allowance.possible)
        low, high = allowance.likely
        missing = max(draws.unseen.missing, allowance.outside)
        share = (1 - missing) * draws.unseen.phantom
        if draws.ordinary:  # Nothing makes room for the phantom: it comes on top.
            samples, credited = value + stretch * (draws.samples - value), 0.0
            share /= np.maximum(1 - share, 0.01)
        else:
            samples, credited = value + (1 - missing) * stretch * (draws.samples - value), value
        center = min(max(value, low), high)
        worst = max(low, min(center + allowance.reach[0], allowance.usual[0]))
        best = min(high, max(center + allowance.reach[1], allowance.usual[1]))
        if draws.ordinary:
            phantom = share * min(worst, 0.0), share * max(best, 0.0)
        else:
            phantom = share * (min(worst, value) - samples), share * (max(best, value) - samples)
        tails = hull(0.0, low, high)
        slack = (
            missing * min(low - credited, 0.0) + allowance.unfinished * tails[0],
            missing * max(high - credited, 0.0) + allowance.unfinished * tails[1],
        )
        return Band(value, samples, phantom, slack, allowance.possible)

    @cached_property
    def _ends(self) -> tuple[Floats, Floats]:
        return np.sort(self.samples + self.phantom[0]), np.sort(self.samples + self.phantom[1])

    def _quantiles(self, level: float) -> Interval:
        low, high = self._ends
        tail = (1 - level) / 2
        return quantile(low, tail) + self.slack[0], quantile(high, 1 - tail) + self.slack[1]

    def interval(self, level: float, *, hold_value: bool = True) -> Interval:
        """Within the possible values, but with `hold_value` stretched to an estimate beyond."""
        least, most = self.possible
        ends = [min(max(end, least), most) for end in self._quantiles(level)]
        return hull(*ends, self.value) if hold_value and self.value is not None else hull(*ends)

    def width(self) -> float:
        """At 95%, before it is cut to the possible values."""
        low, high = self._quantiles(0.95)
        return high - low

    @property
    def allowed(self) -> float:
        """About how much of the interval's width comes from the range of returns."""
        return float((self.phantom[1] - self.phantom[0]).mean()) + self.slack[1] - self.slack[0]

    def moved_to(self, value: float | None) -> "Band":
        """The same resamples, with a better guess at the value."""
        return replace(self, value=value)

    def stretched(self, factor: float) -> "Band":
        center = self.samples.mean()
        phantom = factor * self.phantom[0], factor * self.phantom[1]
        return replace(self, samples=center + factor * (self.samples - center), phantom=phantom)

    def minus(self, other: "Band", unlike: float) -> "Band":
        """The paired difference. `unlike`, from 0 to 1, is how far apart the two's weights are.

        Policies that weigh episodes alike would weigh an unseen episode alike too.
        """
        possible = self.possible[0] - other.possible[1], self.possible[1] - other.possible[0]
        slack = self.slack[0] - other.slack[1], self.slack[1] - other.slack[0]
        if self.value is None or other.value is None:
            return Band(None, self.samples, self.phantom, _ANYTHING, possible)
        value, samples = self.value - other.value, self.samples - other.samples
        if max(abs(value), np.abs(samples).max()) <= 1e-11 * np.abs(self.samples).max():
            value, samples = 0.0, 0.0 * samples  # Rounding must not pass for a difference.
        down = unlike * np.minimum(self.phantom[0], -other.phantom[1])
        up = unlike * np.maximum(self.phantom[1], -other.phantom[0])
        return Band(value, samples, (down, up), slack, possible)


def quantile(ordered: Floats, share: float) -> float:
    place = min(max(share * (len(ordered) + 1) - 1, 0.0), len(ordered) - 1.0)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return float(below + (place % 1) * (above - below))
