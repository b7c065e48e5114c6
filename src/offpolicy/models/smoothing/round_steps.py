"""Steps in the reward at round numbers, as where buyers read only a price's left digits.

A kernel smooths such steps away, and a target of 9.99 sits at the very top of one. Beside a smooth
curve they are a sawtooth in the action, whose one size all rows help to fit.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from offpolicy.scoring.groups import GROUPS
from offpolicy.support.arrays import Floats, Ints, sum_by

_PERIODS = (1.0, 10.0, 100.0)
# The behavior must vary an action by this many periods, as a standard deviation. A longer step is
# for the curve to find.
_LEAST_PERIODS = 0.7
# A target in this last share of a period was put there on purpose, so a step is to be expected.
_JUST_UNDER = 0.06
# For any other target, a step counts from this many standard errors, and else widens the interval.
_SHOWN = 3.0
# A sawtooth of evenly spread actions has a standard deviation of 0.29. Prices on a grid have none.
_LEAST_SPREAD = 0.2


@dataclass(frozen=True)
class RoundSteps:
    period: float
    size: float
    """The rise of the reward over a period, which it loses again at each round number."""
    error: float
    """How far the target's value may be off for all that."""

    def at(self, actions: Floats) -> Floats:
        return self.size * _sawtooth(actions, self.period)


def is_just_under_round(target: Floats) -> bool:
    """Whether most of these end in 9, as 9.99, 4.95 and 199 do."""
    return any(_is_just_under(target, period) for period in _PERIODS)


def periods_within(logged: Floats, spread: float) -> list[float]:
    """Those that a log can show, whose behavior varies a row's action this widely."""
    periods = [each for each in _PERIODS if spread >= _LEAST_PERIODS * each]
    return [each for each in periods if _sawtooth(logged, each).std() > _LEAST_SPREAD]


def fit_round_steps(
    periods: list[float],
    logged: Floats,
    target: Floats,
    left: Floats,
    smooth: Floats,
    weights: Floats,
    group: Ints,
) -> tuple[RoundSteps, ...]:
    """`left` is what the context leaves of each reward, and `smooth` has columns for its trend."""
    teeth = [_sawtooth(logged, each) for each in periods]
    waves = [wave(2 * np.pi * logged / each) for each in periods for wave in (np.sin, np.cos)]
    fit = partial(_coefficients, y=left, weights=weights, group=group)
    sizes, errors = fit(np.column_stack([*teeth, smooth]))
    # A smooth wave of the same period must not pass for a step where none is expected.
    sharp_sizes, sharp_errors = fit(np.column_stack([*teeth, *waves, smooth]))
    found = []
    for place, period in enumerate(periods):
        size, error = float(sizes[place]), float(errors[place])
        is_shown = abs(sharp_sizes[place]) > _SHOWN * sharp_errors[place]
        if not (is_shown or _is_just_under(target, period)):
            size, error = 0.0, math.sqrt(max(size**2 - error**2, 0.0))
        of_target = abs(float(np.average(_sawtooth(target, period), weights=weights)))
        found.append(RoundSteps(period, size, error * of_target))
    return tuple(found)


def _coefficients(
    columns: Floats, y: Floats, weights: Floats, group: Ints
) -> tuple[Floats, Floats]:
    """Of a weighted regression with an intercept, and their standard errors by groups."""
    design = np.column_stack([columns, np.ones(len(y))])
    weighted = design * weights[:, None]
    inverse = np.linalg.pinv(weighted.T @ design, hermitian=True)
    found = inverse @ (y @ weighted)
    residuals = y - design @ found
    pulls = np.array([sum_by(group, each * residuals, GROUPS) for each in weighted.T])
    return found, np.linalg.norm(inverse @ pulls, axis=1)


def _is_just_under(target: Floats, period: float) -> bool:
    is_under = (_sawtooth(target, period) > 0.5 - _JUST_UNDER) & (target > 0)
    return bool(is_under.mean() > 0.5)


def _sawtooth(actions: Floats, period: float) -> Floats:
    return np.asarray(actions / period % 1 - 0.5)
