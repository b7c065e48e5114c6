"""Sums by step: what per-decision estimators need of a stream of rewards."""

import operator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from offpolicy.kernels.episodes import ACTIVE, ENDED, REWARD, sum_steps
from offpolicy.kernels.scaled import ZERO_LEVEL, logarithms, unscaled
from offpolicy.scoring.groups import GROUPS
from offpolicy.scoring.scored_log import ScoredBlock
from offpolicy.sums.accumulator import Accumulator, merged
from offpolicy.support.arrays import Array, Floats, Ints, divide, frozen, padded, sum_by

# Each stage is longer than the steps before it by one part in this many. Shorter stages resample
# late weights more exactly, and make larger sums: at 4, a million steps make about sixty stages.
_STAGE_GROWTH = 4


class Outcomes(NamedTuple):
    """What each episode of a block came to."""

    values: Floats
    """[3, episode]: the mantissa of its weight times its sample weight; its return; Σγ^t·w·r."""
    levels: Ints

    @property
    def mantissas(self) -> Floats:
        return self.values[0, :]

    @property
    def returns(self) -> Floats:
        return self.values[1, :]


@cache
def stage_ends(longest: int) -> Ints:
    """Steps are resampled in stages: one by one at first, then in ever longer runs."""
    ends = [1]
    while ends[-1] < longest:
        ends.append(ends[-1] + max(1, ends[-1] // _STAGE_GROWTH))
    return frozen(ends, np.int64)


@dataclass(frozen=True)
class StepTable:
    """Exact sums for every step. w is the weight so far."""

    sums: Floats
    """[step, 4]: Σw·r, Σw, Σw of episodes that end, Σw of those cut; in units of `levels`."""
    levels: Ints

    def __len__(self) -> int:
        return len(self.levels)

    def __add__(self, other: "StepTable") -> "StepTable":
        long, short = (self, other) if len(self) >= len(other) else (other, self)
        sums, levels, shared = long.sums.copy(), long.levels.copy(), len(short)
        levels[:shared] = np.maximum(levels[:shared], short.levels)
        sums[:shared] = long._in_units(levels[:shared]) + short._in_units(levels[:shared])
        return StepTable(sums, levels)

    def _in_units(self, levels: Ints) -> Floats:
        steps = len(levels)
        return unscaled(self.sums[:steps], (self.levels[:steps] - levels)[:, None])

    @property
    def steps_with_weight(self) -> int:
        """How far the longest run of actions that the target would take goes."""
        return int(np.count_nonzero(self.sums[:, ACTIVE]))

    def log_sum(self, column: int) -> Floats:
        """[step]: the logarithm of a column of weights."""
        return logarithms(self.sums[:, column], self.levels)

    def log_ended_before(self) -> Floats:
        """[step]: the logarithm of the last weights of the episodes that are over by then."""
        return np.append(-np.inf, np.logaddexp.accumulate(self.log_sum(ENDED)[:-1]))

    def mean_of_active(self, column: int) -> Floats:
        """[step]: a column over the weight of the episodes that get there."""
        return divide(self.sums[:, column], self.sums[:, ACTIVE])

    def discounts(self, gamma: float) -> Floats:
        return np.power(gamma, np.arange(len(self), dtype=np.float64))

    def active_shares(self, gamma: float) -> Floats:
        """[step]: γ^t times the share of the weight that belongs to episodes still going."""
        return self._shares_going_on * self.discounts(gamma)

    @cached_property
    def _shares_going_on(self) -> Floats:
        active = self.log_sum(ACTIVE)
        with np.errstate(invalid="ignore", over="ignore"):
            shares = 1 / (1 + np.exp(self.log_ended_before() - active))
        return np.where(active > -np.inf, shares, 0.0)


@dataclass(frozen=True)
class StepSums:
    """Exact sums by step, and for resampling, sums by group and stage."""

    tables: dict[int, StepTable]
    """Only tables of like length are added at once, or each merge would copy the longest."""
    by_stage: Floats
    """[3, group, stage]: Σγ^t·w·r, Σw over the stage's steps, Σw of episodes that end."""
    peaks: Floats
    """[stage]: the largest w."""
    activity: Floats
    """[2, stage]: Σγ^t·|r| and the episodes that get there: when a return is decided."""
    per_decision: Floats
    """[group]: Σγ^t·w·r."""
    start: Floats
    """[group]: Σ of what each episode is credited before its first step."""

    def __add__(self, other: "StepSums") -> "StepSums":
        stages = max(len(self.peaks), len(other.peaks))
        return StepSums(
            merged(self.tables, other.tables),
            padded(self.by_stage, stages) + padded(other.by_stage, stages),
            np.maximum(padded(self.peaks, stages), padded(other.peaks, stages)),
            padded(self.activity, stages) + padded(other.activity, stages),
            self.per_decision + other.per_decision,
            self.start + other.start,
        )

    @cached_property
    def by_step(self) -> StepTable:
        return reduce(operator.add, sorted(self.tables.values(), key=len))

    @property
    def stage_rewards(self) -> Floats:
        return self.by_stage[REWARD, :]

    @cached_property
    def stage_weights(self) -> Floats:
        """[group, stage]: Σw at a typical step, where an ended episode keeps its last weight."""
        ends = stage_ends(len(self.by_step))
        weights = self.by_stage[ACTIVE] / (ends - np.append(0, ends[:-1]))
        weights[:, 1:] += self.by_stage[ENDED, :, :-1].cumsum(axis=1)
        return np.asarray(weights)


def sum_stream(
    block: ScoredBlock, stream: Array, start: Array | None = None
) -> tuple[StepSums, Outcomes]:
    """The sums of any number for each row, weighted and discounted as rewards are.

    Doubly robust residuals, flat partial returns and the share without support are such streams.
    `start` is what each episode is credited, unweighted, before its first step.
    """
    ends, episodes = stage_ends(block.longest), len(block.group)
    table = StepTable(np.zeros((block.longest, 4)), np.full(block.longest, ZERO_LEVEL))
    by_stage = np.zeros((GROUPS, len(ends), 3))
    peaks, activity = np.zeros(len(ends)), np.zeros((2, len(ends)))
    outcomes = Outcomes(np.empty((3, episodes)), np.empty(episodes, np.int64))
    sum_steps(
        block.starts,
        block.ratio,
        block.levels,
        frozen(stream),
        float(block.scored.gamma),
        block.sample_weight,
        block.group,
        block.cut,
        ends,
        table.sums,
        table.levels,
        by_stage,
        peaks,
        activity,
        *outcomes,
    )
    sums = StepSums(
        {block.longest.bit_length(): table},
        by_stage.transpose(2, 0, 1),
        peaks,
        activity,
        per_decision=sum_by(block.group, outcomes.values[2], GROUPS),
        start=np.zeros(GROUPS) if start is None else block.by_group(start),
    )
    return sums, outcomes


def outcomes_of(block: ScoredBlock) -> Outcomes:
    return block.once(_sum_rewards)[1]


def _sum_rewards(block: ScoredBlock) -> tuple[StepSums, Outcomes]:
    return sum_stream(block, block.reward)


def _rewards_by_step(block: ScoredBlock) -> StepSums:
    return block.once(_sum_rewards)[0]


REWARDS = Accumulator("rewards", _rewards_by_step)
