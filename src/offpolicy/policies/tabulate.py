"""Files, frames, arrays and dicts to policy tables."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl

from offpolicy.log.labels import Labels, keys_of
from offpolicy.log.layout import Layout
from offpolicy.policies.declared import ByRow, ByState, LogProb, Rule
from offpolicy.policies.rounding import are_distributions
from offpolicy.policies.sheets import Sheet, check_distinct
from offpolicy.policies.table import PolicyTable
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.errors import InputError
from offpolicy.support.roles import PROBABILITY_NAMES, plain_name
from offpolicy.support.tensors import to_numpy


def tabulate(source: Any, name: str, layout: Layout | None, *, q: bool = False) -> PolicyTable:
    """A policy table from any of its forms; with `q`, action values in the same forms."""
    if isinstance(source, PolicyTable):
        return source
    if isinstance(source, Real):
        raise InputError(f"{name} is the number {source}. For even chances, write uniform:N.")
    if isinstance(source, ByState):
        return _from_array(source.values, name, layout, q)
    if isinstance(source, ByRow | LogProb | Rule | pl.Expr) or callable(source):
        raise InputError(f"{name} is given row by row. Here it must be a table of states.")
    source = _with_its_index(source, layout)
    if isinstance(source, Mapping) and not _is_columns(source):
        return _from_mapping(source, name, layout, q)
    if is_array(source):
        return _from_array(source, name, layout, q)
    return Sheet(source, name, layout, q).table()


def is_array(source: object) -> bool:
    if isinstance(source, list | tuple):
        return not (source and isinstance(source[0], Mapping))  # Row dicts make a table.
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
    if _rows_are_distributions(source):  # Whatever its columns are called, they are actions.
        return source.to_dict("index")
    names = {plain_name(name) for name in (*source.columns, *source.index.names)}
    if names & known or source.index.nlevels > 1 or names & set(PROBABILITY_NAMES):
        return source
    return source.rename_axis("state")


def _rows_are_distributions(frame: Any) -> bool:
    """For a pandas frame with a column called "state" or "action", and states in its index."""
    if not {"state", "action"}.intersection(map(plain_name, frame.columns)):
        return False
    if set(map(plain_name, frame.columns)).intersection(PROBABILITY_NAMES) or frame.empty:
        return False
    is_numeric = all(dtype.kind in "iuf" for dtype in frame.dtypes)
    if not is_numeric or not frame.index.is_unique:
        return False
    matrix = frame.to_numpy(float)
    has_labels = frame.index.dtype.kind not in "iu"
    return are_distributions(matrix) and (has_labels or bool((matrix % 1).any()))


def as_array(source: object, name: str) -> Floats:
    try:
        return np.asarray(to_numpy(source), np.float64)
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
            "probabilities as floats (1.0), or actions as op.by_state(array) or "
            "{state: {action: 1.0}}."
        )
    return False


def _from_array(source: Any, name: str, layout: Layout | None, q: bool) -> PolicyTable:
    if is_array(source) and len(source) and not is_array(source[0]):
        return _from_mapping(dict(enumerate(to_numpy(source).tolist())), name, layout, q, True)
    matrix = as_array(source, name)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{name} has shape {matrix.shape}; it must be indexed [state, action].")
    _check_values(matrix, name, q)
    states, actions = (pl.Series(np.arange(size)) for size in matrix.shape)
    named = hasattr(source, "columns")
    if named:
        actions = keys_of(source.columns)
    stateless = len(matrix) == 1 and layout is not None and "state" not in layout.roles
    return PolicyTable.from_matrix(
        name, None if stateless else states, actions, matrix, positional=not named
    )


def _from_mapping(
    source: Mapping[Any, Any], name: str, layout: Layout | None, q: bool, positional: bool = False
) -> PolicyTable:
    if not source:
        raise InputError(f"{name} is empty.")
    source = {key: _plain(value) for key, value in source.items()}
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
    check_distinct(table, lambda _: name, "Two keys may be one label, as 1 and '1' are.")
    return table


def _plain(value: Any) -> Any:
    """A tensor as a number or a list of them."""
    return to_numpy(value).tolist() if hasattr(value, "detach") else value
