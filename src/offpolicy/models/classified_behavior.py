"""An unknown behavior policy, fitted to feature columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import softmax

from offpolicy.log.log import Log
from offpolicy.models.clocks import clock_bins
from offpolicy.models.counted_behavior import at_least_a_trace
from offpolicy.models.cross_fitting import FOLDS, Fold, folds, over_folds
from offpolicy.models.drift import Contexts, followed
from offpolicy.models.features import FeatureCode
from offpolicy.models.learners import Inputs, classify
from offpolicy.models.row_weights import row_weights, squared_weights
from offpolicy.policies.propensities import Propensities
from offpolicy.policies.rowwise import distributions, in_log_order
from offpolicy.support.arrays import Flags, Floats, Ints, divide, sum_by
from offpolicy.support.errors import InputError
from offpolicy.support.progress import progress

# The spread of an estimate between fits on other folds widens its interval. Each costs a fit.
_REFITS = 2
_MOST_CLASSES = 200
_MOST_CELLS = 400_000_000
# This share of an action's frequency is added to its probability, so that none is 0.
_FLOOR = 1e-3
# How far calibration may sharpen the classifier, or lean on the actions' frequencies.
_LARGEST_SCALE = 3.0
# A clock joins the features if that raises the held-out likelihood by this many standard errors.
_BETTER_BY = 3.0


@dataclass(frozen=True)
class ClassifiedBehavior:
    """Each action's estimated probability in each row, in the order in which they were written."""

    actions: pl.Series
    probs: Floats
    clocks: tuple[str, ...] = ()
    """Which of time and step it depends on."""
    complete = True

    @staticmethod
    def fit(
        log: Log, features: Sequence[str], learner: Any, seed: int
    ) -> list["ClassifiedBehavior"]:
        """A calibrated classifier of the logged actions, then refits on other folds of the log."""
        actions = log.actions.seen
        _check_size(len(actions), log.steps)
        fitter = _Fitter(log, features, learner if hasattr(learner, "predict_proba") else None)
        seeds, clocks = range(seed, seed + _REFITS + 1), clock_bins(log)
        as_features: dict[str, Ints] = {}
        if clocks:
            first, shown = fitter.followed(fitter.fits([seed], {})[0], clocks)
            # Only the classifier can find that the features' effect changes while no total does.
            for name, bins in clocks.items():
                (rival,) = fitter.fits([seed], {**as_features, name: bins})
                if fitter.is_better(rival, first):
                    as_features[name] = bins
                    first, shown = fitter.followed(rival, clocks)
            clocks = {name: clocks[name] for name in (*shown, *as_features)}
            refits = fitter.fits(seeds[1:], as_features)
            fits = [first, *(fitter.followed(each, clocks)[0] for each in refits)]
        else:
            fits = fitter.fits(seeds, {})
        return [ClassifiedBehavior(actions, _as_written(each, log), (*clocks,)) for each in fits]

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        """A policy predicts by scoring: the log that it was fitted to, or some of its episodes."""
        probs = in_log_order(self.probs, log)
        return distributions(probs, self.actions, log, "the estimated behavior", behavior)


class _Fitter:
    """All probabilities here are [row, action], in the log's order."""

    def __init__(self, log: Log, features: Sequence[str], learner: Any) -> None:
        self._log, self._code, self._learner = log, FeatureCode.of(log, features), learner
        matrix = self._code.matrix(log)
        self._matrix = matrix if learner is None else self._code.filled(matrix)
        self._action = (log.actions.present.cumsum() - 1)[log.actions.codes]
        self._weights = at_least_a_trace(row_weights(log))

    @cached_property
    def _frame(self) -> pl.DataFrame:
        return self._code.frame(self._log)

    def fits(self, seeds: Sequence[int], clocks: Mapping[str, Ints]) -> list[Floats]:
        """For each seed, calibrated predictions of held-out rows from the features and clocks."""
        log, action, learner = self._log, self._action, self._learner
        added = {name: bins / bins.max() for name, bins in clocks.items()}
        matrix = np.column_stack([self._matrix, *added.values()]) if added else self._matrix

        def inputs(rows: Flags) -> Inputs:
            def frame() -> pl.DataFrame:
                new = [pl.Series(*each) for each in added.items() if each[0] not in self._frame]
                return self._frame.with_columns(new).filter(rows)

            return Inputs(matrix[rows], frame)

        def fit_fold(fold: Fold) -> tuple[Fold, Floats]:
            predict = classify(learner, fold, inputs(fold.train), action[fold.train])
            return fold, predict(inputs(fold.held))

        every = [fold for seed in seeds for fold in folds(log, seed)]
        predictions = over_folds(fit_fold, every, learner)
        fits = []
        with progress("Estimating the behavior policy", len(every)) as advance:
            for _ in seeds:
                raw = np.zeros((log.steps, action.max() + 1))
                for _ in range(FOLDS):
                    fold, predicted = next(predictions)
                    raw[np.ix_(fold.held, np.unique(action[fold.train]))] = predicted
                    advance(1)
                fits.append(_calibrated(raw, action, self._weights))
        return fits

    def followed(self, probs: Floats, clocks: Mapping[str, Ints]) -> tuple[Floats, tuple[str, ...]]:
        if not clocks:
            return probs, ()
        action, taken = self._action, np.zeros(probs.shape)
        taken[np.arange(len(action)), action] = self._weights
        typical = sum_by(action, squared_weights(self._log)) / sum_by(action, self._weights)
        return followed(Contexts(taken, typical, clocks), probs)

    def is_better(self, rival: Floats, probs: Floats) -> bool:
        taken = np.arange(len(self._action)), self._action
        gains = np.log(divide(rival[taken], probs[taken], 1.0) + 1e-300)
        error = np.sqrt(squared_weights(self._log) @ gains**2)
        return bool(self._weights @ gains > _BETTER_BY * error)


def _as_written(probs: Floats, log: Log) -> Floats:
    if log.rows.order is None:
        return probs
    written = np.full((log.rows.frame.height, probs.shape[1]), 1 / probs.shape[1])
    written[log.rows.order] = probs
    return written


def _check_size(actions: int, rows: int) -> None:
    if actions > _MOST_CLASSES or actions * rows > _MOST_CELLS:
        raise InputError(
            f"A behavior policy cannot be estimated for {actions:,} actions in {rows:,} "
            f"rows: the limits are {_MOST_CLASSES} actions, and {_MOST_CELLS:,} rows times actions."
        )


def _calibrated(raw: Floats, action: Ints, weights: Floats) -> Floats:
    """softmax(a · log p + b · log of the action's overall share), with the likeliest a and b."""
    weights = weights / weights.sum()
    share = sum_by(action, weights)
    terms = np.log(raw + _FLOOR * share), np.broadcast_to(np.log(share), raw.shape)
    taken = np.arange(len(action)), action

    def probs(scales: Floats) -> Floats:
        return np.asarray(softmax(scales[0] * terms[0] + scales[1] * terms[1], axis=1))

    def mean(by_row: Floats) -> float:
        return float((weights * by_row).sum())

    def loss(scales: Floats) -> tuple[float, Floats]:
        p = probs(scales)
        slopes = [mean((p * term).sum(axis=1) - term[taken]) for term in terms]
        return -mean(np.log(p[taken] + 1e-300)), np.array(slopes)

    bounds = [(0.0, _LARGEST_SCALE), (-_LARGEST_SCALE, _LARGEST_SCALE)]
    return probs(minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=bounds).x)
