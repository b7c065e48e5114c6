"""A frame seen in another order, whose rows still know their file and line."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np
import polars as pl

from offpolicy.formats.table import LINE
from offpolicy.log.cells import Locate, is_filled
from offpolicy.log.labels import Labels
from offpolicy.log.layout import FILE, ROW, Layout
from offpolicy.support.arrays import Array, Ints
from offpolicy.support.errors import InputError
from offpolicy.support.roles import plain_name

Converted = TypeVar("Converted")

_MOST_LINES = 10**12


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame
    layout: Layout
    order: Ints | None = None
    """The frame's row for each of ours; None for all of them as they stand."""
    offset: int = 0
    """How many rows of the whole log come before this frame, where it has no ROW column."""
    above: int = 0
    """How many rows of its file come before this frame, where it has no LINE column."""

    def __len__(self) -> int:
        return self.frame.height if self.order is None else len(self.order)

    def take(self, rows: Ints) -> "Rows":
        return replace(self, order=rows if self.order is None else self.order[rows])

    def portable(self) -> pl.DataFrame:
        """These rows as a frame that can be cut and mixed with others, and still place them."""
        frame = self.frame
        if LINE not in frame.columns:
            first = self.layout.files[self._file(0)][1] + self.above
            frame = frame.with_columns(pl.Series(LINE, np.arange(first, first + frame.height)))
        frame = frame.select(pl.exclude(LINE), pl.col(LINE).cast(pl.Int64))
        return frame if self.order is None else frame[self.order]

    def cut(self, start: int, stop: int) -> "Rows":
        """A stretch of the frame as it stands, without a copy."""
        frame = self.frame[start:stop]
        return Rows(frame, self.layout, None, self.offset + start, self.above + start)

    def column(self, name: str) -> pl.Series:
        column = self.frame.get_column(name)
        return column if self.order is None else column[self.order]

    def named(self, name: str, purpose: str) -> str:
        """The column that a user's spelling means."""
        column = self.layout.find(name)
        if column is None or column not in self.frame.columns:
            raise self.layout.missing(f"column {name!r} for {purpose}", "Check its spelling.")
        return column

    def read(self, name: str, convert: Callable[[pl.Series, Locate], Converted]) -> Converted:
        return convert(self.column(name), self.locator(name))

    def role(self, role: str, convert: Callable[[pl.Series, Locate], Array]) -> Array:
        """A role's values. Where several columns are spelled for it, they must agree."""
        first, *others = self.layout.roles[role]
        values = self.read(first, convert)
        for other in others:
            self.check_agree(role, first, other, values == self.read(other, convert))
        return values

    def labels(self, role: str) -> Labels:
        names = self.layout.roles[role]
        parts = [self.read(name, Labels.of) for name in names]
        if role in self.layout.named:
            return Labels.combine(parts)
        for name, part in zip(names[1:], parts[1:], strict=True):
            first, other = (each.keys.cast(pl.String)[each.codes] for each in (parts[0], part))
            self.check_agree(role, names[0], name, (first == other).to_numpy())
        return parts[0]

    def check_agree(self, role: str, first: str, other: str, same: Array) -> None:
        if not same.all():
            choices = " or ".join(f"--column {_role_for(role, n)}={n}" for n in (first, other))
            raise InputError(
                f"{self.place(int(same.argmin()))}: the columns {first!r} and {other!r} could "
                f"both be the {role}, and they disagree. Choose one: {choices}."
            )

    def numbers(self, rows: Ints) -> Ints:
        """These rows' numbers in the whole log, as it was written."""
        source = rows if self.order is None else self.order[rows]
        if ROW in self.frame.columns:
            return self.frame.get_column(ROW).gather(source).to_numpy()
        return source + self.offset if self.offset else source

    def positions(self, rows: Ints) -> Ints:
        """For these rows, numbers that rise through the files, however the log is cut up."""
        source = rows if self.order is None else self.order[rows]
        files = np.zeros(len(source), np.int64)
        if FILE in self.frame.columns:
            files += self.frame.get_column(FILE).gather(source).to_numpy()
        if LINE not in self.frame.columns:
            return files * _MOST_LINES + source + self.above
        first_lines = np.array([first for _, first, _ in self.layout.files])
        lines = self.frame.get_column(LINE).gather(source).cast(pl.Int64).to_numpy()
        return np.asarray(files * _MOST_LINES + lines - first_lines[files])

    def origin(self, row: int) -> tuple[str, int, str]:
        """The row's file, its line there, and that file's word for a line."""
        source = row if self.order is None else int(self.order[row])
        name, first_line, unit = self.layout.files[self._file(source)]
        if LINE in self.frame.columns:
            return name, self.frame.item(source, LINE), unit
        return name, first_line + self.above + source, unit

    def _file(self, source: int) -> int:
        return int(self.frame.item(source, FILE)) if FILE in self.frame.columns else 0

    def place(self, row: int) -> str:
        name, line, unit = self.origin(row)
        return f"{name}, {unit} {line}"

    def locator(self, column: str) -> Locate:
        return lambda row: f"{self.place(row)}, column {column!r}"


def _role_for(role: str, column: str) -> str:
    return role.replace("_prob", "_logp") if plain_name(column).endswith("logp") else role


def any_filled(rows: Rows, columns: Iterable[str]) -> pl.Series:
    """Whether each row holds something in one of these columns."""
    return reduce(operator.or_, (is_filled(rows.column(name)) for name in columns))


def without_blanks(rows: Rows) -> Rows:
    """Drop the rows that hold nothing, as spreadsheets leave them."""
    if rows.layout.has_lists:  # Most candidates have no reward, but all have a request.
        request = rows.frame.get_column(rows.layout.roles["episode"][0])
        if is_filled(request).all() if request.dtype == pl.String else not request.null_count():
            return rows
    else:
        reward = rows.frame.get_column(rows.layout.roles["reward"][0])
        if reward.dtype == pl.String:
            reward = reward.cast(pl.Float64, strict=False)
        if not reward.null_count():
            return rows
    kept = any_filled(rows, [name for name in rows.frame.columns if name not in (LINE, FILE, ROW)])
    return replace(rows, frame=rows.portable().filter(kept))
