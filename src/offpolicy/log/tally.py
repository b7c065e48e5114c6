"""Faults that only a whole log shows. Parts are counted, the counts add, and the sum is judged."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from offpolicy.log.copies import Copies, equal_rows
from offpolicy.log.layout import Layout, naming
from offpolicy.log.log import Log
from offpolicy.log.rewards import Repeats
from offpolicy.log.totals import files_to_add_up
from offpolicy.support.arrays import Array, Ints
from offpolicy.support.errors import InputError

# Steps count from one start if this share of episodes begin there. Below it, they are taken to be
# a calendar or a running count, on which episodes begin when they will.
_COMMON_START = 0.25


class Example(NamedTuple):
    """A row to name in a refusal. The least of them is the same however the log is cut up."""

    rank: tuple[float, ...]
    words: str


def _earliest(log: Log, rows: Ints) -> tuple[int, int]:
    """Which of these rows came first in the files, and its position there."""
    row = int(rows[0] if log.rows.order is None else rows[log.rows.order[rows].argmin()])
    return row, int(log.rows.positions(np.array([row]))[0])


class _Extreme(NamedTuple):
    """The greatest of some numbers, and how many have it."""

    value: int
    times: int

    @staticmethod
    def of(values: Array) -> "_Extreme":
        greatest = values.max()
        return _Extreme(int(greatest), int(np.count_nonzero(values == greatest)))

    def merged(self, other: "_Extreme") -> "_Extreme":
        if self.value == other.value:
            return _Extreme(self.value, self.times + other.times)
        return max(self, other)


@dataclass(frozen=True)
class Beginnings:
    """The steps at which episodes begin and end."""

    episodes: int
    negated_first: _Extreme
    last: _Extreme
    latest: Example

    @staticmethod
    def of(log: Log) -> "Beginnings | None":
        if (first := log.arranged.first_steps) is None:
            return None
        latest = int(first.max())
        row, position = _earliest(log, log.starts[:-1][first == latest])
        place = log.rows.locator(log.layout.roles["step"][0])(row)
        words = f"{place}: {log.describe_row(row)} begins at step {latest}"
        last = _Extreme.of(first + np.diff(log.starts) - 1)
        example = Example((-latest, position), words)
        return Beginnings(log.episodes, _Extreme.of(-first), last, example)

    def __add__(self, other: "Beginnings") -> "Beginnings":
        return Beginnings(
            self.episodes + other.episodes,
            self.negated_first.merged(other.negated_first),
            self.last.merged(other.last),
            min(self.latest, other.latest),
        )

    def check(self, column: str) -> None:
        first, on_time = -self.negated_first.value, self.negated_first.times
        begin_together = on_time >= max(2, _COMMON_START * self.episodes)
        end_together = first in (0, 1) and self.last.times >= max(2, self.episodes / 2)
        if on_time < self.episodes and (begin_together or end_together):
            raise InputError(
                f"{self.latest.words}, while others begin at {first}. In all, "
                f"{self.episodes - on_time:,} of {self.episodes:,} episodes lack their first "
                "steps, as when a log is cut at a date. Add those rows, or leave these episodes "
                "out. If episodes do begin at different times, name the column as a clock and not "
                f"as the step: {naming('time', column)}."
            )


@dataclass(frozen=True)
class Ties:
    """Rows of an episode that share a time, and whether they are copies."""

    copies: Copies
    first: Example | None

    @staticmethod
    def of(log: Log) -> "Ties | None":
        ties = log.arranged.ties
        if ties is None or not len(ties) or "step" in log.layout.declined:
            return None
        episode, step = log.places()
        is_tie = np.zeros(log.steps, np.bool_)
        is_tie[ties] = True
        has_tie = np.zeros(log.episodes, np.bool_)
        has_tie[episode[ties]] = True
        later = np.flatnonzero(has_tie[episode] & (step > 0))
        columns = log.layout.columns_of(*log.layout.roles.keys() - {"time", "episode", "cluster"})
        equal = equal_rows(log.rows, columns, later - 1, later)
        first = None
        if len(copied := later[equal & is_tie[later]]):
            row, position = _earliest(log, copied)
            words = f"{log.rows.place(row)} repeats {log.rows.place(row - 1)}"
            first = Example((position,), f"{words}, in {log.describe_row(row)}")
        return Ties(Copies.of(equal[is_tie[later]], equal[~is_tie[later]]), first)

    def __add__(self, other: "Ties") -> "Ties":
        first = min(filter(None, (self.first, other.first)), default=None)
        return Ties(self.copies + other.copies, first)

    def check(self) -> None:
        if self.first is not None and (self.copies.beyond_chance or self.copies.few_and_all):
            raise self.copies.refusal(f"{self.first.words}, with the same time")


@dataclass(frozen=True)
class FirstPositions:
    """For each number that some part of a log gives to its first slots, a row that shows it."""

    examples: dict[int, Example]

    @staticmethod
    def of(log: Log) -> "FirstPositions | None":
        if (first := log.lists.first_position) is None:
            return None
        row = int(log.lists.shown[0])
        place = log.rows.locator(log.layout.roles["position"][0])(row)
        words = f"{place}: {log.describe_row(row)} begins at position {first}"
        return FirstPositions({first: Example((_earliest(log, np.array([row]))[1],), words)})

    def __add__(self, other: "FirstPositions") -> "FirstPositions":
        both = sorted([*self.examples.items(), *other.examples.items()], reverse=True)
        return FirstPositions(dict(both))

    def check(self) -> None:
        if len(self.examples) > 1:
            from offpolicy.log.slots import late_start

            raise late_start(self.examples[1].words, 0)


Counts = TypeVar("Counts", Beginnings, Repeats, Ties, FirstPositions)


def _added(first: Counts | None, second: Counts | None) -> Counts | None:
    if first is None or second is None:
        return second if first is None else first
    return first + second


@dataclass(frozen=True)
class Tally:
    beginnings: Beginnings | None = None
    ties: Ties | None = None
    repeats: dict[str, Repeats] = field(default_factory=dict)
    files_to_add_up: frozenset[int] = frozenset()
    """Those whose last row may be a total."""
    first_positions: FirstPositions | None = None

    @staticmethod
    def of(log: Log, *, whole: bool = False) -> "Tally":
        """`whole` says that no other part will be added."""
        layout, first_steps = log.layout, log.arranged.first_steps
        begin_alike = whole and first_steps is not None and not log.arranged.notes
        rewards = log.lists.rewards if layout.has_lists else log.rewards
        repeats = {
            name: log.lists.repeats(name) if layout.has_lists else Repeats.of(values, log.starts)
            for name, values in rewards.items()
            if name not in layout.outcomes and "outcome" not in layout.declined
        }
        first_positions = FirstPositions.of(log) if layout.has_lists else None
        beginnings = None if begin_alike else Beginnings.of(log)
        return Tally(beginnings, Ties.of(log), repeats, files_to_add_up(log.rows), first_positions)

    def __add__(self, other: "Tally") -> "Tally":
        repeats = {
            name: self.repeats.get(name, Repeats()) + other.repeats.get(name, Repeats())
            for name in {**self.repeats, **other.repeats}
        }
        return Tally(
            _added(self.beginnings, other.beginnings),
            _added(self.ties, other.ties),
            repeats,
            self.files_to_add_up | other.files_to_add_up,
            _added(self.first_positions, other.first_positions),
        )

    def check(self, layout: Layout) -> None:
        if self.beginnings is not None:
            self.beginnings.check(layout.roles["step"][0])
        if self.ties is not None:
            self.ties.check()
        if self.first_positions is not None:
            self.first_positions.check()
        for name, repeats in self.repeats.items():
            repeats.check(layout, name)
