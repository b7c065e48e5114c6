"""A critic from the user's own action values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from offpolicy.estimators.case import Case
from offpolicy.estimators.critics import Guesser, Guesses
from offpolicy.estimators.sums import Batch
from offpolicy.log.labels import Labels, match
from offpolicy.log.layout import Layout
from offpolicy.log.log import Block
from offpolicy.policies.forms import is_by_row
from offpolicy.policies.rowwise import by_action, in_log_order
from offpolicy.policies.scores import Choices
from offpolicy.policies.table import PolicyTable
from offpolicy.policies.tabulate import as_array, is_array, tabulate
from offpolicy.support.arrays import Array, Floats, Ints, extremes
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

    def on(self, case: Case) -> Guesser:
        log, q = case.log, self.q
        if (constant := self.constant) is not None:
            return lambda _, batch: Guesses(*np.full((2, len(batch.ratio)), constant))
        if callable(q):
            return _by_row(case, *by_action(q(log.to_polars()), log, "q"))
        if is_array(q) and is_by_row(values := as_array(q, "q"), self.layout, log):
            return _by_row(case, *by_action(in_log_order(values, log), log, "q"))
        return _by_state(case, tabulate(q, "q", self.layout, q=True))


def _by_row(case: Case, values: Array, actions: pl.Series | None) -> Guesser:
    if actions is None or not np.isfinite(extremes(values)).all():
        raise InputError("q must give a finite value for every action, shaped [rows, actions].")
    return _guesser(case, actions, values.__getitem__)


def _by_state(case: Case, table: PolicyTable) -> Guesser:
    log, dense = case.log, np.zeros((len(table.totals), len(table.actions)))
    dense[table.state, table.action] = table.prob
    if table.states is None:
        return _by_row(case, np.broadcast_to(dense, (log.steps, dense.shape[1])), table.actions)
    q, states = dense[table.locate_states(log, check_sums=False)], log.states.codes
    choices, column = _choices(case, table.actions)
    if choices.line is not states:
        return _guesser(case, table.actions, lambda rows: q.take(states[rows], 0))
    v = _mean(q, column[choices.codes], choices.probs)
    logged = _columns(log.actions.keys, log.actions, table.actions)
    by_pair = q[log.pairs.state, logged[log.pairs.action]]
    return lambda block, _: Guesses(log.pairs.take(by_pair, block.rows), v.take(states[block.rows]))


def _guesser(case: Case, actions: pl.Series, q_of: Callable[[slice], Floats]) -> Guesser:
    """`q_of` gives [rows, actions]. Actions that the target does not name count as 0."""
    labels, (choices, column) = case.log.actions, _choices(case, actions)
    logged = _columns(labels.keys, labels, actions)

    def guess(block: Block, _: Batch) -> Guesses:
        q, (codes, probs) = q_of(block.rows), choices.at(block.rows)
        taken = _picked(q, logged.take(labels.codes[block.rows])[:, None])
        return Guesses(taken.ravel(), _mean(q, column.take(codes), probs))

    return guess


def _choices(case: Case, actions: pl.Series) -> tuple[Choices, Ints]:
    assert case.target.choices is not None
    choices = case.target.choices()
    return choices, _columns(choices.keys, None, actions)


def _picked(q: Floats, columns: Ints) -> Floats:
    return q.take(columns + np.arange(0, q.size, q.shape[1])[:, None])


def _mean(q: Floats, columns: Ints, probs: Array) -> Floats:
    return np.asarray(np.einsum("rk,rk->r", _picked(q, columns), probs))


def _columns(keys: pl.Series, in_use: Labels | None, actions: pl.Series) -> Ints:
    found = match(keys, actions, "q")
    if found.min() < 0 and (lacking := (found < 0) & (in_use.present if in_use else True)).any():
        raise InputError(f"q has no values for the actions {listing(keys.filter(lacking))}.")
    return np.maximum(found, 0)
