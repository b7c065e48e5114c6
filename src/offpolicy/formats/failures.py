"""Errors of Polars and the operating system, as messages about the user's file."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import polars as pl

from offpolicy.formats.table import Table
from offpolicy.support.errors import InputError


def collect(table: Table, frame: pl.LazyFrame) -> pl.DataFrame:
    """Run a query on a table's frame."""
    with reading(table):
        return frame.collect()


def reading(table: Table) -> AbstractContextManager[None]:
    """Within this, a failure to read the table is an InputError that says where and why."""
    return explained(table.name, table.find_fault)


@contextmanager
def explained(name: str, find_fault: Callable[[], str | None] | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:  # Polars appends its query to one that a check within it raised.
        error.args = (str(error).partition("\n\nThis error occurred")[0],)
        raise
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or _gist(error)}.") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        with explained(name):
            fault = find_fault() if find_fault else None
        raise InputError(
            f"{name}, {fault}"
            if fault
            else f"Cannot read {name}: {_gist(error)}. It may be damaged, unfinished, or in "
            "another format than it seems."
        ) from error


def _gist(error: BaseException) -> str:
    """Polars' first line; the rest advises options that our users cannot pass."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".")
