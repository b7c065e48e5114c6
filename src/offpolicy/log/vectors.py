"""Columns whose cells are numbers or lists of numbers, as continuous actions are."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from offpolicy.formats.list_columns import ITEM
from offpolicy.log import cells
from offpolicy.log.rows import Rows
from offpolicy.support.arrays import Array, Floats

_OPENS_A_LIST = r"^\s*[(\[].*[,\s].*[)\]]\s*$|^\s*\["


def as_lists(column: pl.Series) -> pl.Series:
    """Arrays, and text as Python and NumPy print a list, as lists. Other columns pass."""
    if isinstance(column.dtype, pl.Array):
        return column.arr.to_list()
    if column.dtype == pl.String and column.str.contains(_OPENS_A_LIST).any():
        return column.str.extract_all(ITEM)
    return column


def finite_array(column: pl.Series, locate: cells.Locate) -> Array:
    """[row], with a further axis for each level of lists. All lists of a level are as long."""
    column = as_lists(column)
    if not isinstance(column.dtype, pl.List):
        return cells.finite_numbers(column, locate)
    lengths = column.list.len().fill_null(0).to_numpy()
    width = int(lengths[0])
    if (bad := (lengths != width) | (lengths == 0)).any():
        shown = pl.Series([None if cell is None else str(cell) for cell in column.to_list()])
        advice = f"is not a list of {width or 'some'} numbers, as every row's must be."
        cells.refuse(bad, shown, locate, advice)
    items = finite_array(column.explode(empty_as_null=False), lambda item: locate(item // width))
    return items.reshape(len(column), width, *items.shape[1:])


def vectors(rows: Rows, names: Sequence[str]) -> Floats:
    """[row, part]: these columns side by side, with a part for each item of a list."""
    parts = [rows.read(name, finite_array).reshape(len(rows), -1) for name in names]
    return np.concatenate(parts, axis=1, dtype=np.float64)
