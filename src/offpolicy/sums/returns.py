"""How far a log's rewards and returns reach, and when in an episode they are paid."""

import math
from dataclasses import dataclass

import numpy as np

from offpolicy.scoring.scored_log import ScoredBlock
from offpolicy.sums.accumulator import Accumulator
from offpolicy.sums.endings import Endings
from offpolicy.sums.steps import outcomes_of
from offpolicy.support.arrays import Flags, Floats
from offpolicy.support.errors import InputError

Interval = tuple[float, float]

# A look at this many episodes usually shows when rewards are paid, and spares a look at all.
_FIRST_EPISODES = 16
# Sums of float32 rewards can miss a declared range by this share of it.
_ROUNDING = 1e-6
_SUMS_ROUNDING = 1e-12


@dataclass(frozen=True)
class Moments:
    """The count and mean of some returns, and their summed squared and cubed deviations."""

    count: int
    mean: float
    second: float
    third: float

    @staticmethod
    def of(values: Floats, counts: Floats | None = None) -> "Moments":
        if counts is not None:
            mean = float(np.average(values, weights=counts))
            second, third = (float(np.dot(counts, (values - mean) ** power)) for power in (2, 3))
            return Moments(round(counts.sum()), mean, second, third)
        mean = float(values.mean())
        deviations = values - mean
        squares = np.square(deviations)
        third = float(np.einsum("i,i", squares, deviations))
        return Moments(len(values), mean, float(squares.sum()), third)

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * other.count / count
        second = third = 0.0
        for part in (self, other):
            off = part.mean - mean
            second += part.second + part.count * off**2
            third += part.third + 3 * off * part.second + part.count * off**3
        return Moments(count, mean, second, third)

    @property
    def two_points(self) -> Interval:
        """How far below and above the mean lie the two values that would have these same moments.

        For clicks they are 0 and 1, however rare; for a sum of many rewards, a standard deviation.
        """
        skew = self.third / self.second / 2 if self.second else 0.0
        half = math.sqrt(self.second / self.count + skew * skew)
        return skew - half, skew + half


@dataclass(frozen=True)
class Returns:
    reward_range: Interval
    range: Interval
    """The least and greatest return, the partial returns of unfinished episodes among them."""
    moments: Moments
    dense: bool = False
    """Some episode has more than one reward other than 0."""
    paid_early: bool = False
    """Some episode has such a reward before its last step."""

    def __add__(self, other: "Returns") -> "Returns":
        return Returns(
            hull(*self.reward_range, *other.reward_range),
            hull(*self.range, *other.range),
            self.moments + other.moments,
            self.dense or other.dense,
            self.paid_early or other.paid_early,
        )

    def possible(self, gamma: float, endings: Endings) -> Interval:
        """The returns that rewards like the logged ones could add up to."""
        if endings.longest == 1 and not endings.unfinished:
            return self.range
        if not self.dense:
            return hull(*self.range, *self.reward_range)
        # Without a limit, the target's episodes may run longer than any that was logged.
        return hull(*self.range, *summed(self.reward_range, gamma, endings.horizon or np.inf))

    def check(self, declared: Interval, endings: Endings) -> None:
        """Blocks check the episodes that terminate. Only the whole log shows a time limit."""
        ends = np.array(self.range)
        if not endings.unfinished and (bad := is_beyond(ends, declared)).any():
            raise _outside_range("An episode that hit the time limit", ends[bad][0], declared)


def summed(rewards: Interval, gamma: float, steps: float) -> Interval:
    """What up to this many rewards in this range can add up to."""
    times = steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma)
    return hull(*rewards, *(times * reward if reward else 0.0 for reward in rewards))


def is_constant(returns: Interval) -> bool:
    """Whether the least and greatest are one number, but for the rounding of sums."""
    return returns[1] - returns[0] <= _SUMS_ROUNDING * max(map(abs, returns))


def hull(*values: float) -> Interval:
    return min(values), max(values)


def _returns(block: ScoredBlock) -> Returns | None:
    returns, rewards, counts = outcomes_of(block).returns, block.reward, block.counts
    if declared := block.scored.return_range:
        _check_episodes(block, returns, declared)
    dense = paid_early = False
    if block.longest > 1:
        dense, paid_early = _payments(block, returns[:_FIRST_EPISODES])
        if not (dense and paid_early):
            dense, paid_early = _payments(block, returns)
    # An episode of sample weight 0 stands for none, and may lack its rewards.
    if block.scored.log.sample_weights is not None and not (kept := block.sample_weight > 0).all():
        if not kept.any():
            return None
        returns, rewards = returns[kept], rewards[np.repeat(kept, block.lengths)]
        counts = None if counts is None else counts[kept]
    return Returns(_range(rewards), _range(returns), Moments.of(returns, counts), dense, paid_early)


def _range(values: Floats) -> Interval:
    return float(values.min()), float(values.max())


def _payments(block: ScoredBlock, returns: Floats) -> tuple[bool, bool]:
    """Of the episodes with these returns: whether any is paid twice, and any before its end."""
    stops = block.starts[1 : len(returns) + 1]
    paid = block.reward[: stops[-1]] != 0
    payments, at_ends = np.count_nonzero(paid), np.count_nonzero(paid[stops - 1])
    return bool(payments > np.count_nonzero(returns)), bool(payments > at_ends)


def _check_episodes(block: ScoredBlock, returns: Floats, declared: Interval) -> None:
    if (bad := is_beyond(returns, declared) & ~block.cut & (block.sample_weight > 0)).any():
        log = block.scored.log
        row = int(log.starts[block.episodes][bad.argmax()])
        subject = f"{log.rows.place(row)}: {log.describe_row(row)}"
        raise _outside_range(subject, float(returns[bad.argmax()]), declared)


def is_beyond(returns: Floats, declared: Interval) -> Flags:
    slack = _ROUNDING * max(map(abs, declared))
    return (returns < declared[0] - slack) | (returns > declared[1] + slack)


def _outside_range(subject: str, value: float, declared: Interval) -> InputError:
    return InputError(
        f"{subject} has the return {value:g}, outside --return-range {declared[0]:g} "
        f"{declared[1]:g}. The range is of an episode's discounted total, not of one reward."
    )


RETURNS = Accumulator("returns", _returns)
