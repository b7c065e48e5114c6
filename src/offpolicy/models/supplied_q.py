"""The user's own action values, as a model that needs no fitting."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from offpolicy.log.labels import Labels, match
from offpolicy.policies.amounts import Amounts, Columns, Computed, as_amounts
from offpolicy.policies.amounts import ByRow as RowAmounts
from offpolicy.policies.context import Context
from offpolicy.policies.declared import ByRow
from offpolicy.policies.propensities import ActionDistribution
from offpolicy.policies.q_values import RowQ, parse_q
from offpolicy.policies.table import PolicyTable
from offpolicy.policies.tabulate import as_array, is_array
from offpolicy.scoring.q_values import QValues
from offpolicy.scoring.scored_log import Predictor, ScoredBlock, ScoredLog
from offpolicy.support.arrays import Array, Floats, Index, Ints, extremes
from offpolicy.support.errors import InputError, listing


@dataclass(frozen=True)
class SuppliedQ:
    q: float | RowQ | PolicyTable | Amounts
    """`Amounts` are one number for each row: the value of the target's continuous action."""

    @staticmethod
    def of(q: Any, context: Context) -> "SuppliedQ":
        """From a table in a policy's forms, an array [rows, actions], a function, or a number."""
        if isinstance(q, Real) or is_array(q):
            values = as_array(q, "q").ravel()
            may_be_constant = len(values) and np.isfinite(values[0]) and values[0] == values[-1]
            if may_be_constant and (values == values[0]).all():
                return SuppliedQ(float(values[0]))
        if context.continuous_actions:
            return SuppliedQ(_at_target(q, context))
        return SuppliedQ(parse_q(q, context))

    @property
    def needs_every_action(self) -> bool:
        """A constant's mean is known under any target."""
        return not isinstance(self.q, float | Amounts)

    def predict(self, scored: ScoredLog) -> Predictor:
        q = self.q
        if isinstance(q, Amounts):
            values = q.source.draws(scored.log, 1).mean(axis=(1, 2))
            return lambda block: QValues(values[block.rows], values[block.rows])
        if isinstance(q, RowQ):
            return _by_row(scored, *q.on(scored.log))
        if isinstance(q, PolicyTable):
            return _by_state(scored, q)
        return lambda block: QValues(*np.full((2, len(block.ratio)), q))


def _at_target(q: Any, context: Context) -> Amounts:
    """It stands for Q at the logged action too, as in obp."""
    if callable(q):
        return Amounts(Computed(q, "q"))
    if isinstance(q, str) and (column := context.layout.find(q)):
        return Amounts(Columns((column,)))
    values = q.values if isinstance(q, ByRow) else q
    if not is_array(values):
        raise InputError(
            "The actions are continuous, so q is the value of the target's action in each row: an "
            "array, a column's name or a function of the rows."
        )
    return Amounts(RowAmounts(as_amounts(values, "q"), "q"))


def _by_row(scored: ScoredLog, values: Array, actions: pl.Series | None) -> Predictor:
    if actions is None or not np.isfinite(extremes(values)).all():
        raise InputError("q must give a finite value for every action, shaped [rows, actions].")
    return _predictor(scored, actions, values.__getitem__)


def _by_state(scored: ScoredLog, table: PolicyTable) -> Predictor:
    log, dense = scored.log, np.zeros((len(table.totals), len(table.actions)))
    dense[table.state, table.action] = table.prob
    if table.states is None:
        return _by_row(scored, np.broadcast_to(dense, (log.steps, dense.shape[1])), table.actions)
    q, states = dense[table.locate_states(log, check_sums=False)], log.states.codes
    distribution, column = _target_distribution(scored, table.actions)
    if not (scored.target.by_state and len(distribution.probs) == len(q)):
        return _predictor(scored, table.actions, lambda rows: q.take(states[rows], 0))
    # The target has a line for each state too, so V is worked out once for each.
    v = _mean(q, column[distribution.codes], distribution.probs)
    logged = _columns(log.actions.keys, log.actions, table.actions)
    by_pair = q[log.pairs.state, logged[log.pairs.action]]
    return lambda block: QValues(log.pairs.take(by_pair, block.rows), v.take(states[block.rows]))


def _predictor(scored: ScoredLog, actions: pl.Series, q_of: Callable[[Index], Floats]) -> Predictor:
    """`q_of` gives [rows, actions]. Actions that the target does not name count as 0."""
    labels = scored.log.actions
    distribution, column = _target_distribution(scored, actions)
    logged = _columns(labels.keys, labels, actions)

    def at(block: ScoredBlock) -> QValues:
        q = q_of(block.rows)
        codes, probs = distribution.at(block.rows)
        taken = _picked(q, logged.take(labels.codes[block.rows])[:, None])
        return QValues(taken.ravel(), _mean(q, column.take(codes), probs))

    return at


def _target_distribution(scored: ScoredLog, actions: pl.Series) -> tuple[ActionDistribution, Ints]:
    assert scored.target.distribution is not None
    distribution = scored.target.distribution()
    return distribution, _columns(distribution.keys, None, actions)


def _picked(q: Floats, columns: Ints) -> Floats:
    return q.take(columns + np.arange(0, q.size, q.shape[1])[:, None])


def _mean(q: Floats, columns: Ints, probs: Array) -> Floats:
    return np.asarray(np.einsum("rk,rk->r", _picked(q, columns), probs))


def _columns(keys: pl.Series, in_use: Labels | None, actions: pl.Series) -> Ints:
    found = match(keys, actions, "q")
    if found.min() < 0 and (lacking := (found < 0) & (in_use.present if in_use else True)).any():
        raise InputError(f"q has no values for the actions {listing(keys.filter(lacking))}.")
    return np.maximum(found, 0)
