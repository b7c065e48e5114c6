"""Deterministic policies, given by the action to take in each row."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from offpolicy.log.labels import Labels, match
from offpolicy.log.log import Log
from offpolicy.log.probabilities import ProbabilityColumn
from offpolicy.policies.amounts import Amounts, Computed
from offpolicy.policies.context import Context, Recorded
from offpolicy.policies.formulas import Expression, Formula, is_row_wise, names_in
from offpolicy.policies.functions import RowFunction, as_actions, ask, label_columns, rows_for
from offpolicy.policies.propensities import ActionDistribution, Policy, Propensities
from offpolicy.policies.rowwise import Function, check_length
from offpolicy.policies.sql import Sql
from offpolicy.policies.table import check_possible
from offpolicy.support.errors import InputError, listing


@dataclass(frozen=True)
class ChoiceColumn:
    """A column with the action that the policy would take."""

    column: str
    complete = True

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        chosen = log.rows.read(log.rows.named(self.column, "the policy's choice"), Labels.of)
        return _certain(chosen, log, f"column {self.column!r}", behavior)


@dataclass(frozen=True)
class ChoiceFunction:
    """A function from a frame of rows to the action to take in each."""

    function: RowFunction
    name: str
    complete = True

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        answer = ask(self.function, rows_for(self.function, log))
        chosen = as_actions(label_columns(answer, self.name), log, self.name)
        return _certain(chosen, log, self.name, behavior)


@dataclass(frozen=True, eq=False)
class ChoiceArray:
    """The action to take in each row of the log, in the order in which it was written."""

    columns: list[pl.Series]
    complete = True

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        check_length((len(self.columns[0]),), log)
        order, name = log.rows.order, "the array of actions"
        columns = self.columns if order is None else [each.gather(order) for each in self.columns]
        return _certain(as_actions(columns, log, name), log, name, behavior)


def expression_of(source: Any) -> Expression | None:
    """A rule's source as an expression, if it is one."""
    if isinstance(source, str):
        return Sql.checked(source)
    return source if isinstance(source, pl.Expr) else None


def computed_rule(source: Any, context: Context) -> Policy:
    """The policy of a rule that is a function or an expression."""
    name = f"the rule {listing([source])}" if isinstance(source, str) else "the rule"
    function = source
    if (expression := expression_of(source)) is not None:
        function = Formula.of(
            expression, name, context, gives_labels=not context.continuous_actions
        )
        _check_inputs(function, context)
    if context.continuous_actions:
        return Amounts(Computed(function, name))
    if not isinstance(context, Recorded):
        return Function(partial(_one_hot, function, name))
    return ChoiceFunction(function, name)


def _check_inputs(formula: Formula, context: Context) -> None:
    """A rule that peeks at its own row's action or reward would get credit for the luck in them."""
    layout = context.layout
    if names_in(formula.expression) is None or not is_row_wise(formula.expression, layout):
        return
    actions = (*layout.columns_of("action"), *layout.action_parts)
    for role, columns in (("action", actions), ("reward", layout.columns_of("reward"))):
        for column in set(formula.columns.values()).intersection(columns):
            raise InputError(
                f"{column!r} is the log's {role} column, so {formula.name} cannot read it. A rule "
                "gives the action to take, from what is known before acting."
            )


def _one_hot(function: RowFunction, name: str, row: pl.DataFrame) -> pl.DataFrame:
    """A rule's choice for one row, as the distribution that an environment's player asks for."""
    chosen = Labels.of(label_columns(ask(function, row), name)[0], lambda _: name)
    return pl.DataFrame({str(chosen.seen[0]): [1.0]})


def _as_answers(chosen: Labels, actions: Labels) -> Labels:
    """False and true as the log's own words, where its actions are no and yes."""
    if actions.keys.dtype != pl.String or not chosen.keys.dtype.is_integer():
        return chosen
    if not chosen.keys.is_between(0, 1).all():
        return chosen
    spelling = {label.casefold(): label for label in actions.seen}
    # Beside other letters, N may be north.
    words = ("n", "y") if spelling.keys() <= {"n", "y"} else ("no", "yes")
    if spelling.keys().isdisjoint(words) or not spelling.keys().isdisjoint(("0", "1")):
        return chosen
    answers = pl.Series([spelling.get(word, word) for word in words])
    return Labels(chosen.codes, answers.gather(chosen.keys))


def _certain(chosen: Labels, log: Log, name: str, behavior: bool) -> Propensities:
    chosen = _as_answers(chosen, log.actions)
    agrees = match(log.actions.keys, chosen.keys, name)[log.actions.codes] == chosen.codes
    if behavior:
        check_possible(agrees.astype(np.float64), log, name)
    codes = chosen.codes[:, None]
    certain = np.broadcast_to(1.0, codes.shape)
    return Propensities.of(
        ProbabilityColumn(agrees), ActionDistribution(chosen.keys, codes, certain)
    )
