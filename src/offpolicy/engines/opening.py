"""The choice of engine for a log."""

from collections.abc import Iterator
from contextlib import contextmanager

from offpolicy.engines.parts import InMemory, Parts
from offpolicy.log.layout import ReadOptions
from offpolicy.log.reading import load
from offpolicy.support.errors import InputError


@contextmanager
def open_parts(
    source: object, options: ReadOptions, *, needs_whole: str | None = None
) -> Iterator[Parts]:
    """`needs_whole` names an option in use that works only on a log in memory."""
    if options.engine not in (None, "auto", "memory"):
        raise InputError(f"engine is {options.engine!r}; use 'auto' or 'memory'.")
    yield InMemory(load(source, options))
