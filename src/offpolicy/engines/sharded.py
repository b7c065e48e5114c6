"""A log that is never held whole, as parts of whole episodes. Any scheduler can run them."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import polars as pl

from offpolicy.engines.keys import ENDINGS, bucketed, run_length
from offpolicy.engines.shards import Scheduler, Shards
from offpolicy.engines.spill import packed, unpacked
from offpolicy.engines.survey import count_if_contiguous, surveyed
from offpolicy.log.episodes import Episodes, arrange
from offpolicy.log.labels import stacked
from offpolicy.log.layout import Layout
from offpolicy.log.log import Log
from offpolicy.log.reading import OpenLog
from offpolicy.log.rows import Rows
from offpolicy.log.tally import Tally
from offpolicy.policies.context import Recorded
from offpolicy.support.errors import InputError

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Grouping:
    """Shards, and what it takes to make parts of them."""

    shards: Shards
    seams: str | None = None
    """The role whose first and last id in a shard may go on in its neighbors, or ENDINGS."""
    count: int | None = None
    """How many ids there are, if that is known."""


@dataclass
class Sharded(Recorded):
    scheduler: Scheduler
    layout: Layout
    part_rows: int
    whole_clusters: bool
    opened: OpenLog | None = None
    """What checks the log as a whole; None for one that was checked when it was read."""
    _tallied: bool = False
    _state: tuple[str, ...] = ()
    """Columns that became the state after the parts were found."""

    @property
    def most_episodes(self) -> int:
        return self._by_episode.count or self.scheduler.count_rows()

    def actions(self) -> pl.Series:
        return self._actions

    def whole_log(self) -> None:
        return None

    def with_state(self, names: Sequence[str]) -> "Sharded":
        other = copy.copy(self)  # It keeps the grouping, which may have taken a shuffle.
        other.layout, other._state = self.layout.with_state(names), tuple(names)
        return other

    def scan(self, columns: Sequence[str], work: Callable[[Rows], Result]) -> Iterator[Result]:
        return self.scheduler.scan(self.layout, columns).map(work, "Checking the policy")

    def reduce(
        self, task: Callable[[Log], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        if self._state:
            task = partial(_with_state, task, self._state)
        # The first pass tallies the log as well, which spares it a pass of its own.
        tallies = self.opened is not None and not self._tallied
        results = self._results(self._grouping, partial(_counted, task, tallies), "Reading")
        episodes, tally, result = self._merged(
            results, lambda a, b: (a[0] + b[0], a[1] + b[1], merge(a[2], b[2]))
        )
        if self._by_episode.count not in (None, episodes):
            raise InputError(
                f"{self.layout.name} changed between two readings. If it is still being written, "
                "or is a query whose rows come in no fixed order, save a copy and use that."
            )
        if self.opened is not None and tallies:
            self.opened.check(tally)
            self._tallied = True
        return result

    @cached_property
    def _actions(self) -> pl.Series:
        if columns := self.layout.roles.get("action"):
            seen = self.scheduler.scan(self.layout, columns).map(_row_actions, "Listing actions")
            try:
                return self._merged(seen, _union)
            except InputError:
                pass  # Only whole rows can tell a missing action from a blank row.
        return self.reduce(_log_actions, _union)

    @cached_property
    def _surveyed(self) -> Layout:
        return surveyed(self.scheduler, self.layout)

    @cached_property
    def _by_episode(self) -> _Grouping:
        by_ids = self.layout.has_episodes and not self.layout.split_at_endings
        if by_ids:
            grouping = self._grouped_by("episode")
        else:
            seams = ENDINGS if self.layout.has_episodes else None
            grouping = _Grouping(self.scheduler.scan(self._surveyed), seams)
        if self.opened is not None:
            self.opened.look_again(scattered=by_ids and grouping.count is None)
        return grouping

    @cached_property
    def _grouping(self) -> _Grouping:
        role = self.layout.cluster_role
        if role is None or not self.whole_clusters:
            return self._by_episode
        by_episode = self._by_episode
        if self.layout.has_episodes:
            # An episode in two clusters is a fault to report, which grouping by cluster would hide.
            list(self._results(by_episode, _check_clusters, "Checking clusters"))
        return self._grouped_by(role)

    def _grouped_by(self, role: str) -> _Grouping:
        shards = self.scheduler.scan(self._surveyed)
        if (count := count_if_contiguous(self.scheduler, self.layout, role)) is not None:
            return _Grouping(shards, role, count)
        # Half-size parts, because sorting one makes a copy of it.
        buckets = math.ceil(2 * self.scheduler.count_rows() / self.part_rows)
        return _Grouping(shards.shuffle(partial(bucketed, role, buckets), buckets))

    def _results(
        self, grouping: _Grouping, task: Callable[[Log], Result], doing: str
    ) -> Iterator[Result]:
        if (role := grouping.seams) is None:
            yield from grouping.shards.map(partial(_on_rows, task), doing)
            return
        # The runs at the shards' ends meet again here, and make parts of their own.
        seams: list[pl.DataFrame] = []
        height = 0
        for results, ends in grouping.shards.map(partial(_inside, task, role), doing):
            yield from results
            seams.append(unpacked(ends))
            if (height := height + seams[-1].height) > self.part_rows:
                rows = Rows(pl.concat(seams, rechunk=True), self._surveyed)
                if whole := len(rows) - run_length(role, rows, last=True):
                    yield _on_rows(task, rows.cut(0, whole))
                seams, height = [rows.frame[whole:]], 0
        if any(frame.height for frame in seams):
            yield _on_rows(task, Rows(pl.concat(seams, rechunk=True), self._surveyed))

    def _merged(
        self, results: Iterator[Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        for first in results:
            return functools.reduce(merge, results, first)
        raise self.layout.empty()


def _on_rows(task: Callable[[Log], Result], rows: Rows) -> Result:
    return task(Log(arrange(rows)))


def _with_state(task: Callable[[Log], Result], names: Sequence[str], log: Log) -> Result:
    return task(log.under(log.layout.with_state(names)))


def _counted(task: Callable[[Log], Result], tallies: bool, log: Log) -> tuple[int, Tally, Result]:
    return log.episodes, Tally.of(log) if tallies else Tally(), task(log)


def _inside(task: Callable[[Log], Result], role: str, rows: Rows) -> tuple[list[Result], bytes]:
    """The result of all but the first and last run, if there is more; and those two runs."""
    start = run_length(role, rows)
    stop = max(start, len(rows) - run_length(role, rows, last=True))
    ends = [each.portable() for each in (rows.cut(0, start), rows.cut(stop, len(rows))) if each]
    # Packed, because a slice would keep its whole batch in memory.
    return [_on_rows(task, rows.cut(start, stop))] if start < stop else [], packed(pl.concat(ends))


def _check_clusters(log: Log) -> None:
    _ = log.units


def _row_actions(rows: Rows) -> pl.Series:
    return _log_actions(Log(Episodes(rows, np.array([0, len(rows)]), None)))


def _log_actions(log: Log) -> pl.Series:
    return log.actions.seen


def _union(first: pl.Series, second: pl.Series) -> pl.Series:
    return stacked([first, second]).unique(maintain_order=True)
