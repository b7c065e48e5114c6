"""How far a log's rewards and episodes reach, and how its episodes end."""

import math
from dataclasses import dataclass

import numpy as np

from offpolicy.estimators.sums import Batch
from offpolicy.log.log import Block, Log
from offpolicy.support.arrays import Array, Flags, Floats, Ints
from offpolicy.support.errors import InputError


@dataclass(frozen=True)
class Endings:
    """An episode is cut if it stops without terminating."""

    episodes: int
    steps: int
    longest: int
    at_longest: int
    cut: int
    cut_at_longest: int
    truncated_at_longest: int

    @staticmethod
    def of(lengths: Ints, endings: tuple[Flags, Flags] | None) -> "Endings":
        longest = int(lengths.max())
        is_longest = lengths == longest
        counted = [is_longest]
        if endings is not None:
            counted += [endings[0], endings[0] & is_longest, endings[1] & is_longest]
        counts = [int(np.count_nonzero(flags)) for flags in counted] + [0] * (4 - len(counted))
        return Endings(len(lengths), int(lengths.sum()), longest, *counts)

    def __add__(self, other: "Endings") -> "Endings":
        longest = max(self.longest, other.longest)
        reaching = [part for part in (self, other) if part.longest == longest]
        return Endings(
            self.episodes + other.episodes,
            self.steps + other.steps,
            longest,
            sum(part.at_longest for part in reaching),
            self.cut + other.cut,
            sum(part.cut_at_longest for part in reaching),
            sum(part.truncated_at_longest for part in reaching),
        )

    @property
    def time_limit(self) -> int | None:
        """The length at which the log shows episodes cut off in common. None may run past it."""
        alone_and_marked = self.cut == self.truncated_at_longest == 1
        return self.longest if self.cut_at_longest > 1 or alone_and_marked else None

    @property
    def unfinished(self) -> int:
        return self.cut - (self.cut_at_longest if self.time_limit else 0)

    @property
    def horizon(self) -> int | None:
        """The length that a model must stop at, whether or not the log marks it as a limit."""
        # Would so many all stop at the greatest length, at the rate at which others end?
        rate = (self.episodes - self.at_longest) / max(self.steps - self.at_longest, 1)
        piled_up = rate**self.at_longest < 1e-5 and self.at_longest >= min(3, self.episodes)
        return self.longest if self.time_limit or piled_up else None


@dataclass(frozen=True)
class Moments:
    """The count and mean of the logged returns, and their summed squared and cubed deviations."""

    count: int
    mean: float
    second: float
    third: float

    @staticmethod
    def of(values: Floats) -> "Moments":
        deviations = values - (mean := float(values.mean()))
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
    def reach(self) -> tuple[float, float]:
        """How far below and above the mean lie the two values that would have these same moments.

        For clicks they are 0 and 1, however rare; for a sum of many rewards, a standard deviation.
        """
        skew = self.third / self.second / 2 if self.second else 0.0
        half = math.sqrt(self.second / self.count + skew * skew)
        return skew - half, skew + half


@dataclass(frozen=True)
class Extent:
    rewards: tuple[float, float]
    returns: tuple[float, float]
    """Least and greatest, the partial returns of unfinished episodes among them."""
    moments: Moments
    dense: bool
    """Some episode has more than one reward other than 0."""
    paid_early: bool
    """Some episode has such a reward before its last step."""

    @staticmethod
    def of(batch: Batch, reward: Array, returns: Floats) -> "Extent":
        dense = paid_early = False
        # The first few episodes usually show both.
        for episodes in (min(len(returns), 16), len(returns)):
            if batch.longest > 1 and not (dense and paid_early):
                paid = reward[: batch.starts[episodes]] != 0
                payments, at_ends = np.count_nonzero(paid), paid[batch.starts[1 : episodes + 1] - 1]
                dense = bool(payments > np.count_nonzero(returns[:episodes]))
                paid_early = bool(payments > np.count_nonzero(at_ends))
        ranges = ((float(values.min()), float(values.max())) for values in (reward, returns))
        return Extent(next(ranges), next(ranges), Moments.of(returns), dense, paid_early)

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(
            hull(*self.rewards, *other.rewards),
            hull(*self.returns, *other.returns),
            self.moments + other.moments,
            self.dense or other.dense,
            self.paid_early or other.paid_early,
        )

    def possible(self, gamma: float, endings: Endings) -> tuple[float, float]:
        """The returns that rewards like the logged ones could add up to."""
        if endings.longest == 1 and not endings.unfinished:
            return self.returns
        if not self.dense:
            return hull(*self.returns, *self.rewards)
        # Without a limit, the target's episodes may run longer than any that was logged.
        steps = endings.horizon or np.inf
        times = steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma)
        sums = (times * reward if reward else 0.0 for reward in self.rewards)
        return hull(*self.returns, *self.rewards, *sums)


def hull(*values: float) -> tuple[float, float]:
    return min(values), max(values)


def beyond(returns: Floats, declared: tuple[float, float]) -> Flags:
    """Which returns lie outside a declared range, by more than sums of float32 can be off."""
    slack = 1e-6 * max(map(abs, declared))
    return (returns < declared[0] - slack) | (returns > declared[1] + slack)


def check_returns(
    log: Log, block: Block, returns: Floats, cut: Flags, declared: tuple[float, float]
) -> None:
    if (bad := beyond(returns, declared) & ~cut).any():
        row = int(log.starts[block.episodes][bad.argmax()])
        subject = f"{log.rows.place(row)}: {log.describe_row(row)}"
        raise outside_range(subject, float(returns[bad.argmax()]), declared)


def outside_range(subject: str, value: float, declared: tuple[float, float]) -> InputError:
    return InputError(
        f"{subject} has the return {value:g}, outside --return-range {declared[0]:g} "
        f"{declared[1]:g}. The range is of an episode's discounted total, not of one reward."
    )
