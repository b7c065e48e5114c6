"""A row's time and step as bins that are the same in every part of a log."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from offpolicy.log.cells import Locate, clock_readings, finite_numbers, parse_numbers
from offpolicy.log.layout import Layout, naming
from offpolicy.log.log import Log
from offpolicy.log.rows import Rows
from offpolicy.log.unused.sample import Column
from offpolicy.support.arrays import Floats, Ints
from offpolicy.support.errors import InputError

TIME, STEP = "time", "step"
# A sudden change is placed to within one bin. More bins cost time in every test.
MOST_BINS = 512
# The bins' edges are chosen among this many distinct times.
_SAMPLED_TIMES = 8192
# Up to this many words, such as "morning" and "evening", may stand for times.
_MOST_WORDS = 64
# Steps up to the first number are told apart; later ones only if they differ by the second share.
_EXACT_STEPS, _STEP_GROWTH = 1024, 1 / 64


def time_column(layout: Layout) -> str | None:
    """Where each row is an episode, a step column is a clock like any other."""
    roles = (TIME,) if layout.has_episodes else (TIME, STEP)
    return next(iter(layout.columns_of(*roles)), None)


def column_of(cells: pl.Series, layout: Layout) -> Column:
    return Column(cells.name, Rows(cells.to_frame(), layout))


@dataclass(frozen=True)
class Times:
    """Some of a log's distinct times. Which ones depends on neither their order nor the parts."""

    cells: pl.Series

    @staticmethod
    def of(log: Log) -> "Times":
        name = time_column(log.layout)
        if name is None or (column := log.rows.column(name)).dtype.is_nested():
            return Times(pl.Series(TIME, [], pl.String))
        return Times(_least_hashed(uncoded(column)))

    def __add__(self, other: "Times") -> "Times":
        return Times(_least_hashed(pl.concat([self.cells, other.cells])))

    def bins(self, layout: Layout, most: int = MOST_BINS) -> "TimeBins | None":
        """None if there are no times to tell apart."""
        if len(self.cells) < 2:
            return None
        column = column_of(self.cells, layout)
        are_words = not column.clocks and len(self.cells) <= _MOST_WORDS
        order = _in_order(column, are_words=are_words or not column.clocks)
        filled = np.argsort(order, kind="stable")[: np.count_nonzero(~np.isnan(order))]
        if not len(filled):
            return None
        count = min(most, len(filled))
        return TimeBins(
            self.cells.gather(filled[np.arange(count) * len(filled) // count]), are_words
        )


@dataclass(frozen=True)
class TimeBins:
    edges: pl.Series
    """The cells at which bins begin, as the log writes them."""
    are_words: bool

    def __len__(self) -> int:
        return len(self.edges) + 1

    def of(self, log: Log) -> Ints:
        """Each row's bin. The last is for rows without a time."""
        name, count = self.edges.name, len(self.edges)
        # Read together with the edges, a part's dates are day first if the whole log's are.
        column = column_of(pl.concat([self.edges, uncoded(log.rows.column(name))]), log.layout)
        if not self.are_words and not column.clocks:
            log.rows.take(np.flatnonzero(column.codes[count:] >= 0)).read(name, _check_times)
        order = _in_order(column, are_words=self.are_words or not column.clocks)
        found = np.searchsorted(np.sort(order[:count])[1:], order[count:], side="right")
        return np.where(np.isnan(order[count:]), count, found)


def _check_times(cells: pl.Series, locate: Locate) -> None:
    """Refuses the first cell that is unlike the others."""
    try:
        if parse_numbers(cells).null_count() < len(cells) / 2:
            finite_numbers(cells, locate)
        elif len(cells):
            clock_readings(cells, locate)
    except InputError as error:
        raise InputError(
            f"{error} The behavior is estimated over time; if this column is not the time of the "
            f"decision, pass {naming(TIME, '')}."
        ) from error


def uncoded(cells: pl.Series) -> pl.Series:
    """With categories as text, since their codes differ between parts."""
    return cells.cast(pl.String) if isinstance(cells.dtype, pl.Categorical | pl.Enum) else cells


def _least_hashed(cells: pl.Series) -> pl.Series:
    distinct = cells.drop_nulls().unique()
    hashes = distinct.hash(0).to_numpy()
    kept = np.arange(len(hashes))
    if len(hashes) > _SAMPLED_TIMES:
        kept = np.argpartition(hashes, _SAMPLED_TIMES)[:_SAMPLED_TIMES]
    return distinct.gather(kept[np.argsort(hashes[kept])])


def _in_order(column: Column, *, are_words: bool) -> Floats:
    """Numbers in the order of the cells, with NaN in the gaps."""
    return np.where(column.codes < 0, np.nan, column.codes) if are_words else column.clocks[0]


def step_phases(log: Log) -> Ints:
    """Each row's step, as the log numbers it. Late steps that are near one another share one."""
    if not log.layout.has_episodes:
        return np.zeros(log.steps, np.int64)
    before = log.starts[:-1]
    if (first_steps := log.arranged.first_steps) is not None:
        before = before - np.maximum(first_steps, 0).astype(np.int64)
    steps: Ints = np.arange(log.steps) - np.repeat(before, np.diff(log.starts))
    if steps.max() > _EXACT_STEPS:
        late = steps > _EXACT_STEPS
        steps[late] = _EXACT_STEPS + np.log(steps[late] / _EXACT_STEPS) // _STEP_GROWTH
    return steps


@dataclass(frozen=True)
class StepBins:
    edges: Ints
    """The phases at which the bins after the first begin."""

    @staticmethod
    def fit(rows_by_phase: Floats, most: int = MOST_BINS) -> "StepBins":
        """A bin for each phase; or if those are too many, bins with about as many rows each."""
        phases = np.flatnonzero(rows_by_phase)
        if len(phases) <= most:
            return StepBins(phases[1:])
        rows = rows_by_phase[phases]
        bins = (most * (rows.cumsum() - rows) / rows.sum()).astype(np.int64)
        return StepBins(phases[1:][np.diff(bins) > 0])

    def __len__(self) -> int:
        return len(self.edges) + 1

    def of_phases(self, phases: Ints) -> Ints:
        return np.searchsorted(self.edges, phases, side="right")

    def of(self, log: Log) -> Ints:
        return self.of_phases(step_phases(log))


@dataclass(frozen=True)
class Clocks:
    """The clocks that tell some rows of one log apart, to bin it or any other part alike."""

    binnings: Mapping[str, StepBins | TimeBins] = field(default_factory=dict)
    highest: Mapping[str, int] = field(default_factory=dict)
    """The last bin that the log occupies."""

    @staticmethod
    def of(log: Log) -> "Clocks":
        rows_by_phase = np.bincount(step_phases(log)).astype(np.float64)
        binnings: dict[str, StepBins | TimeBins] = {STEP: StepBins.fit(rows_by_phase)}
        if (times := Times.of(log).bins(log.layout)) is not None:
            binnings[TIME] = times
        highest = {name: int(binning.of(log).max()) for name, binning in binnings.items()}
        return Clocks(binnings, highest).only(name for name in binnings if highest[name])

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.binnings)

    def only(self, names: Iterable[str]) -> "Clocks":
        return Clocks({name: self.binnings[name] for name in names}, self.highest)

    def bins(self, log: Log) -> dict[str, Ints]:
        return {name: binning.of(log) for name, binning in self.binnings.items()}

    def shares(self, log: Log) -> dict[str, Floats]:
        """The bins as features, from 0 to about 1."""
        return {name: bins / self.highest[name] for name, bins in self.bins(log).items()}
