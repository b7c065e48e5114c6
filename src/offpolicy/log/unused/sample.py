"""A few thousand rows of a log, in the order of their episodes, and what their columns hold.

Nothing here refuses a cell. A fault in a column that plays a role is for the reading proper.
"""

import re
from contextlib import suppress
from functools import cached_property

import numpy as np
import polars as pl

from offpolicy.log import cells
from offpolicy.log.episodes import ended
from offpolicy.log.ids import NO_VALUE
from offpolicy.log.layout import FILE
from offpolicy.log.rows import Rows
from offpolicy.log.unused.names import Name
from offpolicy.support.arrays import Array, Flags, Floats, Ints
from offpolicy.support.errors import InputError

_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_DATE = re.compile(
    r"\s*(\w{3,9},? )?"  # A weekday may come first.
    r"(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|\w{3,9} +\d\d?,? \d{2}|\d\d?:\d\d|\d{8}[T ]\d{4})"
)
# Such dates sort as text.
_SORTABLE_DATE = r"^\d{4}-\d\d-\d\d([ T][\d:.]+(Z| UTC|\+00(:?00)?)?)?$"
_GAP = re.compile(rf"\s*({NO_VALUE}|NA)?\s*")
_FLAG = re.compile(r"(?i)\s*(true|false|yes|no|[tfyn]|[01](\.0)?)\s*")
_NEARLY_ALL = 0.95
# With more actions than this, a sample says little about the mean of each.
_FEW_ACTIONS = 8
# Whole numbers beyond this cannot be told apart as floats.
_EXACT = 2**53
# Larger numbers count as gaps, so that no sum or square overflows.
_LARGEST = 1e100
# Seconds since 1970 lie here from 2001 to 2039.
_EPOCH = (1e9, 2.2e9)
_YYYYMMDD = (19500101, 20991231)
_NUMBERED = r"^\D+(\d{1,9})$"


class Column:
    """A column's cells. Each view of them is None if they are not of that kind."""

    def __init__(self, label: str, rows: Rows) -> None:
        self.label, self.name, self._raw = label, Name.of(label), rows.column(label)

    @cached_property
    def cells(self) -> pl.Series:
        """With null in every gap."""
        column = self._raw
        if isinstance(column.dtype, pl.Categorical | pl.Enum):
            column = column.cast(pl.String)
        if column.dtype == pl.String and (gaps := column.str.contains(f"^{_GAP.pattern}$")).any():
            return column.set(gaps.fill_null(False), None)
        return column

    @cached_property
    def _first(self) -> object:
        """The first filled cell, which rules out most kinds at no cost."""
        first = self._raw[0]
        if first is None or first != first or (isinstance(first, str) and _GAP.fullmatch(first)):
            filled = self.cells.drop_nulls()
            return next(iter(filled.drop_nans() if filled.dtype.is_float() else filled), None)
        return first

    @cached_property
    def numbers(self) -> Floats | None:
        """With NaN in the gaps."""
        if self._first is None:
            return None
        if isinstance(self._first, str):
            if not _NUMBER.fullmatch(self._first):
                return None
            parsed = cells.parse_numbers(self.cells)
            if parsed.null_count() > self.cells.null_count():
                return None
        elif self.cells.dtype.is_numeric():
            parsed = cells.parse_numbers(self.cells)
        else:
            return None
        values = parsed.to_numpy().astype(np.float64)
        if parsed.dtype.is_float():
            values[np.abs(values) > _LARGEST] = np.nan
        return values

    @cached_property
    def is_fractional(self) -> bool:
        if isinstance(self._first, float) and not self._first.is_integer():
            return True
        if self.cells.dtype.is_integer() or self.numbers is None:
            return False
        return bool((self.numbers > np.floor(self.numbers)).any())

    @cached_property
    def whole_numbers(self) -> Floats | None:
        return None if self.is_fractional else self.numbers

    @cached_property
    def flags(self) -> Flags | None:
        first = self._first
        if self._raw.dtype.is_integer() and self.numbers is not None and self.numbers.max() > 1:
            return None
        if first is None or first in (0, 1) or (isinstance(first, str) and _FLAG.fullmatch(first)):
            with suppress(InputError):  # Finding the gaps takes longer, and most flags have none.
                return cells.flags(self._raw, str)
            with suppress(InputError):
                return cells.flags(self.cells, str)
        return None

    @cached_property
    def is_date(self) -> bool:
        """Whether it holds dates or times, as such, as text, or counted from 1970."""
        if isinstance(self._first, str) and _DATE.match(self._first):
            return bool(self.clocks)
        if self.cells.dtype in (pl.Date, pl.Datetime, pl.Time):
            return True
        if self.name.is_id or self.numbers is None:
            return False
        low, high = np.fmin.reduce(self.numbers), np.fmax.reduce(self.numbers)
        return bool(_YYYYMMDD[0] <= low and high <= _YYYYMMDD[1]) or any(
            _EPOCH[0] * unit <= low and high <= _EPOCH[1] * unit for unit in (1, 1e3, 1e6, 1e9)
        )

    @cached_property
    def clocks(self) -> list[Floats]:
        """Numbers in the order of the cells: one array for each way to read them all."""
        if self.numbers is not None:
            return [self.numbers]
        if self.name.is_counter and re.match(_NUMBERED, str(self._first)):  # "Week 4", or "V2"
            return [cells.as_text(self.cells).str.extract(_NUMBERED).cast(pl.Float64).to_numpy()]
        is_text = isinstance(self._first, str) and _DATE.match(self._first)
        if not (is_text or self.cells.dtype.is_temporal()):
            return []
        filled = self.cells.drop_nulls()
        readings: list[Array] = []
        if not is_text:
            readings = [filled.to_physical().to_numpy()]
        elif filled.str.contains(_SORTABLE_DATE).all():
            readings = [filled.rank("dense").to_numpy()]
        else:
            with suppress(InputError):
                readings = cells.clock_readings(filled, str)
        found = np.full((len(readings), len(self.cells)), np.nan)
        for clock, reading in zip(found, readings, strict=True):
            clock[self.cells.is_not_null().to_numpy()] = reading
        return list(found)

    @cached_property
    def codes(self) -> Ints:
        """The rank of each cell among the distinct ones, from 0; -1 in the gaps."""
        if self._first is None:
            return np.full(len(self.cells), -1)
        values = self.numbers
        if values is not None:
            low, high = values.min(), values.max()
            if high - low < 4 * len(values) and high < _EXACT and not self.is_fractional:
                offsets = (values - low).astype(np.int64)
                return np.asarray((np.cumsum(np.bincount(offsets) > 0) - 1)[offsets])
        column = self.cells
        if values is not None and not (np.abs(values) >= _EXACT).any():
            column = pl.Series(values, nan_to_null=True)
        elif column.dtype.is_float():
            column = column.fill_nan(None)
        ranks = column.rank("dense")
        return (ranks.fill_null(0) if ranks.null_count() else ranks).to_numpy().astype(np.int64) - 1

    @cached_property
    def distinct(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def is_words(self) -> bool:
        """Whether it holds text without digits, such as the names of places."""
        text = isinstance(self._first, str)
        return text and not self.cells.str.contains(r"[\d@]").any()

    @cached_property
    def is_tokens(self) -> bool:
        """Whether it holds text as machines make ids: U0042, a hash, an e-mail address."""
        is_text = isinstance(self._first, str) and " " not in self._first.strip()
        if not is_text or self.numbers is not None:
            return False
        tokens = self.cells.drop_nulls().str.contains(r"^\s*(\S*[\d@]\S+|\S+\d|[a-f]{4,})\s*$")
        return tokens.sum() >= _NEARLY_ALL * len(tokens)


class Sample:
    def __init__(self, rows: Rows, *, is_all: bool, has_whole_episodes: bool = False) -> None:
        self.layout, self.is_all = rows.layout, is_all
        self.as_written, self._promised_whole = rows, has_whole_episodes
        self._columns: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.as_written)

    def column(self, label: str) -> Column:
        if label not in self._columns:
            self._columns[label] = Column(label, self.rows)
        return self._columns[label]

    def role(self, role: str) -> Column | None:
        names = self.layout.roles.get(role)
        return self.column(names[0]) if names else None

    @cached_property
    def rows(self) -> Rows:
        """Episode after episode, each in the order in which the log would be read."""
        return self.as_written if self._order is None else self.as_written.take(self._order)

    @cached_property
    def episode(self) -> Ints:
        """Each row's episode, counted from 0."""
        written = self._episode_as_written
        ids = written if self._order is None else written[self._order]
        return np.append(0, np.cumsum(ids[1:] != ids[:-1]))

    @cached_property
    def goes_on(self) -> Flags:
        """For each row but the last, whether the next is of the same episode."""
        return np.asarray(self.episode[1:] == self.episode[:-1])

    @cached_property
    def starts(self) -> Ints:
        """The first row of each episode."""
        return np.flatnonzero(np.append(True, ~self.goes_on))

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(np.append(self.starts, len(self)))

    @cached_property
    def has_whole_episodes(self) -> bool:
        """False where rows of these episodes may lie elsewhere in the log."""
        if self.is_all or self._promised_whole:
            return True
        written = self._episode_as_written
        runs = 1 + np.count_nonzero(written[1:] != written[:-1])
        return bool(runs == len(self.starts) < len(self))

    def per_episode(self, values: Array) -> Array | None:
        """Each episode's value; None if it changes within one."""
        if len(self.starts) == len(self):
            return values
        changes = (values[1:] != values[:-1]) & (values[1:] == values[1:])
        return None if (changes & self.goes_on).any() else values[self.starts]

    @cached_property
    def returns(self) -> Floats:
        column = self.rows.column(name := self.layout.roles["reward"][0])
        rewards = np.nan_to_num(cells.parse_numbers(column).to_numpy(), posinf=0, neginf=0)
        if name in self.layout.outcomes and self.layout.has_lists:  # It may be on any row.
            low, high = (end.reduceat(rewards, self.starts) for end in (np.minimum, np.maximum))
            return np.where(high > 0, high, low).astype(np.float64)
        if name in self.layout.outcomes:
            return np.asarray(rewards[self.starts + self.lengths - 1], np.float64)
        return np.add.reduceat(rewards, self.starts, dtype=np.float64)

    @cached_property
    def residuals(self) -> list[Floats]:
        """Each episode's rank in return less its action's mean; and that signed by the action."""
        _, codes, counts = np.unique(self.returns, return_inverse=True, return_counts=True)
        ranks = (counts.cumsum() - counts / 2)[codes]
        if (action := self.role("action")) is None or action.distinct > _FEW_ACTIONS:
            return [ranks - ranks.mean()]
        first = action.codes[self.starts] + 1
        sizes = np.bincount(first)
        residuals = ranks - (np.bincount(first, ranks) / np.maximum(sizes, 1))[first]
        is_usual = first == sizes.argmax()
        return [residuals, residuals * (is_usual - is_usual.mean())]

    @cached_property
    def _episode_as_written(self) -> Ints:
        rows, layout = self.as_written, self.layout
        if not layout.has_episodes:
            return np.arange(len(rows))
        if layout.split_at_endings:
            if not layout.ending_roles:  # They are yet to be found.
                return np.arange(len(rows))
            return np.append(0, np.cumsum(ended(rows)[:-1]))
        names = layout.columns_of("episode")
        # Without steps, an id in two files is one episode only if the user says so.
        unclear = layout.episode_ids is None and "step" not in layout.roles
        if FILE in rows.frame.columns and (unclear or layout.episode_ids == "per-file"):
            names.append(FILE)
        ids = rows.column(names[0])
        if len(names) == 1 and ids.dtype.is_integer() and not ids.null_count():
            return ids.to_numpy()
        return rows.frame.select(names).hash_rows().to_numpy()

    @cached_property
    def _order(self) -> Ints | None:
        """None if the rows are in order as they stand."""
        if not self.layout.has_episodes:
            return None
        ids = self._episode_as_written
        clock = np.zeros(len(ids))
        for name in self.layout.columns_of("step", "time")[:1]:
            clock = next(iter(Column(name, self.as_written).clocks), clock)
        goes_on = ids[1:] == ids[:-1]
        if not (goes_on & (clock[1:] < clock[:-1])).any():
            runs = np.sort(ids[np.append(True, ~goes_on)], kind="stable")
            if (runs[1:] != runs[:-1]).all():
                return None
        _, first_rows, codes = np.unique(ids, return_index=True, return_inverse=True)
        return np.lexsort((clock, first_rows[codes]))
