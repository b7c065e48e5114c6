"""Wrappers with which a user says what a policy means, where its values cannot show that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from offpolicy.support.errors import InputError


@dataclass(frozen=True, eq=False)
class ByRow:
    values: Any


@dataclass(frozen=True, eq=False)
class ByState:
    values: Any


@dataclass(frozen=True, eq=False)
class Rule:
    source: Any


@dataclass(frozen=True, eq=False)
class LogProb:
    source: Any


def rule(choose: Callable[[pl.DataFrame], Any] | pl.Expr | str | Any) -> Rule:
    """A deterministic policy, given by the action that it takes in each row.

    Actions are labels of any kind, spelled as in the log; true and false are 1 and 0. Continuous
    actions are [rows] or [rows, parts]; [rows, draws, parts] are draws of a stochastic policy.

    Args:
        choose: A function of a Polars frame of rows, such as `model.predict`; a Polars expression,
            such as `pl.col("map") < 65`; a SQL expression, such as "map < 65"; or an array of
            actions. A PyTorch module, or an agent of Stable-Baselines3 or d3rlpy, is given the
            columns `obs_0`, `obs_1`, ... as an array, and an agent does not explore.
    """
    if isinstance(choose, Rule):
        return choose
    source = getattr(choose, "predict", choose)
    if not (callable(source) or isinstance(source, pl.Expr | str | ByRow | ByState)):
        _check_is_array(source, "op.rule takes a function, an expression or an array of actions")
    return Rule(source)


def log_prob(source: Callable[[pl.DataFrame], Any] | pl.Expr | Any) -> LogProb:
    """A policy given by natural logarithms of its probabilities or densities.

    Args:
        source: A function of a Polars frame of rows, a PyTorch module, a Polars expression, or an
            array with a line for each row. It gives [rows] for the logged actions, or [rows,
            actions] as `log_softmax` does.
    """
    if isinstance(source, LogProb):
        return source
    if callable(source) or isinstance(source, pl.Expr | ByRow):
        return LogProb(source)
    _check_is_array(source, "op.log_prob takes a function, an expression or an array")
    return LogProb(ByRow(source))


def by_row(array: Any) -> ByRow:
    """Says that an array has a line for each row of the log, in the order in which it was written.

    It is [row, action], as a policy or as `q`; or [row], the probability of each logged action.
    Each row's action is `rule(by_row(array))`.
    """
    _check_is_array(array, "op.by_row takes an array with a line for each row")
    return ByRow(array)


def by_state(array: Any) -> ByState:
    """Says that line i of an array belongs to state i.

    It is [state, action], as a policy or as `q`; or [state], the action to take.
    """
    _check_is_array(array, "op.by_state takes an array with a line for each state")
    if hasattr(array, "iloc") and list(array.index) != list(range(len(array))):
        raise InputError("This pandas object has states in its index: leave out by_state.")
    return ByState(array)


def _check_is_array(array: object, expected: str) -> None:
    has_lines = hasattr(array, "__array__") and getattr(array, "ndim", 1) > 0
    if not (has_lines or isinstance(array, list | tuple)):
        raise InputError(f"{expected}, not {type(array).__name__}.")
