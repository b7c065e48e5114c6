"""Which rows of a log make a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import polars as pl

from offpolicy.formats import LINE, Table, collect, reading
from offpolicy.log.episodes import run_starts
from offpolicy.log.layout import FILE, Files, Layout, traced
from offpolicy.log.rows import Rows, without_blanks
from offpolicy.log.unused.sample import Sample

# More rows find weaker signs, and slow down small logs. docs/logs.md has what this many find.
SAMPLE_ROWS = 4096
# A second look follows this many ids through the log, and keeps no more rows of theirs than this.
_FOLLOWED_IDS, _MOST_FOLLOWED_ROWS = 1024, 1 << 16
# Files up to this size are read once, with the columns in question. That is quicker than twice,
# since Polars reads megabytes to give a few first rows. Text is the bulkier.
_READ_ONCE_BYTES, _READ_ONCE_TEXT_BYTES = 4 << 20, 16 << 20
# Cutting the first lines from a CSV file and parsing them costs about as much as parsing a few
# more columns of a file of this size.
_LEAST_BYTES_TO_CUT = 1 << 20


def _collected(table: Table, query: pl.LazyFrame) -> pl.DataFrame:
    engine: Literal["streaming", "in-memory"] = (
        "streaming" if table.size is not None else "in-memory"
    )
    with reading(table):
        return query.collect(engine=engine)


def first_rows(
    files: Files, names: Sequence[str], *, all_needed: bool
) -> tuple[list[pl.DataFrame], bool]:
    """The log's first rows or more, file by file, and whether they are all that it has.

    `all_needed` says that these columns will be read in full anyway.
    """
    sizes = [table.size for table in files.tables]
    most = _READ_ONCE_TEXT_BYTES if files.tables[0].unit == "line" else _READ_ONCE_BYTES
    is_small = None not in sizes and sum(filter(None, sizes)) <= most
    if not (is_small and all_needed) and (start := _start_of_text(files, names)) is not None:
        return [start], False
    if is_small:
        return list(map(collect, files.tables, files.frames(names))), True
    count = 1
    while True:
        heads, room = [], SAMPLE_ROWS + 1
        for table, frame in zip(files.tables, files.frames(names, count), strict=False):
            heads.append(_collected(table, frame.head(room)))
            if not (room := room - heads[-1].height):
                return heads, False
        if count >= len(files.tables):
            return heads, True
        count *= 16  # Each try starts again, since more files may change the common types.


def _start_of_text(files: Files, names: Sequence[str]) -> pl.DataFrame | None:
    """More rows than a sample has, if the first file can give them from its first lines alone."""
    first = files.tables[0]
    if first.scan_start is None or (first.size or 0) < _LEAST_BYTES_TO_CUT:
        return None
    start = replace(first, frame=first.scan_start(SAMPLE_ROWS + 1))
    rows = collect(first, replace(files, tables=[start, *files.tables[1:]]).frames(names, 1)[0])
    return rows if rows.height > SAMPLE_ROWS else None


def first_sample(parts: Sequence[pl.DataFrame], layout: Layout) -> Sample | None:
    is_all = sum(part.height for part in parts) <= SAMPLE_ROWS
    frame = parts[0]
    if len(layout.files) > 1:
        traces = pl.concat(traced(part.lazy(), layout, i) for i, part in enumerate(parts))
        frame = traces.head(SAMPLE_ROWS).collect(engine="in-memory")
    rows = without_blanks(Rows(frame if is_all else frame[:SAMPLE_ROWS], layout))
    if not is_all:
        rows = _without_end_run(rows, last=True)
    return Sample(rows, is_all=is_all) if len(rows) else None


def comes_back(
    name: str, tables: Sequence[Table], episode: Sequence[str], frames: Sequence[pl.LazyFrame]
) -> bool:
    """Whether an id of the first rows is in another episode too, anywhere in the log."""
    key = [name, *episode]
    frames = [frame.select(pl.selectors.by_name(key)) for frame in frames]
    first = _first_values(_first_of(tables, frames, SAMPLE_ROWS), [name]).to_series()
    if first.is_empty():
        return False
    found = None
    if first.dtype.is_integer():  # Most ids rise, and a range is quicker to search than a set.
        near = pl.col(name).is_between(pl.lit(first.min()), pl.lit(first.max()))
        found = _first_of(tables, [frame.filter(near) for frame in frames], _MOST_FOLLOWED_ROWS)
    if found is None or found.height == _MOST_FOLLOWED_ROWS:
        among = pl.col(name).is_in(first.implode())
        found = _first_of(tables, [frame.filter(among) for frame in frames], _MOST_FOLLOWED_ROWS)
    return found[name].n_unique() < (found.n_unique() if len(key) > 1 else found.height)


def _first_of(tables: Sequence[Table], frames: Sequence[pl.LazyFrame], most: int) -> pl.DataFrame:
    found = []
    for table, frame in zip(tables, frames, strict=True):
        found.append(_collected(table, frame.head(most)))
        if not (most := most - found[-1].height):
            break
    return pl.concat(found)


def _first_values(head: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return head[list(names)].drop_nulls().unique(maintain_order=True).head(_FOLLOWED_IDS)


def _without_end_run(rows: Rows, *, last: bool) -> Rows:
    """Without the first or last run of one episode, which the sample's edge may have cut."""
    if not len(rows) or not rows.layout.has_episodes or rows.layout.split_at_endings:
        return rows
    starts = run_starts(rows, "episode")
    if len(starts) <= 2:
        return rows
    return rows.cut(0, int(starts[-2])) if last else rows.cut(int(starts[1]), len(rows))


@dataclass(frozen=True)
class Sampler:
    """Takes samples of some columns from anywhere in a log."""

    tables: Sequence[Table]
    layout: Layout
    frames: Sequence[pl.LazyFrame]
    names: Sequence[str]

    def both_ends(self) -> Sample | None:
        head = self._head
        tail = _collected(self.tables[-1], self._traced[-1].tail(SAMPLE_ROWS))
        edge = head.tail(1)
        later = tail.filter((pl.col(FILE) > edge[FILE][0]) | (pl.col(LINE) > edge[LINE][0]))
        if later.height < tail.height:  # The two ends meet.
            return self._sample(pl.concat([head, later]))
        ends = [
            _without_end_run(Rows(frame, self.layout), last=frame is head).frame
            for frame in (head, tail)
        ]
        return self._sample(pl.concat(ends))

    def following(self, ids: Sequence[str]) -> Sample | None:
        """All rows of the first few values of these columns."""
        first = _first_values(self._head, ids)
        chosen = pl.all_horizontal(pl.col(each.name).is_in(each.implode()) for each in first)
        frames = [frame.filter(chosen) for frame in self._traced]
        return self._sample(_first_of(self.tables, frames, _MOST_FOLLOWED_ROWS))

    @cached_property
    def _head(self) -> pl.DataFrame:
        return _first_of(self.tables, self._traced, SAMPLE_ROWS)

    @cached_property
    def _traced(self) -> list[pl.LazyFrame]:
        columns = pl.selectors.by_name(*dict.fromkeys(self.names), LINE, FILE)
        return [traced(each, self.layout, i).select(columns) for i, each in enumerate(self.frames)]

    def _sample(self, frame: pl.DataFrame) -> Sample | None:
        rows = without_blanks(Rows(frame, self.layout))
        return Sample(rows, is_all=False, has_whole_episodes=True) if len(rows) else None
