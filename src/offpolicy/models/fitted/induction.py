"""Backward induction with a linear Q, in the space of its coefficients.

With Φ the columns of the logged actions and Φ′ their mean under the target at the next state,

    θ_h = (Φᵀ W Φ + λ)⁻¹ Φᵀ W (r + γ clip(Φ′ θ_h−1)),  θ_0 = 0,

where h counts the steps left. Without the clip each step is one small product of sums over rows.
The clip keeps V within the possible returns, and so θ bounded. Only the few rows that come near
those bounds are visited at every step. A fit that needs the clip for many rows
is unstable, and the caller tries a larger λ.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from offpolicy.models.fitted.transitions import Transitions
from offpolicy.sums.returns import Interval
from offpolicy.support.arrays import Array, Floats, Ints

# Every row is looked at, for those near the bounds and for whether V has settled, after this many
# steps, or once the steps have grown by this share: V moves ever more slowly.
_STEPS_BETWEEN_LOOKS, _GROWTH_BETWEEN_LOOKS = 16, 0.4
# V is clipped this share of the logged returns' range beyond its bounds. At the bounds themselves,
# clipping would cut off half of the noise around a target that earns the most possible.
_MARGIN = 0.1
# In the same units. Rows past the first are clipped at every step until the next look. If any other
# has passed the second by then, those steps are taken again.
_WATCHED, _ESCAPED = 0.085, 0.2
# A fit is unstable if more than the second share of the rows are past the first.
_CROWDED, _MOST_CROWDED = 0.05, 0.15
# V has settled once it moves between looks by less than this share of the returns' spread.
_SETTLED = 3e-4
# Besides two for each logged step. A chain that needs more is taken as one that never ends.
_MOST_STEPS = 2000
# With a discount, this many times 1 / (1 − γ) steps leave a thousandth of the value. It is capped.
_DISCOUNTED_HORIZONS, _MOST_DISCOUNTED_STEPS = 7, 10_000
# A fit blurs the step, so where that is an input, V takes longer than the horizon to settle.
_HORIZONS_WHEN_TIMED = 4
# Occupancy is followed until this share of it is left, or until it has grown this many times over.
_FADED, _EXPLODED = 1e-3, 100


@dataclass(frozen=True)
class Equations:
    """Of one fold's fit."""

    inverse: Floats
    """(Φᵀ W Φ + λ)⁻¹."""
    onward: Floats
    """γ Φᵀ W Φ′."""
    reward: Floats
    """The coefficients of the reward."""
    last_reward: Floats
    """Those of the reward at the horizon, which may be of another kind."""
    columns: Array
    means: Array
    """The columns' mean under the target, at each row's own state."""
    weights: Floats
    """[row]: γ W where the fit has the row and a next state follows, and else 0."""


@dataclass(frozen=True)
class Induced:
    coefficients: Array
    """[steps left − 1, column]. The last line serves for any more steps."""
    clipped: Ints
    """The rows whose next value was clipped at the last step."""
    stopped: bool = False
    """V never settled, and was stopped at the longest logged length."""
    unstable: bool = False
    """It was given up, and has the coefficients from before it ran into the bounds."""

    def at(self, steps_left: Array | int) -> Array:
        return np.asarray(self.coefficients[np.minimum(steps_left, len(self.coefficients)) - 1])


def clip_bounds(transitions: Transitions, steps: float, margin: float = _MARGIN) -> Interval:
    low, high = transitions.reach.within(steps)
    margin *= min(high - low, transitions.range_of_returns)
    return low - margin, high + margin


def induce(equations: Equations, transitions: Transitions) -> Induced:
    step = (equations.inverse @ equations.onward).astype(np.float32)
    last = _last_step(transitions)
    tolerance = _SETTLED * (transitions.returns.std() or np.abs(transitions.returns).max())
    found = [equations.last_reward.astype(np.float32)]
    values, settled = equations.means @ found[0], False

    def beyond(values: Array, steps: int, margin: float) -> Ints:
        """The rows of the fit whose next value is past the bounds by more than this."""
        low, high = clip_bounds(transitions, steps, margin)
        within = (values[1:] >= low) & (values[1:] <= high)
        return np.flatnonzero(~within & (equations.weights[:-1] > 0))

    watched = beyond(values, 1, _WATCHED)
    while len(found) < last and not settled:
        count = max(_STEPS_BETWEEN_LOOKS, int(_GROWTH_BETWEEN_LOOKS * len(found)))
        steps = min(len(found) + count, last)
        with np.errstate(over="ignore", invalid="ignore"):
            ahead = [*_steps(equations, transitions, step, watched, found[-1], len(found), steps)]
            following = equations.means @ ahead[-1]
        if len(beyond(following, steps, _CROWDED)) > _MOST_CROWDED * len(transitions):
            kept = found if transitions.horizon else found[-1:]
            return Induced(np.array(kept), np.zeros(0, np.int64), unstable=True)
        if len(np.setdiff1d(beyond(following, steps, _ESCAPED), watched, assume_unique=True)):
            watched = np.union1d(watched, beyond(following, steps, _WATCHED))
            continue
        found += ahead
        moved = np.abs(following - values)[transitions.first_rows].mean()
        settled = moved <= tolerance and len(found) >= transitions.longest_wait
        values, watched = following, beyond(following, steps, _WATCHED)
    clipped = beyond(values, len(found), _MARGIN)
    if transitions.horizon is not None:
        return Induced(np.array(found), clipped)
    is_open = transitions.reach.most_steps == np.inf
    stopped = not settled and is_open and transitions.gamma**last > _FADED
    return Induced(np.array([found[transitions.longest - 1 if stopped else -1]]), clipped, stopped)


def _last_step(transitions: Transitions) -> int:
    if transitions.horizon is not None:
        return transitions.horizon
    if transitions.reach.most_steps < np.inf:
        return _HORIZONS_WHEN_TIMED * transitions.longest
    if transitions.gamma == 1:
        return _MOST_STEPS + 2 * transitions.longest
    faded = math.ceil(_DISCOUNTED_HORIZONS / (1 - transitions.gamma))
    return min(faded, _MOST_DISCOUNTED_STEPS + 2 * transitions.longest)


def _steps(
    equations: Equations,
    transitions: Transitions,
    step: Array,
    watched: Ints,
    coefficients: Array,
    first: int,
    stop: int,
) -> Iterator[Array]:
    ahead, reward = equations.means[watched + 1], equations.reward.astype(np.float32)
    inverse = equations.inverse.astype(np.float32)
    for left in range(first, stop):
        values = ahead @ coefficients
        cut_off = values.clip(*clip_bounds(transitions, left)) - values
        coefficients = reward + step @ coefficients
        if len(own := np.flatnonzero(cut_off)):
            amounts = (cut_off[own] * equations.weights[watched[own]]).astype(np.float32)
            coefficients += inverse @ (amounts @ equations.columns[watched[own]])
        yield coefficients


def visits_by_stage(
    equations: Equations, induced: Induced, start: Floats, stages: Sequence[Ints]
) -> tuple[Floats, bool]:
    """[stage, column]: the mean of the columns under the target, times its discounted survival.

    It is how the value moves with θ in those steps. A clipped row passes nothing on. The flag is
    whether it grew without bound.
    """
    rows = induced.clipped
    weighted = equations.columns[rows] * equations.weights[rows, None].astype(np.float32)
    onward = equations.onward - weighted.T @ equations.means[rows + 1]
    step = (onward.T @ equations.inverse).astype(np.float32)
    visits, size = start.astype(np.float32), np.abs(start).sum()
    totals = np.zeros((len(stages), len(start)))
    for total, steps in zip(totals, stages, strict=True):
        for _ in steps:
            if not _FADED * size < (left := np.abs(visits).sum()) < _EXPLODED * size:
                return totals, not left < size
            total += visits
            visits = step @ visits
    return totals, False
