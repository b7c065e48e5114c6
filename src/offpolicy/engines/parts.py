"""A log as parts, each of whole episodes, over which one task runs and whose results merge."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import polars as pl

from offpolicy.log.layout import Layout
from offpolicy.log.log import Log
from offpolicy.log.rows import Rows
from offpolicy.policies.context import Recorded

Result = TypeVar("Result")


class Parts(Protocol):
    @property
    def layout(self) -> Layout: ...

    @property
    def most_episodes(self) -> int:
        """No fewer than the log's episodes, known before it is read."""
        ...

    @property
    def continuous_actions(self) -> bool:
        """Whether the actions are amounts on a scale, and not labels."""
        ...

    def actions(self) -> pl.Series:
        """The distinct actions of the whole log, as canonical labels."""
        ...

    def whole_log(self) -> Log | None:
        """None unless it is in memory."""
        ...

    def with_state(self, names: Sequence[str]) -> "Parts":
        """The same parts, with these columns as their state."""
        ...

    def reduce(
        self, task: Callable[[Log], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """One pass: `task` on every part, merged in an order that depends on the log alone."""
        ...


@dataclass(frozen=True)
class InMemory(Recorded):
    """The whole log as its only part."""

    log: Log

    @property
    def layout(self) -> Layout:
        return self.log.layout

    @property
    def most_episodes(self) -> int:
        return self.log.episodes

    def actions(self) -> pl.Series:
        return self.log.actions.seen

    def whole_log(self) -> Log:
        return self.log

    def with_state(self, names: Sequence[str]) -> "InMemory":
        return InMemory(self.log.under(self.layout.with_state(names)))

    def scan(self, columns: Sequence[str], work: Callable[[Rows], Result]) -> Iterator[Result]:
        yield work(self.log.rows)

    def reduce(
        self, task: Callable[[Log], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return task(self.log)
