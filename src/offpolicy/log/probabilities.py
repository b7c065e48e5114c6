"""The probability that a policy gives to each row's logged action."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.log.cells import Locate, finite_numbers, numbers, refuse
from offpolicy.support.arrays import Array, extremes

# Dividing by anything smaller could overflow.
SMALLEST_BEHAVIOR = 1e-300
# Softmax in float32 can overshoot 1 by this much.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class ProbabilityColumn:
    values: Array
    in_logs: bool = False


def checked(
    column: pl.Series,
    locate: Locate,
    *,
    behavior: bool,
    in_logs: bool,
    density: bool,
    of_lists: bool = False,
) -> Array:
    """A column's probabilities. The behavior's cannot be 0: it did take the action."""
    values = numbers(column, locate)
    low, high = map(float, extremes(values))
    role = "behavior" if behavior else "target"
    never = (
        "says that the behavior policy never takes an action that it took. The number may have "
        "been rounded, or be another action's."
    )
    if not high < np.inf:
        advice = "is not a finite number. A missing probability is never guessed."
        refuse(~(values < np.inf), column, locate, advice)
    if in_logs:
        if behavior and low == -np.inf:
            refuse(values == low, column, locate, never)
        return values
    if low < 0:
        advice = f"is negative. If these are logarithms, pass --column {role}_logp={column.name}."
        if of_lists:
            advice = "is negative. If these are logarithms, give their exponentials."
        refuse(values < 0, column, locate, advice)
    if high > (1e7 if density else 1 + _ROUNDING):
        advice = (
            f"is too large for a density. Give logarithms, as {role}_logp."
            if density
            else "is above 1. If these are percentages, divide them by 100 or write them with "
            "'%'; if they are densities of continuous actions, pass --density (density=True)."
        )
        if of_lists:
            advice = advice.partition(";")[0] + "."
        refuse(values > (1e7 if density else 1 + _ROUNDING), column, locate, advice)
    if behavior and low < SMALLEST_BEHAVIOR:
        tiny = "is too small to divide by. " + (
            "Give each slot's draw_prob." if of_lists else "Give logarithms, as behavior_logp."
        )
        refuse(values == low, column, locate, never if low == 0 else tiny)
    return values


def inverted(column: pl.Series, locate: Locate, *, density: bool) -> Array:
    """The behavior's probabilities, from a column of 1 over each."""
    values = finite_numbers(column, locate)
    least = 0 if density else 1 - _ROUNDING
    if not extremes(values)[0] > least:
        advice = (
            "is not 1 over a probability. If these are probabilities, pass --column "
            f"behavior_prob={column.name}. Stabilized or normalized weights cannot serve."
        )
        refuse(values <= least, column, locate, advice)
    return np.divide(1.0, values, dtype=np.float64)
