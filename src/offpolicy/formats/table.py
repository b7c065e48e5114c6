"""What every reader returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import polars as pl

# A column of this name, where a reader adds one, holds each row's line in its file.
LINE = "__line__"

Nesting = Literal["plain", "lists", "lists of objects"]


class Spread(NamedTuple):
    """A Parquet or Arrow file whose own rows are requests, each of which gives several rows."""

    lines: int
    rows_per_line: float
    """In its first lines."""
    stretch: Callable[[int, int], pl.LazyFrame]
    """The table's frame for the lines from a start up to a stop."""


@dataclass(frozen=True)
class Table:
    """One file's rows under the file's own column names, not yet validated.

    Cells of a text file may still be strings, with numbers as people wrote them. Rows may be
    wholly empty; whoever collects the frame drops those.
    """

    name: str
    """The file, as messages call it."""
    frame: pl.LazyFrame
    first_line: int = 1
    """The line of the first row, where rows follow line by line and there is no LINE column."""
    unit: str = "line"
    """What messages call a position in this file: "line", "row" or "step"."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """Role to column, where the format settles it. The user's `columns=` overrides these."""
    notes: tuple[str, ...] = ()
    """Sentences for the output, such as how the format numbers its actions."""
    skipped: int = 0
    """Lines or events that the format says to skip."""
    one_step: bool = False
    """The format holds one-step episodes, whatever its columns suggest."""
    global_ids: bool = False
    """The format's episode ids mean the same in every file, with or without a step column."""
    numbers_episodes: bool = False
    """The reader split the episodes at their endings, and numbered them within this table."""
    density: bool = False
    """The format's probabilities are densities of continuous actions."""
    independent_slots: bool = False
    """The format holds lists whose slots were drawn independently, each from its own actions."""
    size: int | None = None
    """Bytes of input behind a frame that scans its file; None for one already in memory."""
    find_fault: Callable[[], str | None] | None = None
    """Looks, slowly, for the line that Polars could not read, and says what is wrong with it."""
    first_action: int = 0
    """The number of the first action in a VW log, whose predictions always count from 0."""
    events: int | None = None
    """How many events of a VW log, labelled or not, VW writes a prediction for."""
    may_hold_amounts: bool = True
    """False where the reader has seen the first rows, and no currency in them."""
    has_plain_numbers: bool = False
    """True where the reader has settled what the marks in 1.200 and 1,200 mean."""
    nesting: Nesting | None = None
    """The most that the text of its first cells may hold, where the reader has seen them."""
    spread: Spread | None = None
    plain_columns: frozenset[str] = frozenset()
    """Where rows were requests, the columns without lists. A reward among them is an outcome."""
    scan_start: Callable[[int], pl.LazyFrame] | None = None
    """Gives `frame` for the first so many lines alone, where that is quicker than its head."""

    @cached_property
    def schema(self) -> pl.Schema:
        return self.frame.collect_schema()

    @property
    def is_stored(self) -> bool:
        """Whether it is scanned from a file or an object store, and not in memory already."""
        return self.size is not None or "://" in self.name

    def first_where(self, condition: pl.Expr, column: str) -> tuple[int, Any]:
        """The line of the first row that meets a condition, and its cell in this column."""
        frame = self.frame
        if LINE not in self.schema:
            frame = frame.with_row_index(LINE, self.first_line)
        found = frame.filter(condition).select(LINE, column).head(1).collect(engine="streaming")
        return found.item(0, LINE), found.item(0, column)


def lists_objects(types: pl.Schema) -> bool:
    """Whether some column holds lists of structs."""
    return any(isinstance(t, pl.List | pl.Array) and t.inner == pl.Struct for t in types.dtypes())
