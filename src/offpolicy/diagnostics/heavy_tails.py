"""The tails of the returns G, and of the terms w (G − value).

Where either is heavy on one side, most logs lack the episodes that make up much of the mean, and
nothing in their spread shows it. The constants trade such misses against width and doubt where
tails are only log-normal. They were tuned on the study's worlds with heavy tails, and on other
draws of its log-normal ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.diagnostics.pareto import fit_excesses, fit_tail, tail_length
from offpolicy.diagnostics.verdict import Doubt, Thresholds
from offpolicy.kernels.extremes import GAINS, LOSSES, TERMS
from offpolicy.sums.episodes import EpisodeSums
from offpolicy.sums.extremes import Extremes
from offpolicy.sums.returns import Interval, Moments
from offpolicy.support.arrays import Floats, ramp


class _Rule(NamedTuple):
    """What a tail's Pareto k leads to. Above 0.5 there is no variance, and above 1 no mean."""

    widens: Interval
    """Not at all up to the first, and fully from the second."""
    doubted: Thresholds
    caution: float = 1.0
    """Times the reach that the fitted k implies."""


_RETURNS = _Rule((0.3, 0.55), Thresholds(0.55, 1.0))
# Where one weight grows with its return, as between densities, k goes on rising past all that is
# seen: from normal draws, Student's t shows about 0.7, and has 1.
_TERMS = _Rule((0.35, 0.55), Thresholds(0.52, 1.0), caution=3.0)
# A mean weight below 1 shows part of what lies out there. Where the weights' scale is unknown it
# cannot, so the reach goes on growing with k, at the same rate.
_UNNORMALIZED_TERMS = _TERMS._replace(widens=(0.35, 0.6), caution=3.75)
# The mean beyond the largest value has no bound at a k of 1, so k counts up to this.
_MOST_SHAPE = 0.85
# Returns are fitted only if one lies this many standard deviations out: light tails seldom do.
_FAR_OUT = 4
# A fit needs this many values. As many terms must be on one side for a tail to be one-sided.
_FEWEST = 20
# With fewer distinct returns among those, they are at a bound, such as that of a click.
_FEWEST_DISTINCT = 6


class Tail(NamedTuple):
    shape: float
    """Pareto k."""
    beyond: float
    """How far from the value the pseudo-episode's return must lie, up or down."""
    doubted: Thresholds


@dataclass(frozen=True)
class HeavyTails:
    returns: tuple[Tail, ...] = ()
    terms: tuple[Tail, ...] = ()

    @staticmethod
    def of(
        extremes: Extremes,
        sums: EpisodeSums,
        spread: Interval,
        moments: Moments,
        *,
        equal_lengths: bool,
        normalized: bool = True,
    ) -> "HeavyTails":
        """`spread` is the least and greatest return, and `normalized` whether weights average 1.

        Where lengths differ, long episodes are heavy and earn much by their length alone. The
        interval allows for that already.
        """
        of_returns = _of_each_side(extremes, sums.episodes, spread, moments, _RETURNS)
        rule = _TERMS if normalized else _UNNORMALIZED_TERMS
        of_terms = _of_terms(extremes, sums, rule) if equal_lengths else None
        return HeavyTails(of_returns, () if of_terms is None else (of_terms,))

    @staticmethod
    def of_products(
        extremes: Extremes, count: int, spread: Interval, moments: Moments
    ) -> "HeavyTails":
        """For values that are terms w·f already, as in an ordinary estimate."""
        return HeavyTails(_of_each_side(extremes, count, spread, moments, _TERMS))

    def reach(self, *, weighted: bool = True) -> Interval:
        """For the target's value; or for the logged one, which has no weights."""
        tails = (*self.returns, *self.terms) if weighted else self.returns
        distances = [0.0, *(tail.beyond for tail in tails)]
        return min(distances), max(distances)

    @property
    def has_heavy_terms(self) -> bool:
        return any(tail.beyond for tail in self.terms)

    @property
    def return_shape(self) -> float | None:
        return max((tail.shape for tail in self.returns), default=None)

    @property
    def term_shape(self) -> float | None:
        return max((tail.shape for tail in self.terms), default=None)

    def doubts(self, noun: str, quantity: str, remedy: str) -> Iterator[Doubt]:
        if (tail := _doubted(self.returns)) is not None:
            yield Doubt(
                tail.shape > tail.doubted.grave,
                f"The {quantity} have a heavy tail (Pareto k {tail.shape:.2f}): much of their mean "
                f"may lie in {noun}s more extreme than any seen. {remedy}",
            )
        if (tail := _doubted(self.terms)) is not None:
            yield Doubt(
                tail.shape > tail.doubted.grave,
                f"The heaviest {noun}s also have the most extreme {quantity} (Pareto k "
                f"{tail.shape:.2f}), so much of the value may lie in {noun}s not yet seen. "
                "Sample more widely where the target does.",
            )


def _doubted(tails: tuple[Tail, ...]) -> Tail | None:
    return max((tail for tail in tails if tail.shape > tail.doubted.doubtful), default=None)


def _of_each_side(
    extremes: Extremes, count: int, spread: Interval, moments: Moments, rule: _Rule
) -> tuple[Tail, ...]:
    far_out, found = _FAR_OUT * math.sqrt(moments.second / moments.count), []
    for own, end in zip((LOSSES, GAINS), spread, strict=True):
        if abs(end - moments.mean) <= far_out:
            continue
        outward, returns = extremes.descending(own)
        if not _are_at_a_bound(returns) and (shape := _shape(outward, count)) is not None:
            found.append(_tail(shape, end - moments.mean, rule))
    return tuple(found)


def _of_terms(extremes: Extremes, sums: EpisodeSums, rule: _Rule) -> Tail | None:
    """Only where the heaviest episodes are on one side, and the heavier the further out."""
    sizes, returns = extremes.descending(TERMS)
    sizes, returns = sizes[sizes > 0], returns[sizes > 0]
    if len(sizes) < _FEWEST:
        return None
    deviations = returns - sums.weighted.sum() / sums.weight.sum()
    side = np.sign(deviations[0])
    if (side * deviations[:_FEWEST] <= 0).any() or _are_at_a_bound(returns):
        return None
    weights = sizes / np.abs(returns)
    if not _rise_together(weights[:_FEWEST], side * deviations[:_FEWEST]):
        return None
    terms = np.sort(side * deviations * weights)[::-1]
    if (shape := _shape(terms[terms > 0], sums.episodes)) is None:
        return None
    if (of_weights := fit_tail(sums.heaviest, sums.episodes)) is not None:
        shape = max(shape, of_weights.shape)
    return _tail(shape, float(side * terms[0] / sums.heaviest.max()), rule)


def _are_at_a_bound(returns: Floats) -> bool:
    return len(set(returns[:_FEWEST].tolist())) < _FEWEST_DISTINCT


def _rise_together(first: Floats, second: Floats) -> bool:
    """By Kendall's τ. Among large products of independent factors, it is below 0."""
    concordance = np.sign(np.subtract.outer(first, first) * np.subtract.outer(second, second))
    return bool(concordance.sum() > 0)


def _shape(descending: Floats, count: int) -> float | None:
    top = descending[: tail_length(count) + 1]
    if len(top) >= _FEWEST and top[-1] == top[-2]:  # Such as the zeros of all who did not buy.
        top = top[top > top[-1]]
    fit = fit_excesses(top[::-1]) if len(top) >= _FEWEST else None
    return None if fit is None else fit.shape


def _tail(shape: float, largest: float, rule: _Rule) -> Tail:
    share = ramp(shape, *rule.widens)
    # The mean of a Pareto tail beyond any point is that point over 1 − k.
    beyond = largest / (1 - min(shape, _MOST_SHAPE))
    return Tail(shape, rule.caution * share * beyond, rule.doubted)
