"""Fitting LightGBM, or the user's learner, so that no row is predicted by a fit that saw it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.estimators.case import groups
from offpolicy.log.log import Log
from offpolicy.support.arrays import Array, Flags, Floats, Ints
from offpolicy.support.errors import InputError, needs_extra
from offpolicy.support.threads import thread_count

FOLDS = 3

Predict = Callable[[Array], Floats]


class TooFewToFit(InputError):
    pass


@dataclass(frozen=True)
class Fold:
    """Rows to fit to, which share no episode or cluster with the rows that are held out."""

    train: Flags
    checking: Flags
    """Among the rows to fit to, the fifth of the episodes by which boosting knows when to stop."""
    sample_weight: Floats
    seed: int

    @property
    def held(self) -> Flags:
        return ~self.train

    def regress(self, learner: Any, x: Array, y: Floats) -> Predict:
        values = np.unique(y)
        if len(values) == 1:
            return lambda new: np.full(len(new), values[0])
        if not hasattr(learner, "predict_proba"):
            model = self._boosted(x, y) if learner is None else _fitted(learner, x, y)
            return lambda new: np.asarray(model.predict(new), np.float64).ravel()
        if len(values) > 20:  # A classifier is then meant for the behavior policy.
            return self.regress(None, x, y)
        chances = self.classify(learner, x, np.searchsorted(values, y))
        return lambda new: chances(new) @ values

    def classify(self, learner: Any, x: Array, y: Ints) -> Predict:
        """A function to the probabilities of y's distinct values, in ascending order."""
        classes, y = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            return lambda new: np.ones((len(new), 1))
        predict: Predict = (
            self._boosted(x, y, len(classes)).predict
            if learner is None
            else _fitted(learner, x, y).predict_proba
        )
        return predict

    def _boosted(self, x: Array, y: Array, classes: int = 0) -> Any:
        with needs_extra("features", "Fitting to features"):
            import lightgbm

        objective = {"objective": "multiclass", "num_class": classes} if classes else {}
        # Each round grows a tree for every class, so many classes get fewer and bolder rounds.
        rounds = min(300, max(1000 // max(classes, 1), 25))
        settings = {
            **objective,
            "learning_rate": 0.15 if rounds > 100 else 0.3,
            "feature_fraction": 0.3 if classes * x.shape[1] > 500 else 1.0,
            "num_leaves": int(np.clip(np.sqrt(len(y)) / 8, 4, 63)),
            "lambda_l2": 5.0,
            "max_bin": 63,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": thread_count() if len(y) > 50_000 else 1,
            "seed": self.seed % (1 << 31),
            "verbosity": -1,
        }
        train, check = (
            lightgbm.Dataset(x[part], y[part], weight=self.sample_weight[part])
            for part in (~self.checking, self.checking)
        )
        stop = lightgbm.early_stopping(10, verbose=False)
        return lightgbm.train(
            settings, train, rounds, [check.set_reference(train)], callbacks=[stop]
        )


def folds(log: Log, seed: int) -> Iterator[Fold]:
    group, lengths = groups(log, log.block(), seed), np.diff(log.starts)
    occupied = np.cumsum(np.bincount(group) > 0)
    if occupied[-1] < 2 * FOLDS:
        raise TooFewToFit("There are too few episodes or clusters to fit anything to features.")
    rank = np.repeat(occupied[group] - 1, lengths)
    counts = np.ones(log.episodes) if log.sample_weights is None else log.sample_weights
    weight = np.repeat(counts / (counts.mean() or 1.0), lengths)
    for held in range(FOLDS):
        train = rank % FOLDS != held
        yield Fold(train, rank[train] // FOLDS % 5 == 0, weight[train], seed)


def _fitted(learner: Any, x: Array, y: Array) -> Any:
    model = copy.deepcopy(learner)
    model.fit(x, y)
    return model
