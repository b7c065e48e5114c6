"""A critic fitted to feature columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.estimators.case import Case
from offpolicy.estimators.critics import Guesser, Guesses, row_by_row
from offpolicy.estimators.features import feature_matrix, without_gaps
from offpolicy.estimators.learners import FOLDS, Fold, folds
from offpolicy.kernels.episodes import trace_back
from offpolicy.log.labels import match
from offpolicy.support.arrays import Array, Flags, Floats, Ints, divide, frozen, sum_by
from offpolicy.support.progress import progress

_SWEEPS = 2
_MOST_INDICATORS = 64
_MOST_LINEAR_FEATURES = 256

# From rows, actions and the target's probabilities of them, to Q.
_Q = Callable[[Ints, Array, Array], Floats]


@dataclass(frozen=True)
class LearnedCritic:
    """Q by regression: on the logged returns, then on returns corrected toward the target."""

    features: tuple[str, ...]
    learner: Any
    needs_every_action = True

    def on(self, case: Case) -> Guesser:
        log, batch = case.log, case.batch(case.log.block())
        inputs, capped = _Inputs(case, self.features, self.learner), np.minimum(batch.ratio, 1.0)
        q, v = np.zeros((2, log.steps))
        sweeps = _SWEEPS if batch.longest > 1 else 1
        with progress("Fitting Q", FOLDS * sweeps) as advance:
            for fold in folds(log, case.seed):
                guesses, traces = Guesses(0 * q, 0 * v), np.ones(log.steps)
                for sweep in range(1, sweeps + 1):
                    # Retrace's target: Q plus the later residuals, damped by capped ratios.
                    residuals = guesses.residuals(batch.starts, case.reward, case.gamma)
                    trace_back(batch.starts, frozen(case.gamma * traces), residuals)
                    fitted = inputs.fit(fold, (guesses.q + residuals)[fold.train])
                    guesses = inputs.guess(fitted, fold.held if sweep == sweeps else fold.train)
                    traces = capped
                    advance(1)
                q, v = q + guesses.q, v + guesses.v
        return row_by_row(q, v)


class _Inputs:
    """What the learner sees: features, step, action, its target probability, and a linear guess.

    The guess is from a ridge regression for each action. One learner for all actions is slow to
    find how features and actions interact, and a linear one never does.
    """

    def __init__(self, case: Case, features: Sequence[str], learner: Any) -> None:
        log, self._learner = case.log, learner
        context = feature_matrix(log, features)
        if log.steps > log.episodes:
            context = np.column_stack([context, log.places()[1]])
        filled = without_gaps(context)
        self._context = context if learner is None else filled
        linear = filled[:, :_MOST_LINEAR_FEATURES]
        standard = divide(linear - linear.mean(axis=0), linear.std(axis=0)).clip(-5, 5)
        # The constant is large so that the ridge hardly shrinks it.
        self._linear = np.column_stack([standard, np.full(log.steps, np.sqrt(linear.shape[1]))])

        assert case.target.choices is not None
        self._choices, self._logged = case.target.choices(), log.actions.codes
        self._chosen = match(self._choices.keys, log.actions.keys, "the log")
        self._chance = case.target.probabilities(slice(None))
        counts = np.bincount(self._logged)
        self._common = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        self._common = self._common[:_MOST_INDICATORS]
        self._width = self._context.shape[1] + len(self._common)

    def fit(self, fold: Fold, y: Floats) -> _Q:
        rows = np.flatnonzero(fold.train)
        action, mean, width = self._logged[rows], y.mean(), self._linear.shape[1]
        slopes, left_out = {}, np.zeros(len(y))
        for each in self._common:
            own = action == each
            x, deviations = self._linear[rows[own]], y[own] - mean
            solved = np.linalg.solve(x.T @ x + width * np.eye(width), x.T)
            slopes[each], leverage = solved @ deviations, np.einsum("rf,fr->r", x, solved)
            # A training row gets the guess of the fit without it, or the learner would overrate it.
            left_out[own] = (x @ slopes[each] - leverage * deviations) / (1 - leverage)
        scale = y.std() or 1.0
        inputs = self._columns(rows, action, self._chance[rows], left_out / scale)
        predict = fold.regress(self._learner, inputs, y)

        def q(rows: Ints, action: Array, chance: Array) -> Floats:
            guess = np.zeros(len(rows))
            for each, slope in slopes.items():
                guess[action == each] = self._linear[rows[action == each]] @ slope
            return predict(self._columns(rows, action, chance, guess / scale))

        return q

    def _columns(self, rows: Ints, action: Array, chance: Array, guess: Floats) -> Array:
        return np.column_stack(
            [self._context[rows], action[:, None] == self._common, chance, guess]
        )

    def guess(self, fitted: _Q, chosen: Flags) -> Guesses:
        """Q and V at the chosen rows, and 0 at the others."""
        (q, v), wanted = np.zeros((2, len(chosen))), np.flatnonzero(chosen)
        # Few calls to the learner, on inputs of bounded size.
        cells = len(wanted) * self._choices.probs.shape[1] * self._width
        for rows in np.array_split(wanted, min(1 + cells // 10_000_000, len(wanted))):
            codes, probs = self._choices.at(rows)
            own, column = np.nonzero(probs)
            action, chance = self._chosen[codes[own, column]], probs[own, column]
            values = fitted(rows[own], action, chance)
            v[rows] = sum_by(own, chance * values, len(rows))
            # An action that the target never takes has weight 0, so its Q does not matter.
            taken = action == self._logged[rows[own]]
            q[rows[own[taken]]] = values[taken]
        return Guesses(q, v)
