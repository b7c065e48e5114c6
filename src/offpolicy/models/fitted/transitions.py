"""The rows that Q is fitted to: what each earned, and what it shows of what follows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.kernels.episodes import trace_back
from offpolicy.log.log import Log
from offpolicy.models.cross_fitting import FOLDS, FoldMap
from offpolicy.models.fitted.model import Opinion
from offpolicy.models.row_weights import row_weights
from offpolicy.scoring.groups import GROUPS, groups
from offpolicy.sums.endings import Endings
from offpolicy.sums.returns import Interval, hull, summed
from offpolicy.support.arrays import Array, Flags, Floats, Ints, divide, frozen, sum_by

# Steps within this factor of one another count as about the same.
_PHASE_GROWTH = 1.3


@dataclass(frozen=True)
class Reach:
    """What rewards like the logged ones can add up to."""

    rewards: Interval
    gamma: float
    dense: bool
    """Some episode has more than one reward other than 0."""
    most_steps: float

    def within(self, steps: float) -> Interval:
        if not self.dense:
            return self.rewards
        return summed(self.rewards, self.gamma, min(steps, self.most_steps))


@dataclass(frozen=True)
class Transitions:
    """The arrays are [row], unless they say otherwise."""

    starts: Ints
    """[episode + 1]."""
    step: Ints
    reward: Floats
    sample_weight: Floats
    """With a mean of 1."""
    fold: Ints
    group: Ints
    """[episode]."""
    goes_on: Flags
    """The next row is its next state."""
    unfinished: Flags
    """Its episode is cut here, before any time limit."""
    horizon: int | None
    """The length at which episodes stop, which no feature shows. Q then counts the steps left."""
    longest: int
    reach: Reach

    @staticmethod
    def of(
        log: Log, reward: Array, gamma: float, endings: Endings, folds: FoldMap
    ) -> "Transitions":
        reward = np.asarray(reward, np.float64)
        step, last = log.places()[1], log.starts[1:] - 1
        goes_on, unfinished = np.ones(log.steps, np.bool_), np.zeros(log.steps, np.bool_)
        goes_on[last] = False
        if log.endings is not None:
            unfinished[last] = log.endings[0] & (step[last] + 1 != (endings.horizon or 0))
        dense = bool(np.add.reduceat(reward != 0, log.starts[:-1], dtype=np.int64).max() > 1)
        rewards = hull(float(reward.min()), float(reward.max()))
        weights = row_weights(log)
        return Transitions(
            log.starts,
            step,
            reward,
            weights / weights.mean(),
            folds.of_rows(log),
            groups(log, log.block(), folds.seed),
            goes_on,
            unfinished,
            endings.horizon if endings.longest > 1 else None,
            endings.longest,
            Reach(rewards, gamma, dense, endings.horizon or np.inf),
        )

    def __len__(self) -> int:
        return len(self.step)

    @property
    def gamma(self) -> float:
        return self.reach.gamma

    @property
    def first_rows(self) -> Ints:
        return self.starts[:-1]

    def timed(self) -> "Transitions":
        """For a model whose input has the step. To it, the horizon is an ending like any other."""
        return replace(self, horizon=None)

    @cached_property
    def at_horizon(self) -> Flags:
        """These rows show nothing of what would follow them at an earlier step."""
        return np.asarray(self.step + 1 == (self.horizon or 0))

    @cached_property
    def stands_for(self) -> Floats:
        """For how many rows each one shows what follows.

        A cut row is known not to have ended. To drop it would leave too many endings, so the rows
        that went on at about the same step stand in for it.
        """
        phase = (np.log1p(self.step) / np.log(_PHASE_GROWTH)).astype(np.int64)
        cut, onward = (
            np.bincount(phase, self.sample_weight * rows)
            for rows in (self.unfinished, self.goes_on)
        )
        ended = ~(self.unfinished | self.at_horizon)
        return np.where(self.goes_on, 1 + divide(cut, onward)[phase], ended)

    @cached_property
    def returns(self) -> Floats:
        """From each row on, as logged."""
        return self.sum_ahead(self.reward, self.gamma)

    @cached_property
    def range_of_returns(self) -> float:
        return float(np.ptp(self.returns))

    @cached_property
    def longest_wait(self) -> int:
        """The most steps before an episode's first reward. V may stand still for as long."""
        waits = np.where(self.reward != 0, self.step, self.longest)
        waits = np.minimum.reduceat(waits, self.first_rows)
        return int(waits[waits < self.longest].max(initial=0)) + 1

    @cached_property
    def held_out(self) -> list[Ints]:
        """Each fold's rows."""
        return [np.flatnonzero(self.fold == fold) for fold in range(FOLDS)]

    def sum_ahead(self, values: Array, damping: Array | float) -> Floats:
        """Each row's value, plus the next row's sum times that row's damping."""
        totals = np.array(values, np.float64)
        damping = frozen(np.broadcast_to(damping, len(self)))
        trace_back(frozen(self.starts, np.int64), damping, totals)
        return totals

    def sum_behind(self, values: Array, damping: float) -> Floats:
        """The previous row's value, plus its own such sum times the damping."""
        totals = np.array((np.roll(values, 1) * (self.step > 0))[::-1], np.float64)
        starts = frozen(len(self) - self.starts[::-1], np.int64)
        trace_back(starts, frozen(np.full(len(self), damping)), totals)
        return totals[::-1]

    def opinion(self, first_values: Floats, owed: Array) -> Opinion:
        """From V at each episode's start, and what the value owes to each row's residual."""
        value = self.possible(self._shares @ first_values)
        return Opinion(value, self.mean_return(owed, first_values).influence)

    def mean_return(self, by_row: Array, by_episode: Array | float = 0.0) -> Opinion:
        """The mean over episodes of a term for each, plus those of its rows."""
        terms = by_episode + np.add.reduceat(by_row, self.first_rows, dtype=np.float64)
        mean = float(self._shares @ terms)
        return Opinion(mean, sum_by(self.group, self._shares * (terms - mean), GROUPS))

    def lift(self, opinion: Opinion) -> float:
        """Over the mean return of these episodes."""
        return opinion.value - self.mean_return(self.reward * self.gamma**self.step).value

    def possible(self, value: Array | float) -> float:
        return float(np.clip(value, *self.reach.within(np.inf)))

    @cached_property
    def _shares(self) -> Floats:
        """[episode]."""
        weights = self.sample_weight[self.first_rows]
        return np.asarray(weights / weights.sum())
