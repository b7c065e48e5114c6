"""A critic from the user's own action values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from offpolicy.estimators.case import Case
from offpolicy.estimators.critics import Guesses
from offpolicy.estimators.sums import Batch
from offpolicy.log.labels import match
from offpolicy.log.layout import Layout
from offpolicy.log.log import Block
from offpolicy.policies.rowwise import by_action, in_log_order
from offpolicy.policies.table import PolicyTable
from offpolicy.policies.tabulate import as_array, is_array, tabulate
from offpolicy.support.arrays import Array, Floats, Ints
from offpolicy.support.errors import InputError, listing


@dataclass(frozen=True)
class GivenCritic:
    """Q as a table in a policy's forms, an array [rows, actions], a function, or a number."""

    q: Any
    layout: Layout

    @cached_property
    def constant(self) -> float | None:
        """Q, if it is one number throughout. Its mean under any target is then known."""
        if not (isinstance(self.q, Real) or is_array(self.q)):
            return None
        values = as_array(self.q, "q").ravel()
        same = len(values) and np.isfinite(values[0]) and values[0] == values[-1]
        return float(values[0]) if same and (values == values[0]).all() else None

    @property
    def needs_every_action(self) -> bool:
        return self.constant is None

    def on(self, case: Case) -> Callable[[Block, Batch], Guesses]:
        log, q = case.log, self.q
        if (constant := self.constant) is not None:
            return lambda _, batch: Guesses(*np.full((2, len(batch.ratio)), constant))
        if callable(q):
            return _by_row(case, *by_action(q(log.to_polars()), log, "q"))
        if is_array(q) and (values := as_array(q, "q")).ndim > 1 and self._by_row(values, case):
            return _by_row(case, *by_action(in_log_order(values, log), log, "q"))
        return _by_state(case, tabulate(q, "q", self.layout, q=True))

    def _by_row(self, values: Floats, case: Case) -> bool:
        """Whether an array's first axis is the log's rows, rather than its states."""
        log = case.log
        if len(values) != log.rows.frame.height:
            return False
        if "state" not in self.layout.roles:
            return True
        # In a tiny log the two can coincide; an array that fits the states is a table.
        keys = log.states.keys
        return not (keys.dtype == pl.Int64 and keys.min() == 0 and keys.max() == len(values) - 1)


def _by_row(
    case: Case, values: Array, actions: pl.Series | None
) -> Callable[[Block, Batch], Guesses]:
    if actions is None or not np.isfinite(values).all():
        raise InputError("q must give a finite value for every action, shaped [rows, actions].")
    flat, width = np.ascontiguousarray(values).ravel(), len(actions)
    return _guesser(case, actions, lambda rows: np.arange(rows.start, rows.stop) * width, flat)


def _by_state(case: Case, table: PolicyTable) -> Callable[[Block, Batch], Guesses]:
    log, width = case.log, len(table.actions)
    dense = np.zeros(len(table.totals) * width)
    dense[table.state * width + table.action] = table.prob
    first = table.locate_states(log, check_sums=False) * width

    def firsts(rows: slice) -> Ints:
        if table.states is None:
            return np.zeros(rows.stop - rows.start, np.int64)
        return first.take(log.states.codes[rows])

    return _guesser(case, table.actions, firsts, dense)


def _guesser(
    case: Case, actions: pl.Series, firsts: Callable[[slice], Ints], flat: Floats
) -> Callable[[Block, Batch], Guesses]:
    """A row's Q of `actions[k]` is flat[firsts(row) + k]. The target's unnamed actions count 0."""
    log, target = case.log, case.target
    assert target.choices is not None
    logged = _columns(log.actions.keys, log.actions.present, actions)

    def mean(first: Ints, rows: slice) -> Floats:
        chosen = column.take(choices.codes[rows]) + first[:, None]
        return np.asarray(np.einsum("rk,rk->r", flat.take(chosen), choices.probs[rows]))

    choices = target.choices()
    column = _columns(choices.keys, np.ones(len(choices.keys), np.bool_), actions)

    def guess(block: Block, _: Batch) -> Guesses:
        first = firsts(block.rows)
        q = flat.take(first + logged.take(log.actions.codes[block.rows]))
        return Guesses(q, mean(first, block.rows))

    return guess


def _columns(keys: pl.Series, needed: Array, actions: pl.Series) -> Ints:
    found = match(keys, actions, "q")
    if (lacking := (found < 0) & needed).any():
        raise InputError(f"q has no values for the actions {listing(keys.filter(lacking))}.")
    return np.maximum(found, 0)
