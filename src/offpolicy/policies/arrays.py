"""Arrays to policies: of probabilities or of actions, by row or by state."""

from typing import Any

import numpy as np
import polars as pl

from offpolicy.log.labels import Labels
from offpolicy.policies import amounts
from offpolicy.policies.context import Context, whole_log
from offpolicy.policies.declared import ByRow, ByState
from offpolicy.policies.functions import label_columns
from offpolicy.policies.indexing import check_in_memory, indexed, lines_are_rows
from offpolicy.policies.propensities import Policy
from offpolicy.policies.rowwise import RowArray, is_whole
from offpolicy.policies.rules import ChoiceArray
from offpolicy.policies.table import PolicyTable
from offpolicy.policies.tabulate import tabulate
from offpolicy.policies.whole_numbers import unambiguous
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError
from offpolicy.support.tensors import to_numpy

# Floats whose sum is this near to 1 were meant as one distribution, and are checked as that.
_NEARLY_A_DISTRIBUTION = 0.1
_EITHER_RULE = "op.rule(op.by_row(array)) or op.rule(op.by_state(array))"


def from_array(form: Any, role: str, context: Context) -> Policy:
    """From an array, bare or wrapped, or a pandas object whose index may only count its rows."""
    name = f"The {role} policy"
    form = indexed(form, name, context)
    if isinstance(form, ByRow):
        check_in_memory(context)
        return unambiguous(RowArray(form.values), role, context)
    if isinstance(form, ByState):
        if _as_numpy(form.values, name).ndim == 1:
            return _actions_by_state(form.values, name)
        return tabulate(form, name, context.layout)
    if getattr(form, "ndim", 1) == 1:
        _check_is_not_by_row(form, name, context)
    return tabulate(form, name, context.layout)


def rule_from_array(form: Any, role: str, context: Context) -> Policy:
    """From an array of actions."""
    name = f"The {role} policy"
    if context.continuous_actions:
        return amounts.Amounts(_amounts(form, context))
    if isinstance(form, ByState):
        return _actions_by_state(form.values, name)
    columns = label_columns(form.values if isinstance(form, ByRow) else form, name)
    may_be_by_state = not isinstance(form, ByRow) and "state" in context.layout.roles
    if may_be_by_state and not lines_are_rows(columns[0].to_numpy(), context, _EITHER_RULE):
        return _actions_by_state(form, name)
    check_in_memory(context)
    return ChoiceArray(columns)


def _amounts(form: Any, context: Context) -> amounts.Source:
    is_declared = isinstance(form, ByRow | ByState)
    actions = amounts.as_amounts(form.values if is_declared else form, "the rule")
    by_state = isinstance(form, ByState)
    if not is_declared and "state" in context.layout.roles:
        by_state = not lines_are_rows(actions, context, _EITHER_RULE)
    if by_state:
        return amounts.ByState(actions)
    check_in_memory(context)
    return amounts.ByRow(actions)


def _as_numpy(values: Any, name: str) -> Array:
    try:
        return to_numpy(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a rectangular array.") from error


def _actions_by_state(values: Any, name: str) -> PolicyTable:
    columns = label_columns(values, name)
    if columns[0].is_empty():
        raise InputError(f"{name} is empty.")
    if columns[0].dtype.is_float() and not is_whole(columns[0].to_numpy()):
        raise InputError(
            f"{name} has one fraction for each state. Give each state's action, or an array "
            "[state, action] of probabilities."
        )
    actions = Labels.combine(
        [Labels.of(each, lambda state: f"{name}, state {state}") for each in columns]
    )
    index = np.arange(len(columns[0]))
    states = Labels(index, pl.Series(index))
    return PolicyTable.from_entries(name, states, actions, np.ones(len(index)))


def _check_is_not_by_row(form: Any, name: str, context: Context) -> None:
    """A bare array of one axis is one distribution, or each state's action: never each row's."""
    if len(form) < 2:
        return
    values = _as_numpy(form, name)
    if values.dtype.kind == "f" and abs(values.sum() - 1) < _NEARLY_A_DISTRIBUTION:
        return
    if values.dtype.kind == "f" and not is_whole(values):
        log = whole_log(context)
        if log is not None and log.steps == len(values):
            if context.continuous_actions:
                raise InputError(
                    f"{name} has a number for each row. If it is the action to take, write "
                    "op.rule(op.by_row(array)); if the density at the logged one, op.by_row(array)."
                )
            raise InputError(
                f"{name} sums to {values.sum():.6g}, so it is not one distribution. If it holds "
                "the probability of each row's logged action, write op.by_row(array)."
            )
        return
    each_row = "op.rule(op.by_row(array)) for each row's action"
    as_column = "or add it to the log as target_prob if it is each logged action's probability"
    each_state = "op.by_state(array) for each state's"
    if lines_are_rows(values, context, f"{each_row}, {each_state}, {as_column}"):
        raise InputError(
            f"{name} has a label or whole number for each of the log's rows. Write {each_row}, "
            f"{as_column}."
        )
