"""An unknown behavior policy, fitted to feature columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import softmax

from offpolicy.estimators.features import feature_matrix, without_gaps
from offpolicy.estimators.learners import FOLDS, folds
from offpolicy.log.log import Log
from offpolicy.policies.rowwise import distributions, in_log_order
from offpolicy.policies.scores import Policy, Scores
from offpolicy.support.arrays import Floats, Ints
from offpolicy.support.errors import InputError
from offpolicy.support.progress import progress

_MOST_CLASSES = 200
_MOST_CELLS = 400_000_000


@dataclass(frozen=True)
class Classified:
    """Each action's estimated probability in each row, in the order in which they were written."""

    actions: pl.Series
    probs: Floats
    complete = True

    def score(self, log: Log, *, behavior: bool) -> Scores:
        probs = in_log_order(self.probs, log)
        return distributions(probs, self.actions, log, "the estimated behavior", behavior)


def classified(
    log: Log, features: Sequence[str], learner: Any, seed: int, refits: int
) -> list[Policy]:
    """A calibrated classifier of the logged actions, then refits on other folds of the log."""
    actions = log.actions.seen
    if len(actions) > _MOST_CLASSES or len(actions) * log.steps > _MOST_CELLS:
        raise InputError(
            f"A behavior policy cannot be estimated for {len(actions):,} actions in {log.steps:,} "
            f"rows: the limits are {_MOST_CLASSES} actions, and {_MOST_CELLS:,} rows times actions."
        )
    learner = learner if hasattr(learner, "predict_proba") else None
    x = feature_matrix(log, features)
    x = x if learner is None else without_gaps(x)
    action = (log.actions.present.cumsum() - 1)[log.actions.codes]
    source = np.arange(log.steps) if log.rows.order is None else log.rows.order
    fits: list[Policy] = []
    with progress("Estimating the behavior policy", FOLDS * (refits + 1)) as advance:
        for own_seed in range(seed, seed + refits + 1):
            raw = np.zeros((log.steps, len(actions)))
            for fold in folds(log, own_seed):
                predict = fold.classify(learner, x[fold.train], action[fold.train])
                raw[np.ix_(fold.held, np.unique(action[fold.train]))] = predict(x[fold.held])
                advance(1)
            probs = np.full((log.rows.frame.height, len(actions)), 1 / len(actions))
            probs[source] = _calibrated(raw, action)
            fits.append(Classified(actions, probs))
    return fits


def _calibrated(raw: Floats, action: Ints) -> Floats:
    """softmax(a · log p + b · log of the action's overall share), with the likeliest a and b."""
    share = np.bincount(action) / len(action)
    terms = np.log(raw + 1e-3 * share), np.broadcast_to(np.log(share), raw.shape)
    taken = np.arange(len(action)), action

    def probs(scales: Floats) -> Floats:
        return np.asarray(softmax(scales[0] * terms[0] + scales[1] * terms[1], axis=1))

    def loss(scales: Floats) -> tuple[float, Floats]:
        p = probs(scales)
        slopes = [((p * term).sum(axis=1) - term[taken]).mean() for term in terms]
        return -float(np.log(p[taken] + 1e-300).mean()), np.array(slopes)

    bounds = [(0.0, 3.0), (-3.0, 3.0)]
    return probs(minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=bounds).x)
