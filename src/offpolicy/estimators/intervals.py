"""From an estimate's resamples to an interval that allows for what the log has not seen."""

import math
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.estimators.extent import hull
from offpolicy.estimators.resampling import Draws
from offpolicy.support.arrays import Floats

Interval = tuple[float, float]


@dataclass(frozen=True)
class Allowance:
    """What is assumed of the returns that the log does not show."""

    likely: Interval
    """Where the return of an unseen episode lies."""
    possible: Interval
    """Where the value itself must lie."""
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
        value, samples = draws.value, draws.samples
        if value is None or not math.isfinite(value) or not np.abs(samples).max() < 1e120:
            nothing, anything = np.zeros(len(samples)), (-math.inf, math.inf)
            known = None if value is None or math.isnan(value) else value
            return Band(known, nothing, (nothing, nothing), anything, allowance.possible)
        samples = value + stretch * (samples - value)
        low, high = allowance.likely
        credited = 0.0 if draws.ordinary else value
        down, up = min(low - credited, 0.0), max(high - credited, 0.0)
        missing = max(draws.unseen.missing, allowance.outside)
        tails = hull(0.0, low, high)
        slack = (
            missing * down + allowance.unfinished * tails[0],
            missing * up + allowance.unfinished * tails[1],
        )
        share = (1 - missing) * draws.unseen.phantom
        if draws.ordinary:
            phantom = (
                share / np.maximum(1 - share, 0.01) * down,
                share / np.maximum(1 - share, 0.01) * up,
            )
        else:
            samples = value + (1 - missing) * (samples - value)
            phantom = share * (low - samples), share * (high - samples)
        return Band(value, samples, phantom, slack, allowance.possible)

    def interval(self, level: float) -> Interval:
        if self.value is None:
            return self.possible
        low = quantile(self.samples + self.phantom[0], (1 - level) / 2) + self.slack[0]
        high = quantile(self.samples + self.phantom[1], (1 + level) / 2) + self.slack[1]
        least, most = self.possible
        return hull(min(max(low, least), most), max(min(high, most), least), self.value)

    def moved_to(self, value: float) -> "Band":
        """The same interval, around a better guess within it."""
        return replace(self, value=value)

    def stretched(self, factor: float) -> "Band":
        center = self.samples.mean()
        phantom = factor * self.phantom[0], factor * self.phantom[1]
        return replace(self, samples=center + factor * (self.samples - center), phantom=phantom)

    @property
    def allowed(self) -> float:
        """About how much of the interval's width comes from the range of returns."""
        return float((self.phantom[1] - self.phantom[0]).mean()) + self.slack[1] - self.slack[0]

    def minus(self, other: "Band", unlike: float) -> "Band":
        """The paired difference. `unlike`, from 0 to 1, is how far apart the two's weights are.

        Policies that weigh episodes alike would weigh an unseen episode alike too.
        """
        possible = self.possible[0] - other.possible[1], self.possible[1] - other.possible[0]
        if self.value is None or other.value is None:
            return Band(None, self.samples, self.phantom, self.slack, possible)
        down = np.minimum(self.phantom[0], -other.phantom[1])
        up = np.maximum(self.phantom[1], -other.phantom[0])
        return Band(
            self.value - other.value,
            self.samples - other.samples,
            (unlike * down, unlike * up),
            (self.slack[0] - other.slack[1], self.slack[1] - other.slack[0]),
            possible,
        )


def quantile(values: Floats, share: float) -> float:
    place = min(max(share * (len(values) + 1) - 1, 0.0), len(values) - 1.0)
    below, above = math.floor(place), math.ceil(place)
    ordered = np.sort(values)
    return float(ordered[below] + (place - below) * (ordered[above] - ordered[below]))
