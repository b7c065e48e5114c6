"""One design fitted to one target, once without each fold, and what it says of that fold's rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.models.cross_fitting import FOLDS
from offpolicy.models.fitted.bases import PIECE_ROWS
from offpolicy.models.fitted.decisions import Decisions
from offpolicy.models.fitted.designs import Design
from offpolicy.models.fitted.induction import (
    Equations,
    Induced,
    clip_bounds,
    induce,
    visits_by_stage,
)
from offpolicy.models.fitted.regressions import RewardFits, products_without_each_fold
from offpolicy.models.fitted.transitions import Reach, Transitions
from offpolicy.scoring.q_values import QValues
from offpolicy.support.arrays import Array, Floats, Ints

# In rows. Every step of the induction shrinks by the penalty, so a fit takes the first that leaves
# it stable.
_PENALTIES = 1.0, 10.0, 100.0, 1000.0
# Q changes with the steps left, so residuals are taken in this many stages of an episode.
_STAGES = 4
# Occupancy is followed for at most this many times the longest logged episode.
_MOST_LENGTHS = 20


@dataclass(frozen=True)
class LinearQ:
    design: Design
    by_fold: tuple[Induced, ...]
    horizon: int | None
    reach: Reach

    def values(self, decisions: Decisions, step: Ints, fold: Ints) -> QValues:
        """By the fit that did not see the row. `step` and `fold` are for the whole of its log."""
        found = []
        for piece in decisions.pieces(PIECE_ROWS):
            columns, means = self.design.columns(piece)
            steps_left, coefficients = (self.horizon or 0) - step[piece.rows], np.empty_like(means)
            for number, induced in enumerate(self.by_fold):
                own = fold[piece.rows] == number
                coefficients[own] = induced.at(np.maximum(steps_left[own], 1))
            found.append([np.einsum("rc,rc->r", each, coefficients) for each in (columns, means)])
        q, v = np.concatenate(found, axis=1, dtype=np.float64).clip(*self.reach.within(np.inf))
        return QValues(q, v)


@dataclass(frozen=True)
class HeldOut:
    """What a model says of the rows that it did not see."""

    first_values: Floats
    """[episode]: V at its start."""
    residuals: Array
    """[row, stage]: r + γ V′ − Q, with as many steps left as in that stage."""
    occupancy: Array
    """[row, stage]: how much the value owes to the row's residual."""
    shrinkage: float
    """How far the penalty has moved the value."""
    stopped: bool
    is_stable: bool


class _Solved(NamedTuple):
    equations: Equations
    induced: Induced
    duals: Floats
    """[stage, column]: how the value moves with Φᵀ W δ."""
    shrinkage: float
    is_stable: bool


def all_columns(design: Design, decisions: Decisions) -> tuple[Array, Array]:
    """`design.columns`, a piece at a time."""
    columns = means = np.empty(0)
    for piece in decisions.pieces(PIECE_ROWS):
        own, mean = design.columns(piece)
        if not piece.rows.start:
            columns = np.empty((len(decisions.states), own.shape[1]), np.float32)
            means = columns if design.by_ratios else np.empty_like(columns)
        columns[piece.rows], means[piece.rows] = own, mean
    return columns, means


def fit(
    design: Design,
    columns: Array,
    means: Array,
    ratios: Floats,
    rewards: RewardFits,
    transitions: Transitions,
) -> tuple[LinearQ, HeldOut]:
    """`ratios` weigh the rows, besides their sample weights."""
    onward = transitions.gamma * ratios * transitions.sample_weight
    onward *= transitions.stands_for * transitions.goes_on
    products = products_without_each_fold(columns, means, onward, transitions)
    stages, first = _stages(transitions), transitions.first_rows
    starting = transitions.sample_weight[first]
    start = np.average(means[first], axis=0, weights=starting)

    def solved(fold: int) -> _Solved:
        weights = onward * (transitions.fold != fold)
        for penalty in _PENALTIES:
            before, last = rewards.without(fold, penalty)
            sums = before.inverse, products[fold], before.coefficients, last.coefficients
            induced = induce(equations := Equations(*sums, columns, means, weights), transitions)
            visits, exploded = visits_by_stage(equations, induced, start, stages)
            if is_stable := not (induced.unstable or exploded):
                break
        duals = np.vstack([visits[:-1] @ before.inverse, visits[-1] @ last.inverse])
        # To first order, the penalty on all but the constant moves the value by this much.
        coefficients = induced.at(_steps_left(stages, transitions))
        shrinkage = -penalty * float((duals * coefficients)[:, 1:].sum())
        return _Solved(equations, induced, duals, shrinkage, is_stable)

    residuals, occupancy = np.zeros((2, len(transitions), len(stages)), np.float32)
    first_values, by_fold = np.zeros(len(first)), [solved(fold) for fold in range(FOLDS)]
    for fold, (equations, induced, duals, *_) in enumerate(by_fold):
        rows, own = transitions.held_out[fold], transitions.fold[first] == fold
        first_values[own] = means[first[own]] @ induced.at(transitions.horizon or 1)
        residuals[rows] = _residuals(equations, induced, stages, transitions)[rows]
        # A row has a say in the fits that saw it, and gets the mean of those.
        in_fit = columns @ (starting[~own].sum() / (FOLDS - 1) * duals.T).astype(np.float32)
        in_fit[rows] = 0.0
        occupancy += in_fit

    counted = np.repeat(transitions.stands_for[:, None], len(stages), axis=1)
    if transitions.horizon is not None:
        counted[:, -1] = transitions.at_horizon
    occupancy *= ratios[:, None] * counted
    fits = tuple(each.induced for each in by_fold)
    return LinearQ(design, fits, transitions.horizon, transitions.reach), HeldOut(
        first_values,
        residuals,
        occupancy,
        float(np.mean([each.shrinkage for each in by_fold])),
        any(each.stopped for each in fits),
        all(each.is_stable for each in by_fold),
    )


def _stages(transitions: Transitions) -> list[Ints]:
    """The steps of each, with about equal discounted weight. The last step is a stage alone."""
    if (horizon := transitions.horizon) is None:
        return [np.arange(_MOST_LENGTHS * transitions.longest)]
    discounts = transitions.gamma ** np.arange(horizon - 1)
    stage = (_STAGES * (discounts.cumsum() - discounts) / discounts.sum()).astype(np.int64)
    stage = np.minimum(stage, _STAGES - 1)
    return [*(np.flatnonzero(stage == each) for each in np.unique(stage)), np.array([horizon - 1])]


def _residuals(
    equations: Equations, induced: Induced, stages: list[Ints], transitions: Transitions
) -> Array:
    """[row, stage], each at the stage's middle step."""
    left = _steps_left(stages, transitions)
    next_left = np.maximum(left - 1, 1)
    now, then = induced.at(left), induced.at(next_left)
    low, high = np.array([clip_bounds(transitions, each) for each in next_left]).T
    ahead = np.roll((equations.means @ then.T).clip(low, high), -1, axis=0)
    ahead *= np.outer(transitions.gamma * transitions.goes_on, np.greater(left, 1))
    return np.asarray(transitions.reward[:, None] + ahead - equations.columns @ now.T)


def _steps_left(stages: list[Ints], transitions: Transitions) -> Ints:
    """At each stage's middle step. Without a horizon, more than any episode takes."""
    if transitions.horizon is None:
        return np.array([np.iinfo(np.int64).max])
    return np.array([transitions.horizon - _middle(steps, transitions.gamma) for steps in stages])


def _middle(steps: Ints, gamma: float) -> int:
    return round(float(np.average(steps, weights=gamma ** (steps - steps[0]))))
