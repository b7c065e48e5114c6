"""Sums by gap. Weighted by w = 1 / (the behavior's density of its gap), rows lie evenly over every
gap that the behavior can reach, as in an experiment. Any kernel is a sum over these bins.
"""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from offpolicy.models.smoothing.context import ContextModel, Explained
from offpolicy.models.smoothing.extent import Extent
from offpolicy.models.smoothing.gaps import GapScale, amounts_of, sketch
from offpolicy.models.smoothing.round_steps import RoundSteps, is_just_under_round
from offpolicy.scoring.groups import GROUPS
from offpolicy.scoring.kernel import draws_of
from offpolicy.scoring.scored_log import ScoredLog, Units
from offpolicy.support.arrays import Floats, Ints, divide, sum_by

# Bins are this wide at the target, and further out each is wider than the last by this share.
_FINEST, _GROWTH = 0.002, 0.125
SIDE = 52
"""How many bins lie on each side of the target. They reach to 5 units; rows beyond are left out."""
EDGES = _FINEST / _GROWTH * np.sinh(_GROWTH * np.arange(SIDE + 1))
_BINS = 2 * SIDE
# Weights are cut to e^±this, so that products of a few are floats.
_LARGEST_LOG_WEIGHT = 60.0
# Support is also tested in these shares of the rows, where the behavior is expected to act farthest
# from the target. A few rows that are outside stand out there, and not among all.
_FRINGES = np.array([0.25, 0.08, 0.025])
# Rounded densities put a row at the far end of its range up to this many times too far.
_TOO_FAR = 1.03
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class GapSums:
    """y is a row's reward less what its context explains, s its sample weight, and w includes s.

    But for `count`, they are of the rows whose target lies within the range of logged actions.
    """

    count: float
    """Σs."""
    too_far: float
    """Σs of the rows whose action is farther from the target than 1 / its density. If it was drawn
    evenly from a range, that range is too short to hold the target."""
    inside: Floats
    """[2, group]: Σs, and Σs·g0."""
    by_group: Floats
    """[3, group, bin]: Σw, Σw·y, Σw·g0."""
    squares: Floats
    """[5, bin]: Σw², Σw²·y, Σw²·y², Σw²·y³, Σw²·y⁴."""
    gaps: Floats
    """[bin]: Σw·u."""
    rewards: Floats
    """[2, bin]: Σw²·r and Σw²·r², with r taken from `Gatherer.center`."""
    fringe_counts: Floats
    """[fringe, group]: Σs. The first fringe is all rows."""
    inward: Floats
    """[fringe, 3, group, bin]: Σw, Σw² and Σw·g0, with each gap's sign turned so that the
    behavior mostly acts above 0. A target at either edge of a row's range then has logged actions
    just above it."""

    def __add__(self, other: "GapSums") -> "GapSums":
        return GapSums(*map(operator.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Gatherer:
    scale: GapScale
    extent: Extent
    context: ContextModel | None
    """None in a log that is too small for one."""
    center: float
    spread: float
    """The rewards' mean distance from their median. They are summed as so many of these from the
    center. Where few buy, that is about the mean reward, on whose scale a curve varies."""
    fringes: tuple[float, ...]
    """Sets of rows, each by the least size of their usual gap."""
    steps: tuple[RoundSteps, ...]
    is_just_under_round: bool
    likeness: Floats
    """A unit vector. Its product with another target's is near 1 if their actions are alike."""

    @staticmethod
    def of(
        sample: ScoredLog, scale: GapScale, extent: Extent, context: ContextModel | None
    ) -> "Gatherer":
        reward = np.asarray(sample.reward, np.float64)
        spread = float(np.abs(reward - np.median(reward)).mean()) or 1.0
        fringes = [] if context is None else context.usual_sizes(sample, 1 - _FRINGES)
        steps, target = (
            () if context is None else context.round_steps(sample),
            amounts_of(sample)[1],
        )
        return Gatherer(
            scale,
            extent,
            context,
            float(reward.mean()),
            spread,
            (0.0, *fringes),
            steps,
            is_just_under_round(target),
            sketch(target, float(np.ptp(amounts_of(sample)[0]))),
        )

    def explained(self, scored: ScoredLog) -> Explained:
        if self.context is None:
            center = np.full(scored.log.steps, self.center)
            return Explained(center, center, np.zeros(scored.log.steps))
        at_target, at_logged, usual_gap = self.context.explained(scored)
        logged, target = amounts_of(scored)
        for steps in self.steps:
            at_target, at_logged = at_target + steps.at(target), at_logged + steps.at(logged)
        return Explained(at_target, at_logged, usual_gap)

    def sums(self, scored: ScoredLog) -> GapSums:
        explained, (logged, target) = self.explained(scored), amounts_of(scored)
        draws, numbers = draws_of(scored.target), scored.log.rows.numbers

        def of_block(units: Units) -> GapSums:
            rows, group = units.rows, units.group
            unit = self.scale.units(target[rows])
            gaps = (logged[rows] - target[rows]) / unit
            log_weights = -scored.behavior.logarithms(rows) - np.log(unit)
            within = units.sample_weight * (1 - self.extent.outside(draws[rows]))
            weights = within * np.exp(log_weights.clip(-_LARGEST_LOG_WEIGHT, _LARGEST_LOG_WEIGHT))
            squared = weights**2 if units.counts is None else divide(weights**2, units.counts)
            reward = (scored.reward[rows] - np.float64(self.center)) / self.spread
            y = (scored.reward[rows] - explained.at_logged[rows]) / self.spread
            level = (explained.at_target[rows] - self.center) / self.spread
            bins, distances = _bins(gaps), np.abs(gaps) - self.extent.resolution[0] / unit
            # Rounded actions are spread out again, or a narrow bin would hold all of them or none.
            if resolution := self.extent.resolution[0]:
                offsets = numbers(np.r_[rows]) * _GOLDEN % 1 - 0.5
                spread_out = gaps + offsets * resolution / unit
            else:
                spread_out = gaps
            turned = _bins(np.where(explained.usual_gap[rows] < 0, -spread_out, spread_out))
            fringes = [np.abs(explained.usual_gap[rows]) >= least for least in self.fringes]
            columns = weights, squared, weights * level
            inward = [
                _by_group(group[own], turned[own], *(each[own] for each in columns))
                for own in fringes
            ]
            # Beside an edge, a row also stands for the gap on the other side, which it cannot have.
            times = 1 + self.extent.outside((2 * target[rows] - logged[rows])[:, None, None])
            weights, squared = weights * times, squared * times * times
            by_y = squared * y
            by_square = by_y * y
            return GapSums(
                float(units.sample_weight.sum()),
                float(
                    within
                    @ (distances > _TOO_FAR * np.exp(log_weights.clip(max=_LARGEST_LOG_WEIGHT)))
                ),
                np.array([sum_by(group, each, GROUPS) for each in (within, within * level)]),
                _by_group(group, bins, weights, weights * y, weights * level),
                _by_bin(bins, squared, by_y, by_square, by_square * y, by_square * y * y),
                _by_bin(bins, weights * gaps.clip(-EDGES[-1], EDGES[-1]))[0],
                _by_bin(bins, squared * reward, squared * reward * reward),
                np.array([sum_by(group, within * own, GROUPS) for own in fringes]),
                np.array(inward),
            )

        return reduce(operator.add, scored.over_units(of_block))


def _bins(gaps: Floats) -> Ints:
    """In ascending order of gap. Those beyond all bins get the number after the last."""
    distance = np.minimum(np.arcsinh(np.abs(gaps) * (_GROWTH / _FINEST)) / _GROWTH, SIDE)
    away = distance.astype(np.int64)
    return np.where(away == SIDE, _BINS, np.where(gaps < 0, SIDE - 1 - away, SIDE + away))


def _by_bin(bins: Ints, *columns: Floats) -> Floats:
    return np.array([sum_by(bins, each, _BINS + 1)[:_BINS] for each in columns])


def _by_group(group: Ints, bins: Ints, *columns: Floats) -> Floats:
    cells = group * (_BINS + 1) + bins
    totals = np.array([sum_by(cells, each, GROUPS * (_BINS + 1)) for each in columns])
    return totals.reshape(len(columns), GROUPS, -1)[:, :, :_BINS]
