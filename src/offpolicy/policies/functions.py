"""A user's function of a frame of rows: what it is shown, and how its answer is read."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from offpolicy.log.labels import Labels, keys_of
from offpolicy.log.log import Log
from offpolicy.policies.formulas import Formula
from offpolicy.support.errors import InputError, listing
from offpolicy.support.tensors import to_numpy

RowFunction = Callable[[pl.DataFrame], Any]


def rows_for(function: RowFunction, log: Log) -> pl.DataFrame:
    return function.rows(log) if isinstance(function, Formula) else log.to_polars()


def ask(function: RowFunction, rows: pl.DataFrame) -> Any:
    """The function's answer. A model's method gets only the columns that it was fitted to."""
    fitted_to = getattr(getattr(function, "__self__", None), "feature_names_in_", None)
    if fitted_to is not None:
        if lacking := [name for name in fitted_to if name not in rows.columns]:
            raise InputError(
                f"The model was fitted to the columns {listing(lacking)}, which the log lacks. "
                f"Its columns are: {listing(rows.columns)}."
            )
        rows = rows.select(list(fitted_to))
    answer = function(rows)
    if isinstance(answer, pl.Expr):
        return Formula(answer, "the expression", {}, {})(rows)
    return answer[0] if _is_with_no_state(answer) else answer


def _is_with_no_state(answer: Any) -> bool:
    """Whether it is (actions, None), as Stable-Baselines3's `predict` gives."""
    is_pair = isinstance(answer, tuple) and len(answer) == 2
    return is_pair and answer[1] is None and getattr(answer[0], "ndim", 0) > 0


def label_columns(answer: Any, name: str) -> list[pl.Series]:
    """An answer of labels as one column, or as one for each part of an action."""
    if isinstance(answer, pl.Series):
        return [answer]
    if isinstance(answer, pl.DataFrame):
        return answer.get_columns()
    if isinstance(answer, list | tuple) and answer and isinstance(answer[0], str | tuple):
        return [_from_objects(answer)]  # NumPy would spell a gap 'None', and split the tuples.
    check_is_no_distribution(answer, name)
    try:
        values = to_numpy(answer)
    except (TypeError, ValueError) as error:
        raise InputError(f"The answer of {name} is not an array of actions.") from error
    if values.ndim not in (1, 2):
        raise InputError(f"{name} gave shape {values.shape}; it must give an action for each row.")
    columns = values.reshape(len(values), -1).T if values.size else [values.ravel()]
    return [_from_objects(each) if each.dtype == object else pl.Series(each) for each in columns]


def check_is_no_distribution(answer: Any, name: str) -> None:
    if hasattr(type(answer), "log_prob"):
        raise InputError(f"{name} gave a distribution, which is a policy without op.rule.")


def _from_objects(values: Any) -> pl.Series:
    is_gap = [value is None or str(value) in ("nan", "<NA>") for value in values]
    return keys_of(values).scatter(np.flatnonzero(is_gap), None)


def as_actions(columns: list[pl.Series], log: Log, name: str) -> Labels:
    """One action for each of the log's rows."""
    parts = len(log.layout.roles["action"]) if "action" in log.layout.named else 1
    if len(columns) not in (1, parts) or len(columns[0]) != log.steps:
        shape = (len(columns[0]), len(columns)) if len(columns) > 1 else (len(columns[0]),)
        raise InputError(
            f"For {log.steps:,} rows, {name} gave shape {shape}; it must give one action for each "
            "row. A function that gives probabilities is a policy as it is, without op.rule."
        )
    for column in columns:
        is_gap = (column.fill_nan(None) if column.dtype.is_float() else column).is_null()
        if is_gap.any():
            raise InputError(
                f"{log.rows.place(is_gap.arg_true()[0])}: {name} gives no action here, probably "
                "because a cell is empty. Say what it does then, as in: coalesce(map < 65, false)."
            )
    return Labels.combine(
        [Labels.of(each, lambda row: f"{log.rows.place(row)}, from {name}") for each in columns]
    )
