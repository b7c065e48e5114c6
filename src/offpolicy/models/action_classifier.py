"""Cross-fitted classifiers of the logged action, which can be applied to any part of a log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from offpolicy.log.labels import positions
from offpolicy.log.log import Log
from offpolicy.models.calibration import Calibration
from offpolicy.models.clocks import Clocks
from offpolicy.models.cross_fitting import FOLDS, Fold, FoldMap, folds, over_folds
from offpolicy.models.drift import Contexts, Drift, followed
from offpolicy.models.features import FeatureCode
from offpolicy.models.learners import Inputs, Predict, classify
from offpolicy.models.row_weights import row_weights, squared_weights
from offpolicy.support.arrays import Floats, Ints, divide, sum_by
from offpolicy.support.progress import progress

# A clock joins the features if that raises the held-out likelihood by this many standard errors.
_BETTER_BY = 3.0


@dataclass(frozen=True)
class Design:
    """What a classifier sees: the features, and perhaps a row's time or step."""

    code: FeatureCode
    clocks: Clocks
    learner: Any
    """The user's, or None for boosting."""

    def inputs(self, log: Log) -> Inputs:
        matrix = self.code.matrix(log)
        if self.learner is not None:
            matrix = self.code.filled(matrix)
        added = self.clocks.shares(log)

        @cache
        def frame() -> pl.DataFrame:
            own = self.code.frame(log)
            new = [pl.Series(name, shares) for name, shares in added.items() if name not in own]
            return own.with_columns(new)

        return Inputs(np.column_stack([matrix, *added.values()]) if added else matrix, frame)


@dataclass(frozen=True)
class _FoldFit:
    predict: Predict
    actions: Ints
    """Those that it was fitted to, and so gives the probabilities of."""


@dataclass(frozen=True)
class ActionClassifier:
    design: Design
    actions: pl.Series
    """Those of the log that it was fitted to."""
    fold_map: FoldMap
    fits: tuple[_FoldFit, ...]
    calibration: Calibration
    drift: Drift
    drift_clocks: Clocks
    rows: int
    """How many it was fitted to."""

    def probabilities(self, log: Log) -> Floats:
        """[row, action], each row's from the fit that did not see its fold."""
        inputs, fold = self.design.inputs(log), self.fold_map.of_rows(log)
        raw = np.zeros((log.steps, len(self.actions)))
        for number, fit in enumerate(self.fits):
            if len(rows := np.flatnonzero(fold == number)):
                raw[np.ix_(rows, fit.actions)] = fit.predict(inputs.take(rows))
        steady = self.calibration.applied(raw)
        if not self.drift.clocks:
            return steady
        probs = self.drift.applied(steady, self.drift_clocks.bins(log))
        # A row outside the sample may take an action in a period where the sample never does.
        action = positions(log.actions.keys, self.actions)[log.actions.codes]
        ruled_out = (action >= 0) & (probs[np.arange(log.steps), action] == 0)
        ruled_out |= ~probs.any(axis=1)
        probs[ruled_out] = steady[ruled_out]
        return probs


@dataclass(frozen=True)
class HeldOut:
    """A classifier, with its probabilities for the log that it was fitted to."""

    classifier: ActionClassifier
    log: Log
    probs: Floats

    def following(self, clocks: Clocks) -> "HeldOut":
        """Scaled to follow these clocks, as far as the log shows that it should."""
        if not clocks.names:
            return self
        action, weights = _actions(self.log), row_weights(self.log)
        taken = np.zeros(self.probs.shape)
        taken[np.arange(len(action)), action] = weights
        typical = sum_by(action, squared_weights(self.log)) / sum_by(action, weights)
        probs, drift = followed(Contexts(taken, typical, clocks.bins(self.log)), self.probs)
        classifier = replace(self.classifier, drift=drift, drift_clocks=clocks.only(drift.clocks))
        return HeldOut(classifier, self.log, probs)

    def is_better_than(self, other: "HeldOut") -> bool:
        taken = np.arange(self.log.steps), _actions(self.log)
        gains = np.log(divide(self.probs[taken], other.probs[taken], 1.0) + 1e-300)
        error = np.sqrt(squared_weights(self.log) @ gains**2)
        return bool(row_weights(self.log) @ gains > _BETTER_BY * error)


def cross_fitted(log: Log, design: Design, seeds: Sequence[int]) -> list[HeldOut]:
    """For each seed, classifiers of its folds, calibrated on the rows that they did not see.

    No episode of the log may have weight 0.
    """
    every = [fold for seed in seeds for fold in folds(log, seed)]
    inputs, action, actions = design.inputs(log), _actions(log), log.actions.seen

    def fit_fold(fold: Fold) -> tuple[_FoldFit, Ints, Floats]:
        train, held = np.flatnonzero(fold.train), np.flatnonzero(fold.held)
        predict = classify(design.learner, fold, inputs.take(train), action[train])
        return _FoldFit(predict, np.unique(action[train])), held, predict(inputs.take(held))

    fitted, found = over_folds(fit_fold, every, design.learner), []
    with progress("Estimating the behavior policy", len(every)) as advance:
        for seed in seeds:
            raw, fits = np.zeros((log.steps, len(actions))), []
            for _ in range(FOLDS):
                fit, held, predicted = next(fitted)
                raw[np.ix_(held, fit.actions)] = predicted
                fits.append(fit)
                advance(1)
            calibration = Calibration.fit(raw, action, row_weights(log))
            classifier = ActionClassifier(
                design,
                actions,
                FoldMap.of(log, seed),
                tuple(fits),
                calibration,
                Drift(),
                Clocks(),
                log.steps,
            )
            found.append(HeldOut(classifier, log, calibration.applied(raw)))
    return found


def _actions(log: Log) -> Ints:
    """Each row's place among `log.actions.seen`."""
    return np.asarray((log.actions.present.cumsum() - 1)[log.actions.codes])
