"""A log's files, read in batches of consecutive rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from offpolicy.formats import LINE, Table, reading
from offpolicy.log.layout import FILE, ROW, Layout
from offpolicy.log.log import Log
from offpolicy.log.rows import Rows, without_blanks

# A batch has about this many rows, or fewer where they are so wide as to pass this many bytes.
BATCH_ROWS = 1 << 20
BATCH_BYTES = 96 << 20


class FileRows(NamedTuple):
    """A batch of consecutive rows of one file."""

    frame: pl.DataFrame
    above: int = 0
    """How many rows of its file come before it."""

    def rows(self, layout: Layout, offset: int = 0) -> Rows:
        """Its rows, without the blank ones if it has the columns that can tell."""
        rows = Rows(self.frame, layout, None, offset, self.above)
        telling = (
            layout.columns_of("reward", "episode")
            if layout.has_lists
            else layout.roles["reward"][:1]
        )
        return without_blanks(rows) if all(name in self.frame for name in telling) else rows


@dataclass(frozen=True)
class Source:
    """One file or frame, with its needed columns under the log's names."""

    table: Table
    frame: pl.LazyFrame
    batch_rows: int
    selection: Sequence[pl.Expr] = ()
    """What makes `frame` of the table's own, if that is spread from lists."""

    @property
    def seekable(self) -> bool:
        """Whether any of its rows can be read without those before: true of Parquet and Arrow."""
        table = self.table
        return table.is_stored and table.unit == "row" and table.spread is None

    @cached_property
    def height(self) -> int:
        """Its rows, blank ones included. Counting them is a pass, unless it is seekable."""
        with reading(self.table):
            if self.table.spread is not None:
                return sum(rows.frame.height for rows in self.stream([]))
            return int(self.frame.select(pl.len()).collect(engine="streaming").item())

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """The bounds of a seekable file's batches: those of row groups, unless these are huge."""
        step = self.batch_rows
        if self.height > step:
            with reading(self.table):
                start = self.frame.select(pl.first()).head(2 * step).collect(engine="in-memory")
            if (group := start.to_series().chunk_lengths()[0]) < 2 * step:
                step = group * max(step // group, 1)
        return list(pairwise([*range(0, self.height, step), self.height]))

    def read(self, columns: Sequence[str] | None, start: int, stop: int) -> FileRows:
        # Unlike a stream, a slice takes little memory even from one huge row group.
        with reading(self.table):
            query = self.frame.select(only(columns)).slice(start, stop - start)
            return FileRows(query.collect(engine="in-memory").rechunk(), start)

    def stream(self, columns: Sequence[str] | None) -> Iterator[FileRows]:
        """The batches of a source that is not seekable. Its cells may be text, which is bulky."""
        above = 0
        with reading(self.table):
            for frame in self._batches(only(columns)):
                yield FileRows(frame.rechunk(), above)
                above += frame.height

    def _batches(self, columns: pl.Expr) -> Iterator[pl.DataFrame]:
        if (spread := self.table.spread) is None:
            size = max(self.batch_rows // 2, 1)
            yield from self.frame.select(columns).collect_batches(chunk_size=size)
            return
        # A stream would read far ahead, and each of these lines holds many rows.
        step = max(int(self.batch_rows / spread.rows_per_line), 1)
        for start in range(0, spread.lines, step):
            query = spread.stretch(start, start + step).select(self.selection).select(columns)
            yield query.collect(engine="in-memory")


def only(columns: Sequence[str] | None) -> pl.Expr:
    """These columns, with those that place a row; for None, all."""
    if columns is None:
        return pl.all()
    return pl.selectors.by_name(*columns, LINE, FILE, require_all=False)


def from_tables(
    tables: Sequence[Table],
    frames: Sequence[pl.LazyFrame],
    selections: Sequence[Sequence[pl.Expr]] = (),
) -> list[Source]:
    batch_rows, sources = _batch_rows(frames[0]), []
    for i, (table, frame) in enumerate(zip(tables, frames, strict=True)):
        file = [pl.lit(i, pl.Int32).alias(FILE)] if len(frames) > 1 else []
        selection = [*selections[i], *file] if selections else []
        sources.append(
            Source(table, frame.with_columns(file) if file else frame, batch_rows, selection)
        )
    return sources


def from_log(log: Log) -> list[Source]:
    frame = log.rows.portable()
    if not log.layout.has_episodes and log.rows.order is not None:
        frame = frame.with_columns(pl.Series(ROW, log.rows.numbers(log.starts[:-1])))
    return from_tables([Table(log.layout.name, frame.lazy())], [frame.lazy()])


def _batch_rows(frame: pl.LazyFrame) -> int:
    return max(min(BATCH_ROWS, BATCH_BYTES // row_bytes(frame)), 1)


def row_bytes(frame: pl.LazyFrame) -> int:
    """Roughly what one row takes in memory."""
    types = frame.collect_schema().dtypes()
    return sum(32 if dtype == pl.String or dtype.is_nested() else 8 for dtype in types)


def coalesced(batches: Iterable[Rows], least: int) -> Iterator[Rows]:
    """The same rows, with small neighbors joined: each part of a log has a fixed cost."""
    waiting: list[Rows] = []
    count = 0
    for rows in filter(len, batches):
        waiting.append(rows)
        if (count := count + len(rows)) >= least:
            yield _joined(waiting)
            waiting, count = [], 0
    if waiting:
        yield _joined(waiting)


def _joined(batches: list[Rows]) -> Rows:
    if len(batches) == 1:
        return batches[0]
    return replace(batches[0], frame=pl.concat([rows.portable() for rows in batches], rechunk=True))
