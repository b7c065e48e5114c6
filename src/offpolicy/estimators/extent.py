"""How far a log's rewards and episodes reach, and how its episodes end."""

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
class Extent:
    rewards: tuple[float, float]
    returns: tuple[float, float]
    """Least and greatest, the partial returns of unfinished episodes among them."""
    dense: bool
    """Some episode has more than one reward other than 0."""

    @staticmethod
    def of(batch: Batch, reward: Array, returns: Floats) -> "Extent":
        dense = batch.longest > 1 and np.count_nonzero(reward != 0) > np.count_nonzero(returns != 0)
        return Extent(
            (float(reward.min()), float(reward.max())),
            (float(returns.min()), float(returns.max())),
            bool(dense),
        )

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(
            hull(*self.rewards, *other.rewards),
            hull(*self.returns, *other.returns),
            self.dense or other.dense,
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
