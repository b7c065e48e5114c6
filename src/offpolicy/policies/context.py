"""Questions about a whole log, whose answers must not depend on how an engine cuts it up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import polars as pl

from offpolicy.log.continuous import has_continuous_actions
from offpolicy.log.layout import Layout
from offpolicy.log.log import Log
from offpolicy.log.rows import Rows

Result = TypeVar("Result")


class Context(Protocol):
    """The log that a policy is meant for. One that is yet to be collected offers no more."""

    @property
    def layout(self) -> Layout: ...

    @property
    def continuous_actions(self) -> bool: ...

    def actions(self) -> pl.Series: ...


class Recorded(ABC):
    """A log that can be read, as every engine offers it."""

    if TYPE_CHECKING:  # Some engines have it as a field, which a property here would block.

        @property
        def layout(self) -> Layout: ...

    @cached_property
    def continuous_actions(self) -> bool:
        """Whether the actions are amounts on a scale. Plain probabilities spare it any reading."""
        return has_continuous_actions(self.layout, self.scan)

    @property
    @abstractmethod
    def most_episodes(self) -> int:
        """No fewer than the log's episodes, known before it is read."""

    @abstractmethod
    def whole_log(self) -> Log | None:
        """The log, if it is in memory."""

    @abstractmethod
    def scan(self, columns: Sequence[str], work: Callable[[Rows], Result]) -> Iterator[Result]:
        """`work` on batches of rows that have these columns, each read only when it is used."""

    @abstractmethod
    def reduce(
        self, task: Callable[[Log], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """One pass: `task` on parts of whole episodes."""


def whole_log(context: Context) -> Log | None:
    return context.whole_log() if isinstance(context, Recorded) else None


def survey(
    log: Recorded,
    task: Callable[[Log], Result],
    merge: Callable[[Result, Result], Result],
    is_settled: Callable[[Result], bool],
) -> Result:
    """A pass over whole episodes, which stops once no further part could change the answer."""

    def merge_or_stop(first: Result, second: Result) -> Result:
        if is_settled(both := merge(first, second)):
            raise _Settled(both)
        return both

    try:
        return log.reduce(task, merge_or_stop)
    except _Settled as stop:
        result: Result = stop.result
        return result


class _Settled(Exception):
    def __init__(self, result: Any) -> None:
        self.result = result
