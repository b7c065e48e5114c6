"""The default interval. With θ* a replicate of the estimate θ, its ends are quantiles of

    Y + p (G − Y),  where Y = θ + (1 − m) c (θ* − θ) and p = (1 − m) p*,

moved out by what the missing share m and the unfinished tails could have earned. c is the stretch
for few groups, p* the pseudo-episode's share of the weight, and G its return: a poor one for the
lower end, and a good one for the upper. docs/methods.md defines each.

An ordinary estimator counts an unseen episode as 0, so there the pseudo-episode comes on top:

    Y + G p / (1 − p),  where Y = θ + c (θ* − θ).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.intervals.allowance import ANYTHING, Allowance
from offpolicy.intervals.bootstrap import Replicates
from offpolicy.intervals.unfinished import NONE_UNFINISHED, Unfinished
from offpolicy.sums.returns import Interval, hull
from offpolicy.support.arrays import Floats

# Replicates beyond this have overflowed, or would when squared.
_OVERFLOWED = 1e120
# On top of an ordinary estimate, the pseudo-episode weighs at most 1 / this times the whole log.
_LEAST_SEEN_SHARE = 0.01
# The difference in an unfinished tail is taken as known to within this share of a whole episode's.
# At 1, a large lift with 2% unfinished passes 2.5 times the oracle's width in the study.
_TAIL_DOUBT = 0.5
_ERRORS_IN_WIDTH = 3.92
# Two estimates that differ by less than this share are one.
_ROUNDING = 1e-11


@dataclass(frozen=True)
class Band:
    """An estimate's intervals at every level."""

    value: float | None
    samples: Floats
    """[replicate]."""
    pseudo: tuple[Floats, Floats]
    """[replicate]: how far the pseudo-episode moves each, down and up."""
    slack: Interval
    """How far the ends move for what no replicate shows, such as the missing share."""
    possible: Interval
    missing: float = 0.0
    unfinished: Unfinished = NONE_UNFINISHED
    tail_range: Interval = (0.0, 0.0)
    """What the tail of an unfinished episode may earn."""
    unbounded: bool = False
    """Nothing shows how far the pseudo-episode's return may lie."""
    shift: float = 0.0
    """What the estimate may lack. One end moves by it; in a difference, it can cancel."""

    @staticmethod
    def of(estimate: Replicates, allowance: Allowance, stretch: float) -> "Band":
        value = estimate.value
        if value is None or not math.isfinite(value):
            return Band._without_bounds(estimate, allowance)
        if not np.abs(estimate.samples).max() < _OVERFLOWED:
            return Band._without_bounds(estimate, allowance)
        missing = max(estimate.unseen.missing, allowance.unsupported or 0.0)
        share = (1 - missing) * estimate.unseen.pseudo
        credited = 0.0 if estimate.ordinary else value
        worst, best = allowance.pseudo_returns(value, credited)
        if estimate.ordinary:  # Nothing makes room for the pseudo-episode: it comes on top.
            samples = value + stretch * (estimate.samples - value)
            share /= np.maximum(1 - share, _LEAST_SEEN_SHARE)
            pseudo = share * worst, share * best
        else:
            samples = value + (1 - missing) * stretch * (estimate.samples - value)
            pseudo = share * (worst - samples), share * (best - samples)
        down, up = allowance.slack(credited, missing) if missing else (0.0, 0.0)
        return Band(
            value,
            samples,
            pseudo,
            (float(down), float(up)),
            allowance.possible_given(value),
            missing,
            allowance.unfinished,
            hull(0.0, *allowance.likely),
            allowance.unbounded,
        )

    @staticmethod
    def _without_bounds(estimate: Replicates, allowance: Allowance) -> "Band":
        zeros = np.zeros(len(estimate.samples))
        value = None if estimate.value is None or math.isnan(estimate.value) else estimate.value
        return Band(value, zeros, (zeros, zeros), ANYTHING, allowance.possible_given(None))

    def interval(self, level: float) -> Interval:
        """Within the possible values. An ordinary estimate may lie beyond those, and beyond it."""
        least, most = self.possible
        low, high = self._quantiles(level)
        return hull(min(max(low, least), most), min(max(high, least), most))

    def width(self) -> float:
        """At 95%, before it is cut to the possible values."""
        low, high = self._quantiles(0.95)
        return high - low

    def error_toward(self, other: float) -> float:
        """As `error`, or more if the interval is longer on that side of the value."""
        low, high = self._quantiles(0.95)
        center = low if self.value is None else self.value
        side = high - center if other > center else center - low
        return max(2 * side, high - low) / _ERRORS_IN_WIDTH

    def error(self) -> float:
        """The standard error that a normal interval of this width would have."""
        return self.width() / _ERRORS_IN_WIDTH

    @property
    def allowed(self) -> float:
        """About how much of the interval's width comes from the range of returns."""
        down, up = self.lasting
        return float((self.pseudo[1] - self.pseudo[0]).mean()) + up - down

    @property
    def lasting(self) -> Interval:
        """The slack with that of unfinished tails: what more episodes would not remove."""
        share, (least, most) = self.unfinished.share, self.tail_range
        return self.slack[0] + share * least, self.slack[1] + share * most

    def moved_to(self, value: float | None) -> "Band":
        """The same replicates, with a better guess at the value."""
        return self if value == self.value else replace(self, value=value)

    def with_tails_included(self) -> "Band":
        """For a model's value, which completes unfinished episodes by itself."""
        return replace(self, unfinished=self.unfinished._replace(worth=0.0))

    def stretched(self, factor: float) -> "Band":
        if factor == 1:
            return self
        center = self.samples.mean()
        pseudo = factor * self.pseudo[0], factor * self.pseudo[1]
        return replace(self, samples=center + factor * (self.samples - center), pseudo=pseudo)

    def minus(self, other: "Band", unshared: float) -> "Band":
        """The paired difference, which keeps the share `unshared` of the pseudo-episode.

        Both values must include the worth of unfinished tails.
        """
        possible = self.possible[0] - other.possible[1], self.possible[1] - other.possible[0]
        if self.value is None or other.value is None:
            return Band(None, self.samples, self.pseudo, ANYTHING, possible)
        value = self.value - other.value
        samples = self.samples - other.samples + (self.unfinished.worth - other.unfinished.worth)
        if max(abs(value), np.abs(samples).max()) <= _ROUNDING * np.abs(self.samples).max():
            value, samples = 0.0, 0.0 * samples
        down = unshared * np.minimum(self.pseudo[0], -other.pseudo[1])
        up = unshared * np.maximum(self.pseudo[1], -other.pseudo[0])
        slack = self.slack[0] - other.slack[1], self.slack[1] - other.slack[0]
        missing = max(self.missing, other.missing)
        unbounded = (self.unbounded or other.unbounded) and (unshared > 0 or missing > 0)
        shift = self.shift - other.shift
        difference = Band(
            value, samples, (down, up), slack, possible, missing, unbounded=unbounded, shift=shift
        )
        return difference._with_paired_tails(self, other)

    def _with_paired_tails(self, first: "Band", second: "Band") -> "Band":
        """Tails that both sides lack differ much as the completed ones did, within a margin.

        Only the weight that one side has in unfinished episodes beyond the other's may earn
        anything that a tail can.
        """
        shares = first.unfinished.share, second.unfinished.share
        if not any(shares) or self.unbounded:
            return self
        surplus = shares[0] - shares[1] if abs(shares[0] - shares[1]) > _ROUNDING else 0.0
        down, up = hull(*(surplus * end for end in (*first.tail_range, *second.tail_range)))
        both = min(shares) / max(1 - min(shares), _LEAST_SEEN_SHARE)
        paired = _TAIL_DOUBT * both * max(map(abs, self._quantiles(0.95))) if both else 0.0
        return replace(self, slack=(self.slack[0] + down - paired, self.slack[1] + up + paired))

    @cached_property
    def _ordered(self) -> tuple[Floats, Floats]:
        low, high = self.samples + self.pseudo[0], self.samples + self.pseudo[1]
        low.sort()
        high.sort()
        return low, high

    def _quantiles(self, level: float) -> Interval:
        if self.unbounded:
            return ANYTHING
        (low, high), (down, up) = self._ordered, self.lasting
        down, up = down + min(self.shift, 0.0), up + max(self.shift, 0.0)
        tail = (1 - level) / 2
        return quantile(low, tail) + down, quantile(high, 1 - tail) + up


def quantile(ordered: Floats, share: float) -> float:
    """Interpolated at the rank share × (n + 1)."""
    place = min(max(share * (len(ordered) + 1) - 1, 0.0), len(ordered) - 1.0)
    below, above = float(ordered[math.floor(place)]), float(ordered[math.ceil(place)])
    return below + (place % 1) * (above - below)
