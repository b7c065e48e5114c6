"""Features that take few values are states in all but name, and serve as such."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from offpolicy.engines.parts import Parts
from offpolicy.log.feature_names import feature_names
from offpolicy.log.labels import canonical
from offpolicy.log.log import Log
from offpolicy.models.clocks import uncoded
from offpolicy.models.row_weights import row_counts
from offpolicy.policies.context import Recorded, survey

# Their values must recur this often, on average. With fewer rows to a state, most pairs of state
# and action are unseen, and a tabular model adds nothing.
_ROWS_PER_STATE = 25
# With two actions, that many pairs are the most that `auto` fits a tabular model to. The count
# stops here, so that measurements cost a look at one part, and not a pass.
_MOST_STATES = 100_000


def with_feature_states(parts: Parts, features: Sequence[str]) -> tuple[Parts, tuple[str, ...]]:
    """A log without states gets its features as its state, if they take few values; and a note."""
    if not features or "state" in parts.layout.roles:
        return parts, ()
    assert isinstance(parts, Recorded)
    names = feature_names(parts.layout, features)
    found = survey(parts, partial(_Values.of, names), _Values.__add__, _Values.are_no_states)
    if found.hashes is None or (count := len(found.hashes)) * _ROWS_PER_STATE > found.rows:
        return parts, ()
    note = f"The features take only {count:,} different values, which also serve as states."
    return parts.with_state(names), (note,)


@dataclass(frozen=True)
class _Values:
    hashes: pl.Series | None
    """Of the features' distinct rows. None if they are too many, or have gaps or lists."""
    rows: int = 0

    @staticmethod
    def of(names: Sequence[str], log: Log) -> "_Values":
        columns = []
        for name in names:
            column = log.rows.column(name)
            if column.null_count() or column.dtype.is_nested() or column.dtype.is_object():
                return _Values(None)
            if column.head(2 * _MOST_STATES).n_unique() > _MOST_STATES:  # A quick first look.
                return _Values(None)
            columns.append(uncoded(column))
        frame = pl.DataFrame(columns)
        hashes = frame.hash_rows()
        examples = hashes.arg_unique()
        if len(examples) > _MOST_STATES or any(map(_has_gaps, frame[examples])):
            return _Values(None)
        rows = log.steps if log.counts is None else round(row_counts(log).sum())
        return _Values(hashes[examples], rows)

    def __add__(self, other: "_Values") -> "_Values":
        if self.hashes is None or other.hashes is None:
            return _Values(None)
        hashes = pl.concat([self.hashes, other.hashes]).unique()
        return _Values(hashes if len(hashes) <= _MOST_STATES else None, self.rows + other.rows)

    def are_no_states(self) -> bool:
        return self.hashes is None


def _has_gaps(column: pl.Series) -> bool:
    """As NaN and blank text are."""
    if column.dtype.is_float():
        return bool(column.is_nan().any())
    return canonical(column.unique()).null_count() > 0
