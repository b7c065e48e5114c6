"""Q by a learner: boosting, or the user's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.log.log import Log
from offpolicy.models.cross_fitting import FOLDS, Fold, FoldMap, over_folds
from offpolicy.models.fitted.learner_inputs import Choices, InputCode, LearnerRows, LinearGuess
from offpolicy.models.fitted.transitions import Transitions
from offpolicy.models.learners import Predict, regress
from offpolicy.scoring.q_values import QValues
from offpolicy.scoring.scored_log import Predictor, ScoredBlock, ScoredLog
from offpolicy.sums.returns import Interval
from offpolicy.support.arrays import Floats, Ints
from offpolicy.support.progress import progress

# Each sweep costs a fit. They start from a built-in model's Q, so few are needed at any horizon.
_SWEEPS = 4


@dataclass(frozen=True)
class FoldFit:
    guess: LinearGuess
    predict: Predict
    bounds: Interval

    def values(self, rows: LearnerRows, wanted: Ints) -> QValues:
        """At these rows, which are in ascending order."""
        q, v = np.zeros((2, len(wanted)))
        for choices in rows.of_target(wanted):
            found, place = self._at(rows, choices), np.searchsorted(wanted, choices.rows)
            np.add.at(v, place, choices.prob * found)
            if rows.code.labels is not None:
                # An action that the target never takes has weight 0, so its Q does not matter.
                taken = choices.action == rows.logged(choices.rows).action
                q[place[taken]] = found[taken]
        if rows.code.labels is None and len(wanted):
            q = self._at(rows, rows.logged(wanted))
        return QValues(q, v)

    def _at(self, rows: LearnerRows, choices: Choices) -> Floats:
        return self.predict(rows.inputs(choices, self.guess.at(rows, choices))).clip(*self.bounds)


@dataclass(frozen=True)
class LearnedQ:
    code: InputCode
    folds: FoldMap
    by_fold: tuple[FoldFit, ...]

    def predict(self, scored: ScoredLog) -> Predictor:
        """All at once, since the user's learner may not be safe in threads."""
        return KnownValues(
            self.held_out(LearnerRows(self.code, scored.log, scored.target), scored.log)
        ).at

    def held_out(self, rows: LearnerRows, log: Log) -> QValues:
        """Each row's values, by the fit that did not see it."""
        fold = self.folds.of_rows(log)
        q, v = np.zeros((2, log.steps))
        for number, fit in enumerate(self.by_fold):
            own = np.flatnonzero(fold == number)
            found = fit.values(rows, own)
            q[own], v[own] = found.q, found.v
        return QValues(q, v)


@dataclass(frozen=True)
class KnownValues:
    """A model's values in the one log that it will be asked about."""

    values: QValues

    def predict(self, scored: ScoredLog) -> Predictor:
        return self.at

    def at(self, block: ScoredBlock) -> QValues:
        return QValues(self.values.q[block.rows], self.values.v[block.rows])


@dataclass(frozen=True)
class WarmStart:
    values: Callable[[int], QValues]
    """From a fold's number to all rows' values by a model that did not see that fold."""
    traces: Floats
    """[row], from 0 to 1: how much of its residual passes to the row before."""


def fit_learner(
    learner: Any,
    rows: LearnerRows,
    folds: list[Fold],
    transitions: Transitions,
    start: WarmStart | None,
) -> tuple[FoldFit, ...]:
    """To the rewards; or from a start, by sweeps toward Retrace's targets."""
    bounds = transitions.reach.within(np.inf)

    def regressed(fold: Fold, y: Floats) -> FoldFit:
        logged, y = rows.logged(np.flatnonzero(fold.train)), y[fold.train]
        guess, left_out = LinearGuess.fit(rows, logged, y, fold.sample_weight)
        return FoldFit(guess, regress(learner, fold, rows.inputs(logged, left_out), y), bounds)

    def fit_fold(number: int) -> FoldFit:
        fold = folds[number]
        if start is None:
            return regressed(fold, transitions.reward)
        shows_future = (transitions.stands_for + transitions.at_horizon)[fold.train]
        fold = replace(fold, sample_weight=fold.sample_weight * shows_future)
        values = start.values(number)
        for _ in range(_SWEEPS - 1):
            fit = regressed(fold, _retrace_targets(values, start.traces, transitions))
            seen = fit.values(rows, np.flatnonzero(fold.train))
            values.q[fold.train], values.v[fold.train] = seen.q, seen.v
        return regressed(fold, _retrace_targets(values, start.traces, transitions))

    fits = []
    with progress("Fitting Q", FOLDS) as advance:
        for fit in over_folds(fit_fold, range(FOLDS), learner):
            fits.append(fit)
            advance(1)
    return tuple(fits)


def _retrace_targets(values: QValues, traces: Floats, transitions: Transitions) -> Floats:
    """Q plus its residual and the later ones, damped by the traces."""
    residuals = values.residuals(transitions.starts, transitions.reward, transitions.gamma)
    residuals[transitions.unfinished] = 0.0
    targets = values.q + transitions.sum_ahead(residuals, transitions.gamma * traces)
    return targets.clip(*transitions.reach.within(np.inf))
