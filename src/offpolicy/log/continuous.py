"""Whether a log's actions are amounts on a scale, or labels that happen to be numbers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.log import cells
from offpolicy.log.layout import Layout
from offpolicy.log.rows import Rows
from offpolicy.log.vectors import as_lists
from offpolicy.support.arrays import Floats, sum_by

# So many different fractions are a scale, even if rounding makes them repeat in a long log. With
# fewer, a price list would be taken for one; with more, doses to two decimals for labels.
_FRACTIONS_OF_A_SCALE = 1000
# Fewer fractions than this that occur once are a short log of doses such as 0.25, 0.5 and 0.75.
_LEAST_UNREPEATED = 10
# A continuous action piles up at its two bounds, where it is clipped, and at a default.
_PILES = 3
# Nearly every log of continuous actions shows it within so many rows.
_FIRST_LOOK = 4096


@dataclass(frozen=True)
class Fractions:
    """The actions' numbers that are not whole, in some rows. Those of separate rows add."""

    values: Floats
    counts: Floats
    is_possible: bool = True
    """False where the columns' types allow for none."""

    @staticmethod
    def of(rows: Rows) -> "Fractions":
        columns = [rows.frame.get_column(name) for name in rows.layout.action_parts]
        names = [each.name for each in columns if _may_hold_fractions(each.dtype)]
        if not names:
            return Fractions(np.empty(0), np.empty(0), is_possible=False)
        if len(rows) > _FIRST_LOOK:
            start = Fractions._counted(rows.take(np.arange(_FIRST_LOOK)), names)
            if start.are_many:
                return start
        return Fractions._counted(rows, names)

    @staticmethod
    def _counted(rows: Rows, names: Sequence[str]) -> "Fractions":
        numbers = np.concatenate([_numbers_in(rows.column(name)) for name in names])
        fractions = numbers[np.isfinite(numbers) & (numbers != np.floor(numbers))]
        values, counts = np.unique(fractions, return_counts=True)
        return Fractions(values, counts.astype(np.float64))

    def __add__(self, other: "Fractions") -> "Fractions":
        values, place = np.unique(np.append(self.values, other.values), return_inverse=True)
        counts = sum_by(place, np.append(self.counts, other.counts))
        return Fractions(values, counts, other.is_possible)

    @property
    def are_many(self) -> bool:
        return len(self.values) >= _FRACTIONS_OF_A_SCALE

    @property
    def mostly_differ(self) -> bool:
        beside_piles = np.sort(self.counts)[:-_PILES]
        unrepeated = np.count_nonzero(beside_piles == 1)
        return bool(unrepeated >= _LEAST_UNREPEATED and 2 * unrepeated > beside_piles.sum())


Scan = Callable[[Sequence[str], Callable[[Rows], Fractions]], Iterable[Fractions]]


def has_continuous_actions(layout: Layout, scan: Scan) -> bool:
    """The same however `scan` cuts up the log. It stops once no further rows could matter.

    Logarithms are as often of densities as of probabilities, so they settle nothing.
    """
    if layout.density:
        return True
    if layout.has_plain_probabilities or not layout.action_parts:
        return False
    may_be_labels = "action" in layout.roles
    total = Fractions(np.empty(0), np.empty(0))
    for found in scan(layout.action_parts, Fractions.of):
        total += found
        if total.are_many or (len(total.values) and not may_be_labels):
            return True
        if not total.is_possible:
            return False
    return total.mostly_differ


def _may_hold_fractions(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.List | pl.Array):
        return _may_hold_fractions(dtype.inner)  # type: ignore[arg-type]
    return dtype.is_float() or dtype.is_decimal() or dtype == pl.String


def _numbers_in(column: pl.Series) -> Floats:
    """With NaN for what is no number."""
    if column.dtype == pl.String and not column.str.contains(r"\d[.,]\d|^\s*-?\.\d").any():
        return np.empty(0)
    while isinstance((column := as_lists(column)).dtype, pl.List):
        column = column.explode(empty_as_null=False)
    return cells.parse_numbers(column).cast(pl.Float64).to_numpy()
