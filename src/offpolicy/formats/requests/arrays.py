"""Dicts whose arrays are shaped [request, item], and lists of dicts that are each a request."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from offpolicy.formats import memory
from offpolicy.formats.header import Columns, check_names
from offpolicy.formats.limits import check_elements
from offpolicy.formats.requests import names
from offpolicy.formats.requests.rows import holds_requests
from offpolicy.formats.table import Table
from offpolicy.support.errors import InputError
from offpolicy.support.roles import OBSERVATION_NAMES, plain_name
from offpolicy.support.tensors import to_numpy

_OF_ITEMS = ("reward", "position", "shown", "action", "offered", *names.KINDS)
_OF_REQUESTS = (*OBSERVATION_NAMES, "context")


def is_request(first: Mapping[Any, Any], columns: Columns) -> bool:
    """Whether a list's first dict is a request, and not a batch with a request for each row."""
    cells = {str(key): value for key, value in first.items()}
    if any(getattr(value, "ndim", 0) > 1 for value in cells.values()):
        return False
    if (request := names.column_for("request", cells, columns)) is not None:
        return memory.is_single(cells[request])
    return any(names.column_for(role, cells, columns) for role in ("shown", *names.KINDS))


def as_requests(arrays: Mapping[Any, Any], name: str, columns: Columns) -> Table | None:
    """A row for each request, with lists in its cells; None unless the arrays are such."""
    given = {str(key): value for key, value in arrays.items()}
    playing = filter(None, (names.column_for(role, given, columns) for role in _OF_ITEMS))
    grids = [given[key] for key in playing if _is_grid(given[key])]
    grids += filter(names.holds_objects, given.values())
    if not grids or any(map(memory.is_single, given.values())):
        return None
    widths = {len(grid[0]) for grid in grids if len(grid) and hasattr(grid[0], "__len__")}
    found = [column for key, value in given.items() for column in _columns(key, value, widths)]
    if len({len(column) for column in found}) > 1:
        lengths = ", ".join(f"{key} {len(value)}" for key, value in given.items())
        raise InputError(f"The arrays of {name} must each have a line for each request: {lengths}.")
    check_names(name, [column.name for column in found])
    table = Table(name, pl.DataFrame(found).lazy(), unit="row")
    return table if holds_requests(table, columns) else None


def _is_grid(values: Any) -> bool:
    if isinstance(values, pl.Series):
        return isinstance(values.dtype, pl.List | pl.Array)
    if memory.is_single(values) or isinstance(values, Mapping) or not len(values):
        return False
    if getattr(values, "ndim", 1) > 1:
        return True
    first = next(iter(values))
    return isinstance(first, list) or getattr(first, "ndim", 0) > 0


def _columns(key: str, values: Any, widths: set[int]) -> list[pl.Series]:
    """A vector, be it each request's or each item's, gets a column for each of its numbers."""
    if getattr(values, "ndim", 1) < 2:
        if isinstance(values, pl.Series) or _is_grid(values):
            return [memory.series(key, values if isinstance(values, pl.Series) else list(values))]
        return memory.from_arrays({key: values}, key).get_columns()
    array = to_numpy(values)
    if array.shape[1] not in widths or plain_name(key) in _OF_REQUESTS or not array.size:
        check_elements(repr(key), array.shape[1:])
        flat = np.zeros(len(array))
        return memory.from_arrays({key: array, f"{key} ": flat}, key).get_columns()[:-1]
    if array.ndim == 2:
        return [_lists(key, array)]
    check_elements(repr(key), array.shape[2:])
    parts = array.reshape(*array.shape[:2], -1)
    return [_lists(f"{key}_{i}", parts[..., i]) for i in range(parts.shape[2])]


def _lists(key: str, grid: Any) -> pl.Series:
    return memory.series(key, grid).reshape(grid.shape).arr.to_list()
