"""Labels of a column in which an empty cell is one more label."""

import polars as pl

from offpolicy.log.cells import Locate, as_text
from offpolicy.log.labels import Labels, canonical


def labels_with_gaps(column: pl.Series, locate: Locate) -> Labels:
    if column.null_count() or column.dtype.is_float() or column.dtype == pl.String:
        column = as_text(canonical(column)).fill_null("(empty)")
    return Labels.of(column, locate)
