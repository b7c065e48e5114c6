"""How one column's cells become numbers: decided on one log, and kept for any other part."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.formats.list_columns import ITEM
from offpolicy.log import cells
from offpolicy.log.cells import Locate
from offpolicy.log.labels import canonical, encode, positions
from offpolicy.log.layout import Layout
from offpolicy.log.vectors import as_lists
from offpolicy.models.clocks import column_of
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.errors import InputError

# Each gets a column of its own, which costs time in every fit. The rest share a column of ranks.
_MOST_CATEGORIES = 32
_GAPS = ["", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "?", "-"]
# So many cells are kept to show later parts how dates and numbers are written. Each is parsed
# again with every part.
_EXAMPLES = 200
_UNLIKE = "unlike this feature in the rows that were fitted to. Correct it, or leave it empty."


@dataclass(frozen=True)
class Numbers:
    examples: pl.Series
    """Cells such as 1,234.5, which settle what the mark in 1,200 means."""

    def read(self, column: pl.Series, locate: Locate) -> Iterator[Array]:
        parsed, is_text = _parsed(column, self.examples)
        if is_text.any():
            cells.refuse(is_text, column, locate, f"is not a number, {_UNLIKE}")
        yield parsed.to_numpy()


@dataclass(frozen=True)
class Lists:
    """A column for each item. Shorter lists have gaps, and longer ones lose their ends."""

    width: int

    def read(self, column: pl.Series, locate: Locate) -> Iterator[Array]:
        lists = column.str.extract_all(ITEM) if column.dtype == pl.String else _flat(column)
        for place in range(self.width):
            parsed, is_text = _parsed(lists.list.get(place, null_on_oob=True))
            if is_text.any():
                shown = column if column.dtype == pl.String else lists.list.get(place)
                cells.refuse(is_text, shown, locate, f"is not a list of numbers, {_UNLIKE}")
            yield parsed.to_numpy()


@dataclass(frozen=True)
class Dates:
    """Dates or times in text."""

    examples: pl.Series
    times: Array
    """Of the examples. They tell day first from month first in a part that does not show it."""

    def read(self, column: pl.Series, locate: Locate) -> Iterator[Array]:
        text = cells.as_text(column)
        filled, known = np.flatnonzero(~_is_gap(text)), len(self.examples)

        def place(row: int) -> str:
            return locate(int(filled[max(row - known, 0)]))

        readings = cells.clock_readings(pl.concat([self.examples, text[filled]]), place)
        alike = [each for each in readings if np.array_equal(each[:known], self.times)]
        if not alike:
            raise InputError(
                f"{place(0)}: the dates from here on have the day and the month the other way "
                "round than those that were fitted to. Write them like 2024-01-31."
            )
        times = np.full(len(text), np.nan)
        times[filled] = alike[0][known:]
        yield times


@dataclass(frozen=True)
class Categories:
    """An indicator for each of the most common, and a rank if there are more.

    One that was never seen has no indicator, and ranks last.
    """

    labels: pl.Series
    """The most common first."""

    @staticmethod
    def of(column: pl.Series) -> "Categories":
        counted = _labels(column).alias("label").value_counts()
        return Categories(counted.sort("count", "label", descending=[True, False])["label"])

    def read(self, column: pl.Series, locate: Locate) -> Iterator[Array]:
        codes, distinct = encode(_labels(column))
        found = positions(distinct, self.labels)
        rank = np.where(found < 0, len(self.labels), found)[codes]
        for each in range(min(len(self.labels), _MOST_CATEGORIES)):
            yield rank == each
        if len(self.labels) > _MOST_CATEGORIES:
            yield rank


Kind = Numbers | Lists | Dates | Categories

_NO_EXAMPLES = pl.Series(dtype=pl.String)


def kind_of(column: pl.Series, layout: Layout) -> Kind:
    if _is_numeric(column) or _is_plain_numbers(column):
        return Numbers(_NO_EXAMPLES)
    if isinstance(as_lists(column).dtype, pl.List):
        lists = _flat(column)
        if not _parsed(lists.explode(empty_as_null=False))[1].any():
            return Lists(max(int(lists.list.len().fill_null(0).to_numpy().max()), 1))
    elif column.dtype == pl.String and (kind := _kind_of_text(column, layout)) is not None:
        return kind
    return Categories.of(column)


def as_numbers(column: pl.Series, layout: Layout) -> list[Floats]:
    """A column that stands alone, with no other part to agree with."""
    return [*map(with_gaps_as_nan, kind_of(column, layout).read(column, str))]


def with_gaps_as_nan(values: Array) -> Floats:
    """As floats, where infinity is a gap too."""
    numbers = np.asarray(values, np.float64)
    infinite = np.isinf(numbers)
    return np.where(infinite, np.nan, numbers) if infinite.any() else numbers


def _kind_of_text(text: pl.Series, layout: Layout) -> Numbers | Dates | None:
    distinct = text.unique().sort()
    distinct = distinct.filter(~_is_gap(distinct))
    if distinct.is_empty():
        return None
    spread = slice(None, None, len(distinct) // _EXAMPLES + 1)
    if not _parsed(distinct)[1].any():
        return Numbers(distinct[spread])
    if column_of(distinct, layout).is_date:
        with suppress(InputError):
            return Dates(distinct[spread], cells.clock_readings(distinct, str)[0][spread])
    return None


def _is_numeric(column: pl.Series) -> bool:
    dtype = column.dtype
    return dtype.is_numeric() or dtype.is_temporal() or dtype in (pl.Boolean, pl.Null)


def _is_plain_numbers(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return False
    return column.cast(pl.Float64, strict=False).null_count() == column.null_count() < len(column)


def _parsed(column: pl.Series, examples: pl.Series = _NO_EXAMPLES) -> tuple[pl.Series, Array]:
    """The cells as numbers, and which of them are neither a number nor a gap."""
    no_text = np.zeros(len(column), np.bool_)
    if _is_numeric(column):
        numbers = column.to_physical() if column.dtype.is_temporal() else column
        return numbers.cast(pl.Float64), no_text
    if column.dtype.is_nested():
        return column, ~no_text
    text = cells.as_text(column)
    if (plain := text.cast(pl.Float64, strict=False)).null_count() == text.null_count():
        return plain, no_text
    text = text.set(_is_gap(text), None)
    parsed = cells.parse_numbers(pl.concat([examples, text]))[len(examples) :]
    return parsed, (parsed.is_null() & text.is_not_null()).to_numpy()


def _is_gap(text: pl.Series) -> pl.Series:
    return text.fill_null("").str.strip_chars().str.to_lowercase().is_in(_GAPS)


def _flat(column: pl.Series) -> pl.Series:
    """Lists of lists as one list in each row."""
    lists = as_lists(column)
    while isinstance(lists.dtype, pl.List) and isinstance(lists.dtype.inner, pl.List | pl.Array):
        lists = lists.list.eval(pl.element().explode(empty_as_null=False))
    return lists


def _labels(column: pl.Series) -> pl.Series:
    return cells.as_text(canonical(column)).fill_null("")
