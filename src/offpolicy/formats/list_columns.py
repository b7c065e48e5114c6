"""A column of observations that are lists, as a column for each of their numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from offpolicy.formats.failures import collect
from offpolicy.formats.header import Columns, known_names
from offpolicy.formats.limits import MAX_ELEMENTS
from offpolicy.formats.table import Table
from offpolicy.support.roles import OBSERVATION_NAMES, plain_name

# An item of a list, as Python or NumPy prints it.
ITEM = r"[^\s,()\[\]]+"
# The lists' length is settled by so many rows, which spares a log that never uses them a pass.
_FIRST_ROWS = 1000


def with_observation_columns(table: Table, columns: Columns) -> Table:
    """`obs_0`, `obs_1`, ... beside `obs`. They are empty where a list is of another length."""
    for name, dtype in table.schema.items():
        if plain_name(name) not in OBSERVATION_NAMES or plain_name(name) in known_names(columns):
            continue
        if (lists := _as_lists(name, dtype)) is None or f"{name}_0" in table.schema:
            continue
        start = table.frame if table.scan_start is None else table.scan_start(_FIRST_ROWS)
        lengths = collect(table, start.head(_FIRST_ROWS).select(lists.list.len())).to_series()
        widths = lengths.drop_nulls().unique()
        if len(widths) == 1 and 0 < widths[0] <= MAX_ELEMENTS:
            whole = pl.when(lists.list.len() == widths[0]).then(lists)
            items = [whole.list.get(i).alias(f"{name}_{i}") for i in range(widths[0])]
            scan_start = table.scan_start and partial(_start_with, table.scan_start, items)
            table = replace(table, frame=table.frame.with_columns(items), scan_start=scan_start)
    return table


def _as_lists(name: str, dtype: pl.DataType) -> pl.Expr | None:
    column = pl.col(name)
    if dtype == pl.String:
        return pl.when(column.str.contains(r"^\s*\[")).then(column.str.extract_all(ITEM))
    if not isinstance(dtype, pl.List | pl.Array) or dtype.inner.is_nested():
        return None
    return column.arr.to_list() if isinstance(dtype, pl.Array) else column


def _start_with(
    scan_start: Callable[[int], pl.LazyFrame], items: list[pl.Expr], lines: int
) -> pl.LazyFrame:
    return scan_start(lines).with_columns(items)
