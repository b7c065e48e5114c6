"""A column of rewards, or of outcomes, as what each row earns."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.formats.faulty_cells import ERROR_TEXT
from offpolicy.log import cells
from offpolicy.log.episodes import Episodes
from offpolicy.log.ids import NO_VALUE
from offpolicy.log.layout import Layout, naming
from offpolicy.log.rows import Rows
from offpolicy.support.arrays import Array, Flags, Ints, extremes
from offpolicy.support.errors import InputError

# The least evidence of a repeated outcome, in episodes, steps after a first, and such steps with a
# reward. Twenty tosses of a coin repeat once in a million times; logs worked by hand have fewer.
_LEAST_EPISODES, _LEAST_REPEATS, _LEAST_REWARDED_REPEATS = 4, 20, 4
# Rewards that vary within episodes nearly always show it in this many rows.
_FIRST_ROWS = 256


def step_rewards(episodes: Episodes, name: str, weightless: Flags | None) -> Array:
    """An episode of sample weight 0 stands for none, so its rewards may be missing."""
    if weightless is None or not weightless.any():
        return episodes.rows.read(name, cells.finite_numbers)
    return with_gaps(episodes.rows, name, np.repeat(weightless, np.diff(episodes.starts)))[0]


def outcome_rewards(
    episodes: Episodes, name: str, weightless: Flags | None, cut: Flags | None
) -> Array:
    """The outcome on each episode's last row, and 0 before. One that was cut may have none yet."""
    starts, last = episodes.starts, episodes.starts[1:] - 1
    optional = np.ones(starts[-1], np.bool_)
    optional[last] = False
    for excused in (weightless, cut):
        if excused is not None:
            optional[last] |= excused
    values, empty = with_gaps(episodes.rows, name, optional)
    lengths = np.diff(starts)
    differs = (values != np.repeat(values[last], lengths)) & ~empty
    if differs.any():
        # Zeros before the last row are blanks, as long as all of the episode's are zeros.
        earlier = values != 0
        earlier[last] = False
        mixed = np.logical_or.reduceat(earlier, starts[:-1])
        if (conflicts := differs & np.repeat(mixed, lengths)).any():
            row = int(conflicts.argmax())
            raise InputError(
                f"{episodes.rows.locator(name)(row)}: this differs from the last row of "
                f"{episodes.describe_row(row)}. An outcome is on the last row alone, or the same "
                f"on every row. If each row earns its own, pass {naming('reward', name)}."
            )
    rewards = np.zeros(len(values))
    rewards[last] = values[last]
    return rewards


def with_gaps(rows: Rows, name: str, optional: Flags) -> tuple[Array, Flags]:
    """The numbers, with 0 in the optional cells that are empty; and which cells those are."""
    column = rows.column(name)
    if not column.dtype.is_float():
        column = column.cast(pl.Float64) if _is_typed(column) else cells.as_text(column)
    gaps = ~_has_value(column).to_numpy() & optional
    filled = column.zip_with(pl.Series(~gaps), pl.Series([0]).cast(column.dtype))
    return cells.finite_numbers(filled, rows.locator(name)), gaps


def filled_cells(column: pl.Series) -> tuple[Ints, pl.Series]:
    """The rows whose cells hold a value, unlike null, NaN and NA; and those cells."""
    filled = _has_value(column)
    if column.dtype == pl.String:  # A spreadsheet's error is for the caller to refuse.
        filled |= column.str.contains(ERROR_TEXT).fill_null(False)
    if filled.all():
        return np.arange(len(column)), column
    return np.flatnonzero(filled.to_numpy()), column.filter(filled)


def _is_typed(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)


def _has_value(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.is_not_nan().fill_null(False)
    if _is_typed(column):
        return column.is_not_null()
    return ~cells.as_text(column).str.contains(rf"^\s*({NO_VALUE}|NA)?\s*$").fill_null(True)


@dataclass(frozen=True)
class Repeats:
    """The episodes of several steps, where a reward column is constant within each."""

    varies: bool = False
    episodes: int = 0
    repeats: int = 0
    rewarded_repeats: int = 0
    low: float = math.inf
    high: float = -math.inf

    @staticmethod
    def of(rewards: Array, starts: Ints) -> "Repeats":
        if len(starts) > len(rewards):
            return Repeats()
        for some in (rewards[:_FIRST_ROWS], rewards):
            changes = np.flatnonzero(some[1:] != some[:-1]) + 1
            if (starts[starts.searchsorted(changes)] != changes).any():
                return Repeats(varies=True)
        repeats = np.diff(starts) - 1
        values = rewards[starts[:-1]]
        if not repeats.all():
            values, repeats = values[repeats > 0], repeats[repeats > 0]
        low, high = map(float, extremes(values))
        rewarded = int(repeats.sum(where=values != 0))
        return Repeats(False, len(values), int(repeats.sum()), rewarded, low, high)

    def __add__(self, other: "Repeats") -> "Repeats":
        return Repeats(
            self.varies or other.varies,
            self.episodes + other.episodes,
            self.repeats + other.repeats,
            self.rewarded_repeats + other.rewarded_repeats,
            min(self.low, other.low),
            max(self.high, other.high),
        )

    @property
    def is_like_an_outcome(self) -> bool:
        enough = (
            self.episodes >= _LEAST_EPISODES
            and self.repeats >= _LEAST_REPEATS
            and self.rewarded_repeats >= _LEAST_REWARDED_REPEATS
        )
        return enough and not self.varies and self.low < self.high

    def check(self, layout: Layout, column: str) -> None:
        if self.is_like_an_outcome:
            part = "slot" if layout.has_lists else "step"
            raise InputError(
                f"{layout.name}, column {column!r}: this differs between {layout.episode_word}s "
                "but never within one, like an outcome that is repeated on every row. To count it "
                f"once, pass {naming('outcome', column)} in place of reward. If every {part} does "
                "earn it, add --column outcome= with nothing after the sign."
            )
