"""Q fitted to feature columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from offpolicy.kernels.episodes import trace_back
from offpolicy.log.labels import match
from offpolicy.models.clocks import TIME, clock_bins
from offpolicy.models.cross_fitting import FOLDS, Fold, folds, over_folds
from offpolicy.models.features import FeatureCode
from offpolicy.models.learners import Inputs, regress
from offpolicy.scoring.q_values import QValues
from offpolicy.scoring.scored_log import Predictor, ScoredLog
from offpolicy.support.arrays import Array, Flags, Floats, Ints, divide, frozen, sum_by
from offpolicy.support.progress import progress

# Each sweep moves Q from the behavior's toward the target's, and costs a fit. Any Q leaves the
# doubly robust estimators unbiased, so two serve.
_SWEEPS = 2
# The commonest actions get an indicator and a ridge regression each; more cost time in every fit.
_MOST_INDICATORS = 64
# A ridge regression takes time with the cube of its features.
_MOST_LINEAR_FEATURES = 256
# In standard deviations: outliers would otherwise decide a linear fit.
_FARTHEST_FEATURE = 5
# The learner predicts for inputs of at most this many cells at once: 80 MB.
_MOST_CELLS = 10_000_000

# From rows, actions and the target's probabilities of them, to Q.
_Q = Callable[[Ints, Array, Array], Floats]


@dataclass(frozen=True)
class CrossFittedQ:
    """Each row's values, from the fit that did not see it."""

    values: QValues

    def predict(self, scored: ScoredLog) -> Predictor:
        """For the log that it was fitted to."""
        return lambda block: QValues(self.values.q[block.rows], self.values.v[block.rows])


@dataclass(frozen=True)
class QLearner:
    """Q by regression: on the logged returns, then on returns corrected toward the target."""

    features: tuple[str, ...]
    learner: Any
    by_time: bool = False
    """The behavior changed with time, so a Q that ignored it would credit actions with drift."""
    needs_every_action = True

    def fit(self, scored: ScoredLog) -> CrossFittedQ:
        log, gamma = scored.log, scored.gamma
        whole = scored.weigh(log.block())
        design = _Design(scored, self.features, self.learner, self.by_time)
        sweeps = _SWEEPS if whole.longest > 1 else 1

        def fit_fold(fold: Fold) -> QValues:
            values, traces = QValues(*np.zeros((2, log.steps))), np.ones(log.steps)
            for sweep in range(1, sweeps + 1):
                # Retrace's target: Q plus the later residuals, damped by capped ratios.
                residuals = values.residuals(whole.starts, whole.reward, gamma)
                trace_back(whole.starts, frozen(gamma * traces), residuals)
                fitted = design.fit(fold, (values.q + residuals)[fold.train])
                values = design.predict(fitted, fold.held if sweep == sweeps else fold.train)
                traces = np.minimum(whole.ratio, 1.0)
            return values

        q, v = np.zeros((2, log.steps))
        with progress("Fitting Q", FOLDS) as advance:
            for held_out in over_folds(fit_fold, folds(log, scored.seed), self.learner):
                q += held_out.q
                v += held_out.v
                advance(1)
        return CrossFittedQ(QValues(q, v))


class _Design:
    """What the learner sees: features, step, action, its target probability, and a linear guess.

    The guess is from a ridge regression for each action. One learner for all actions is slow to
    find how features and actions interact, and a linear one never does.
    """

    def __init__(
        self, scored: ScoredLog, features: Sequence[str], learner: Any, by_time: bool
    ) -> None:
        log = self._log = scored.log
        self._code, self._learner = FeatureCode.of(log, features), learner
        context = self._code.matrix(log)
        if learner is not None:
            context = self._code.filled(context)
        if log.steps > log.episodes:
            context = np.column_stack([context, log.places()[1]])
        self._time = clock_bins(log).get(TIME) if by_time else None
        if self._time is not None:
            context = np.column_stack([context, self._time / self._time.max()])
        self._context = filled = context
        if learner is None:
            own = len(self._code.means)
            filled = np.column_stack([self._code.filled(context[:, :own]), context[:, own:]])
        linear = filled[:, :_MOST_LINEAR_FEATURES]
        standard = divide(linear - linear.mean(axis=0), linear.std(axis=0))
        standard = standard.clip(-_FARTHEST_FEATURE, _FARTHEST_FEATURE)
        # The constant is large so that the ridge hardly shrinks it.
        self._linear = np.column_stack([standard, np.full(log.steps, np.sqrt(linear.shape[1]))])

        assert scored.target.distribution is not None
        self._distribution, self._logged = scored.target.distribution(), log.actions.codes
        self._chosen = match(self._distribution.keys, log.actions.keys, "the log")
        self._target_prob = scored.target.probabilities(slice(None))
        counts = np.bincount(self._logged)
        by_frequency = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        self._common = by_frequency[:_MOST_INDICATORS]

    def fit(self, fold: Fold, y: Floats) -> _Q:
        rows = np.flatnonzero(fold.train)
        action, width, weight = self._logged[rows], self._linear.shape[1], fold.sample_weight
        mean = divide(weight @ y, weight.sum())
        slopes, left_out = {}, np.zeros(len(y))
        for each in self._common:
            own = action == each
            x, deviations = self._linear[rows[own]], y[own] - mean
            weighted = x.T * weight[own]
            solved = np.linalg.solve(weighted @ x + width * np.eye(width), weighted)
            slopes[each], leverage = solved @ deviations, np.einsum("rf,fr->r", x, solved)
            # A training row gets the guess of the fit without it, or the learner would overrate it.
            left_out[own] = (x @ slopes[each] - leverage * deviations) / (1 - leverage)
        scale = y.std() or 1.0
        inputs = self._inputs(rows, action, self._target_prob[rows], left_out / scale)
        predict = regress(self._learner, fold, inputs, y)

        def q(rows: Ints, action: Array, target_prob: Array) -> Floats:
            guess = np.zeros(len(rows))
            for each, slope in slopes.items():
                guess[action == each] = self._linear[rows[action == each]] @ slope
            return predict(self._inputs(rows, action, target_prob, guess / scale))

        return q

    def predict(self, fitted: _Q, chosen: Flags) -> QValues:
        """Q and V at the chosen rows, and 0 at the others."""
        q, v = np.zeros((2, len(chosen)))
        wanted = np.flatnonzero(chosen)
        width = self._context.shape[1] + len(self._common)
        cells = len(wanted) * self._distribution.probs.shape[1] * width
        for rows in np.array_split(wanted, min(1 + cells // _MOST_CELLS, len(wanted))):
            codes, probs = self._distribution.at(rows)
            own, column = np.nonzero(probs)
            action, target_prob = self._chosen[codes[own, column]], probs[own, column]
            values = fitted(rows[own], action, target_prob)
            v[rows] = sum_by(own, target_prob * values, len(rows))
            # An action that the target never takes has weight 0, so its Q does not matter.
            taken = action == self._logged[rows[own]]
            q[rows[own[taken]]] = values[taken]
        return QValues(q, v)

    def _inputs(self, rows: Ints, action: Array, target_prob: Array, guess: Floats) -> Inputs:
        def frame() -> pl.DataFrame:
            added = {"action": action, "target_prob": target_prob, "linear_guess": guess}
            return self._named_context[rows].with_columns(
                pl.Series(name, values) for name, values in added.items()
            )

        indicators = action[:, None] == self._common
        return Inputs(np.column_stack([self._context[rows], indicators, target_prob, guess]), frame)

    @cached_property
    def _named_context(self) -> pl.DataFrame:
        frame = self._code.frame(self._log)
        if self._time is not None and TIME not in frame.columns:
            frame = frame.with_columns(time=self._time / self._time.max())
        if self._log.steps == self._log.episodes or "step" in frame.columns:
            return frame
        return frame.with_columns(step=self._log.places()[1])
