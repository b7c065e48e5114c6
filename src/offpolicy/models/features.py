"""Feature columns as a matrix of numbers."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from offpolicy.log import cells
from offpolicy.log.feature_names import feature_names
from offpolicy.log.labels import canonical
from offpolicy.log.layout import Layout
from offpolicy.log.log import Log
from offpolicy.models.clocks import column_of
from offpolicy.support.arrays import Array

# Each gets a column of its own, which costs time in every fit. The rest share a column of ranks.
_MOST_CATEGORIES = 32
_GAPS = ["", "na", "n/a", "nan", "null", "none", "?", "-"]


def feature_columns(log: Log, names: Sequence[str]) -> list[str]:
    return list(feature_names(log.layout, names))


def feature_matrix(log: Log, names: Sequence[str]) -> Array:
    """[row, feature], with NaN in gaps. A state that is not among the features joins them."""
    columns = map(log.rows.column, _with_state(log, names))
    parts = [part for column in columns for part in as_numbers(column, log.layout)]
    matrix = np.stack(parts, dtype=np.float64).T
    return np.where(np.isfinite(matrix), matrix, np.nan)


def feature_frame(log: Log, names: Sequence[str]) -> pl.DataFrame:
    """The same columns under their own names, with categories as text."""
    return pl.DataFrame([cells.natural(log.rows.column(name)) for name in _with_state(log, names)])


def _with_state(log: Log, names: Sequence[str]) -> list[str]:
    columns = feature_columns(log, names)
    return columns + [name for name in log.layout.roles.get("state", ()) if name not in columns]


def without_gaps(matrix: Array) -> Array:
    """For learners that take no NaN: a column's mean in its gaps, and a column that marks them."""
    gaps = np.isnan(matrix)
    if not gaps.any():
        return matrix
    means = np.nansum(matrix, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    return np.column_stack([np.where(gaps, means, matrix), gaps[:, gaps.any(axis=0)]])


def as_numbers(column: pl.Series, layout: Layout) -> list[Array]:
    """Numbers and dates as they are; categories as indicators of the most common, and a rank."""
    if isinstance(column.dtype, pl.List | pl.Array):
        items = column.cast(pl.List(pl.Float64), strict=False).list
        return [
            items.get(i, null_on_oob=True).to_numpy()
            for i in range(int(items.len().to_numpy().max()))
        ]
    if column.dtype.is_temporal():
        column = column.to_physical()
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return [column.cast(pl.Float64).to_numpy()]
    if column.dtype == pl.String and (text := column_of(column, layout)).is_date and text.clocks:
        return [text.clocks[0]]
    labels = cells.as_text(canonical(column))
    parsed = cells.parse_numbers(labels)
    is_gap = labels.fill_null("").str.to_lowercase().is_in(_GAPS)
    if column.dtype == pl.String and (parsed.is_not_null() | is_gap).all():
        return [parsed.to_numpy()]
    labels = labels.fill_null("").alias("label")
    common = labels.value_counts().sort("count", "label", descending=[True, False])["label"]
    rank = labels.replace_strict(common, np.arange(len(common))).to_numpy()
    indicators = [rank == each for each in range(min(len(common), _MOST_CATEGORIES))]
    return [*indicators, rank] if len(common) > _MOST_CATEGORIES else indicators
