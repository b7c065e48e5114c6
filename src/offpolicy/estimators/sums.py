"""Sums over episodes, small whatever the log's size. Those of separate episodes add with `+`.

Episodes fall into GROUPS by a hash of their id. Resampling groups gives the intervals.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from offpolicy.kernels import episodes as kernels
from offpolicy.kernels.episodes import ACTIVE, ENDED, REWARD
from offpolicy.kernels.scaled import ZERO_LEVEL, logarithms, unscaled
from offpolicy.support.arrays import Array, Flags, Floats, Ints, frozen, padded, sum_by

GROUPS = 200


class Batch(NamedTuple):
    """Whole episodes with their ratios, in the form that kernels take."""

    starts: Ints
    ratio: Floats
    levels: Ints
    sample_weight: Floats
    group: Ints
    cut: Flags
    longest: int

    def by_group(self, per_episode: Array) -> Floats:
        return sum_by(self.group, per_episode * self.sample_weight, GROUPS)


class Outcomes(NamedTuple):
    """Each episode's weight (times its sample weight) and return."""

    values: Floats
    levels: Ints

    @property
    def returns(self) -> Floats:
        return self.values[1, :]


@cache
def stage_ends(longest: int) -> Ints:
    """Steps are resampled in stages: one by one at first, then in runs a quarter longer each."""
    ends = [1]
    while ends[-1] < longest:
        ends.append(ends[-1] + max(1, ends[-1] // 4))
    return frozen(ends, np.int64)


@dataclass(frozen=True)
class StepSums:
    """What per-decision estimators need of one stream of rewards. w is the weight so far."""

    by_step: Floats
    """[step, 4]: Σw·r, Σw, Σw of episodes that end, Σw of those cut; in units of `levels`."""
    levels: Ints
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

    @staticmethod
    def of(
        batch: Batch, reward: Array, gamma: float, start: Array | None = None
    ) -> tuple["StepSums", Outcomes]:
        ends, episodes = stage_ends(batch.longest), len(batch.group)
        by_step, levels = np.zeros((batch.longest, 4)), np.full(batch.longest, ZERO_LEVEL)
        by_stage = np.zeros((GROUPS, len(ends), 3))
        peaks, activity = np.zeros(len(ends)), np.zeros((2, len(ends)))
        outcomes = Outcomes(np.empty((3, episodes)), np.empty(episodes, np.int64))
        kernels.sum_steps(
            batch.starts,
            batch.ratio,
            batch.levels,
            frozen(reward),
            float(gamma),
            batch.sample_weight,
            batch.group,
            batch.cut,
            ends,
            by_step,
            levels,
            by_stage,
            peaks,
            activity,
            *outcomes,
        )
        per_decision = sum_by(batch.group, outcomes.values[2], GROUPS)
        credit = np.zeros(GROUPS) if start is None else batch.by_group(start)
        stages = by_stage.transpose(2, 0, 1)
        return StepSums(by_step, levels, stages, peaks, activity, per_decision, credit), outcomes

    def __add__(self, other: "StepSums") -> "StepSums":
        """Uses up the longer operand's steps, so that one long episode is not copied each time."""
        long, short = sorted((self, other), key=lambda sums: -len(sums.levels))
        shared, stages = len(short.levels), len(long.peaks)
        levels = np.maximum(long.levels[:shared], short.levels)
        long.by_step[:shared] = sum(
            unscaled(sums.by_step[:shared], (sums.levels[:shared] - levels)[:, None])
            for sums in (long, short)
        )
        long.levels[:shared] = levels
        return StepSums(
            long.by_step,
            long.levels,
            long.by_stage + padded(short.by_stage, stages),
            np.maximum(long.peaks, padded(short.peaks, stages)),
            long.activity + padded(short.activity, stages),
            long.per_decision + short.per_decision,
            long.start + short.start,
        )

    def log_sum(self, column: int) -> Floats:
        """[step]: the logarithm of a column of weights."""
        return logarithms(self.by_step[:, column], self.levels)

    @property
    def stage_rewards(self) -> Floats:
        return self.by_stage[REWARD, :]

    @property
    def stage_weights(self) -> Floats:
        """[group, stage]: Σw at a typical step, where an ended episode keeps its last weight."""
        ends = stage_ends(len(self.levels))
        weights = self.by_stage[ACTIVE] / (ends - np.append(0, ends[:-1]))
        weights[:, 1:] += self.by_stage[ENDED, :, :-1].cumsum(axis=1)
        return np.asarray(weights)


@dataclass(frozen=True)
class EpisodeSums:
    """What whole-episode estimators need: s is the sample weight, w includes it, G the return."""

    count: Floats
    """[group]: Σs."""
    logged: Floats
    """[group]: Σs·G."""
    ordinary: Floats
    """[group]: Σw·G. The sums below are in units of `level`; this one is as it stands."""
    level: int
    weight: Floats
    """[group]: Σw."""
    weighted: Floats
    """[group]: Σw·G."""
    squares: Floats
    """Σw² and Σ(w·G)²."""
    sizes: Floats
    """Σw·|G| and Σw·G²."""
    heaviest: Floats
    """The largest weights, in no order."""
    keep: int
    episodes: int
    largest_sample_weight: float

    @staticmethod
    def of(
        outcomes: Outcomes, sample_weight: Floats, group: Ints, keep: int
    ) -> tuple["EpisodeSums", Floats]:
        """The sums, and each episode's weight in their units."""
        level = int(outcomes.levels.max())
        by_group, weights = np.zeros((GROUPS, 5)), np.empty(len(group))
        moments = kernels.sum_episodes(*outcomes, level, sample_weight, group, by_group, weights)
        sums = EpisodeSums(
            count=by_group[:, 0],
            logged=by_group[:, 1],
            ordinary=by_group[:, 2],
            level=level,
            weight=by_group[:, 3],
            weighted=by_group[:, 4],
            squares=np.array(moments[:2]),
            sizes=np.array(moments[2:]),
            heaviest=largest(weights, keep),
            keep=keep,
            episodes=len(weights),
            largest_sample_weight=float(sample_weight.max()),
        )
        return sums, weights

    def __add__(self, other: "EpisodeSums") -> "EpisodeSums":
        high, low = (self, other) if self.level >= other.level else (other, self)
        factor = float(unscaled(1.0, low.level - high.level))
        with np.errstate(invalid="ignore"):
            ordinary = high.ordinary + low.ordinary
        return EpisodeSums(
            high.count + low.count,
            high.logged + low.logged,
            ordinary,
            high.level,
            high.weight + factor * low.weight,
            high.weighted + factor * low.weighted,
            high.squares + factor * factor * low.squares,
            high.sizes + factor * low.sizes,
            largest(np.append(high.heaviest, factor * low.heaviest), high.keep),
            high.keep,
            high.episodes + low.episodes,
            max(high.largest_sample_weight, low.largest_sample_weight),
        )

    def plain(self, scaled: Array | float) -> Floats:
        """Weights as they stand, but no larger than is safe to square."""
        return np.minimum(unscaled(scaled, self.level), 1e100)


def largest(values: Floats, count: int) -> Floats:
    return values if len(values) <= count else np.partition(values, -count)[-count:].copy()
