"""Files, frames, arrays and dicts to policy tables."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from offpolicy.formats import collect, open_table
from offpolicy.formats.table import LINE
from offpolicy.log import cells
from offpolicy.log.labels import Labels, keys_of
from offpolicy.log.layout import Layout
from offpolicy.policies.table import PolicyTable
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.errors import InputError, listing
from offpolicy.support.roles import PROBABILITY_NAMES, plain_name

_INDEX_NAMES = ("unnamed_1", "unnamed:_0", "_index_level_0_")
_Q_NAMES = ("value", "q", "q_value")


def tabulate(source: Any, name: str, layout: Layout | None, *, q: bool = False) -> PolicyTable:
    """A policy table from any of its forms; with `q`, action values in the same forms."""
    if isinstance(source, PolicyTable):
        return source
    if isinstance(source, Real):
        raise InputError(f"{name} is the number {source}. For even chances, write uniform:N.")
    source = _with_its_index(source, layout)
    if isinstance(source, Mapping) and not _is_columns(source):
        return _from_mapping(source, name, layout, q)
    if is_array(source):
        return _from_array(source, name, layout, q)
    return _Sheet(source, name, layout, q).table()


def is_array(source: object) -> bool:
    if isinstance(source, list | tuple):
        return True
    labeled = hasattr(source, "columns") or _is_pandas(source)
    return hasattr(source, "__array__") and not labeled and getattr(source, "ndim", 1) > 0


def _is_pandas(source: object) -> bool:
    return hasattr(source, "iloc")


def _with_its_index(source: Any, layout: Layout | None) -> Any:
    """pandas keeps labels in an index: a Series' actions or pairs, and a matrix's states."""
    if not _is_pandas(source):
        return source
    if source.ndim == 1:
        return (
            source.unstack(fill_value=0).to_dict("index")
            if source.index.nlevels > 1
            else source.to_dict()
        )
    roles = {} if layout is None else layout.roles
    known = {
        "state",
        "action",
        *map(plain_name, (*roles.get("state", ()), *roles.get("action", ()))),
    }
    names = {plain_name(name) for name in (*source.columns, *source.index.names)}
    if names & known or source.index.nlevels > 1 or names & set(PROBABILITY_NAMES):
        return source
    return source.rename_axis("state")


def as_array(source: object, name: str) -> Floats:
    try:
        return np.asarray(source, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a rectangular array of numbers.") from error


def _is_columns(source: Mapping[Any, Any]) -> bool:
    named = any(plain_name(key) in ("state", "action") for key in source)
    return named and all(is_array(column) for column in source.values())


def _check_values(values: Array, name: str, q: bool) -> None:
    if (bad := ~np.isfinite(values) | ((values < 0) & (not q))).any():
        what = "a finite number" if q else "a probability. Give probabilities, not logits"
        index = [int(i) for i in np.argwhere(bad)[0]]
        raise InputError(f"{name}: {values[bad][0]} at position {index} is not {what}.")


def _names_actions(values: Sequence[Any], name: str, layout: Layout | None) -> bool:
    """Whether flat values are each state's action, rather than each action's probability."""
    if not all(isinstance(value, Real | np.bool_) for value in values):
        return True
    if not all(isinstance(value, Integral | np.bool_) for value in values):
        return False
    if len(values) == 1 or sorted(values)[-2:] != [0, 1]:
        return True
    if layout is None or "state" in layout.roles:
        raise InputError(
            f"{name} could give each state's action or each action's probability. Write "
            "probabilities as floats (1.0), or actions as {state: {action: 1.0}}."
        )
    return False


def _from_array(source: Any, name: str, layout: Layout | None, q: bool) -> PolicyTable:
    if len(source) and not is_array(source[0]):
        return _from_mapping(dict(enumerate(np.asarray(source).tolist())), name, layout, q, True)
    matrix = as_array(source, name)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{name} has shape {matrix.shape}; it must be indexed [state, action].")
    _check_values(matrix, name, q)
    states, actions = (pl.Series(np.arange(size)) for size in matrix.shape)
    stateless = len(matrix) == 1 and layout is not None and "state" not in layout.roles
    return PolicyTable.from_matrix(
        name, None if stateless else states, actions, matrix, positional=True
    )


def _from_mapping(
    source: Mapping[Any, Any], name: str, layout: Layout | None, q: bool, positional: bool = False
) -> PolicyTable:
    if not source:
        raise InputError(f"{name} is empty.")
    values, stateless = list(source.values()), False
    if all(isinstance(value, Mapping) for value in values):
        nested = source
    elif all(is_array(value) and np.ndim(value) == 1 for value in values):
        nested, positional = {state: dict(enumerate(row)) for state, row in source.items()}, True
    elif q or not _names_actions(values, name, layout):
        nested, stateless = {0: source}, True
    else:
        nested, positional = {state: {action: 1.0} for state, action in source.items()}, False
    entries = [(state, *entry) for state, row in nested.items() for entry in row.items()]
    states, actions = (
        Labels.of(keys_of(entry[part] for entry in entries), lambda _: name) for part in (0, 1)
    )
    prob = as_array([entry[2] for entry in entries], name)
    _check_values(prob, name, q)
    table = PolicyTable.from_entries(name, None if stateless else states, actions, prob, positional)
    _check_distinct(table, lambda _: name, "Two keys may be one label, as 1 and '1' are.")
    return table


def _check_distinct(table: PolicyTable, locate: cells.Locate, advice: str) -> None:
    first = pl.Series(table.state * len(table.actions) + table.action).is_first_distinct()
    if not first.all():
        entry = int(first.to_numpy().argmin())
        state = (
            "" if table.states is None else f" of state {table.states[int(table.state[entry])]!r}"
        )
        action = table.actions[int(table.action[entry])]
        raise InputError(f"{locate(entry)}: action {action!r}{state} is given twice. {advice}")


class _Sheet:
    """A policy in rows and columns, whose header tells its shape."""

    def __init__(self, source: Any, name: str, layout: Layout | None, q: bool) -> None:
        self.roles = {} if layout is None else layout.roles
        table = open_table(source, columns=self.roles)
        frame = collect(table, table.frame)
        if LINE not in frame.columns:
            frame = frame.with_row_index(LINE, table.first_line)
        filled = [cells.is_filled(column) for column in frame.drop(LINE)]
        self.name = table.name if isinstance(source, str) or hasattr(source, "__fspath__") else name
        self.frame = frame.filter(pl.any_horizontal(filled)) if filled else frame.clear()
        self.unit, self.q = table.unit, q
        self.header = [column for column in frame.columns if column != LINE]

    def table(self) -> PolicyTable:
        if self.frame.is_empty():
            raise InputError(f"{self.name} has no rows.")
        state, action = self._columns_for("state"), self._columns_for("action")
        rest = [column for column in self.header if column not in state + action]
        index = [column for column in rest if plain_name(column) in _INDEX_NAMES]
        rest = [column for column in rest if column not in index]
        names = _Q_NAMES if self.q else PROBABILITY_NAMES
        prob = [column for column in rest if plain_name(column) in names]
        if len(prob) > 1 and action:
            raise InputError(f"{self.name}: the columns {listing(prob)} rival. Keep only one.")
        # A column of fractions under another name may well be the probabilities.
        certain = not self.q and not any(self._has_fractions(column) for column in rest)
        if action and (prob or (state and certain)):
            return self._long_form(state, action, prob)
        if len(rest) > (not action) and not (state and action) and (state or action or index):
            return self._matrix(state or action or index[:1], rest, by_state=not action)
        raise InputError(
            f"{self.name} has the columns {listing(self.header)}. A table's header is one of: "
            f"state,action,{names[0]}; action,{names[0]}; state and one column for each action; "
            f"action and one column for each state{'' if self.q else '; state,action'}."
        )

    def _has_fractions(self, column: str) -> bool:
        values = cells.parse_numbers(self.frame[column]).to_numpy()
        return bool(((values >= 0) & (values <= 1)).all() and (values % 1).any())

    def _columns_for(self, role: str) -> list[str]:
        """The column of this name, or else those that have the names it has in the log."""
        own = {plain_name(column): column for column in self.header}
        for names in ((role,), self.roles.get(role, ())):
            if names and all(plain_name(name) in own for name in names):
                return [own[plain_name(name)] for name in names]
        return []

    def _locator(self, column: str) -> cells.Locate:
        return lambda row: f"{self.name}, {self.unit} {self.frame[row, LINE]}, column {column!r}"

    def _labels(self, columns: Sequence[str]) -> Labels:
        return Labels.combine([Labels.of(self.frame[c], self._locator(c)) for c in columns])

    def _values(self, column: str, *, blank_is_zero: bool) -> Array:
        cell, locate = self.frame[column], self._locator(column)
        if blank_is_zero and not (filled := cells.is_filled(cell)).all():
            cell = cell.cast(pl.String).zip_with(filled, pl.Series(["0"]))
        values = cells.finite_numbers(cell, locate)
        if not self.q and values.min() < 0:
            cells.refuse(values < 0, cell, locate, "is negative. Give probabilities, not logits.")
        return values

    def _long_form(self, state: list[str], action: list[str], prob: list[str]) -> PolicyTable:
        states = self._labels(state) if state else None
        advice = "If another column tells these rows apart, name it with --column state=A,B."
        if prob:
            values = self._values(prob[0], blank_is_zero=self.q)
        else:
            values = np.ones(self.frame.height)
            self._check_once(state, "For several actions in a state, add a column named prob.")
        table = PolicyTable.from_entries(self.name, states, self._labels(action), values)
        _check_distinct(table, self._locator(action[0]), advice)
        return table

    def _check_once(self, columns: list[str], advice: str) -> Labels:
        labels = self._labels(columns)
        if not (first := pl.Series(labels.codes).is_first_distinct()).all():
            locate = self._locator(columns[0])
            cells.refuse(~first, self.frame[columns[0]], locate, f"has a row already. {advice}")
        return labels

    def _matrix(self, key: list[str], others: list[str], *, by_state: bool) -> PolicyTable:
        # A column without a single number holds remarks. Were it an action, the sums would show it.
        others = [c for c in others if cells.parse_numbers(self.frame[c]).count()] or others
        down = self._check_once(key, "A long table's header is state,action,prob.")
        rows, across = down.keys.gather(down.codes), keys_of(others)
        if across.null_count() or across.is_duplicated().any():
            raise InputError(f"{self.name}: the headers {listing(others)} are not distinct labels.")
        matrix = np.column_stack([self._values(c, blank_is_zero=True) for c in others])
        if by_state:
            return PolicyTable.from_matrix(self.name, rows, across, matrix, positional=False)
        return PolicyTable.from_matrix(self.name, across, rows, matrix.T, positional=False)
