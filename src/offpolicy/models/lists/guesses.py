"""What a candidate would earn by itself, from its features: the first stage of the list model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from offpolicy.log.episodes import Episodes
from offpolicy.log.log import Log
from offpolicy.models.cross_fitting import Fold, over_folds
from offpolicy.models.feature_kinds import Categories
from offpolicy.models.features import FeatureCode
from offpolicy.models.learners import Inputs, Predict, regress
from offpolicy.models.lists.linear import Link, fit_linear
from offpolicy.support.arrays import Floats, Ints

# The prior's precision for a standardized feature's slope, and for a slot's own level.
_FEATURE_PRECISION, _LEVEL_PRECISION = 10.0, 0.1
# A column is ranked if a gap between this many quantiles is this many times the typical one.
_QUANTILES, _OUTLYING_GAP = 41, 500
_LARGEST = 1e100


@dataclass(frozen=True)
class Columns:
    """A candidate's features, scores and item as standardized numbers."""

    code: FeatureCode
    items: Categories | None
    knots: Sequence[tuple[Floats, Floats]]
    """For each column, some values and what they become. Beyond the shown rows, it stays level."""

    @staticmethod
    def of(shown: Log, names: Sequence[str], with_items: bool) -> "Columns":
        items = None
        if with_items and len(actions := shown.layout.columns_of("action")) == 1:
            items = Categories.of(shown.rows.column(actions[0]))
        with np.errstate(over="ignore"):
            unscaled = Columns(FeatureCode.of(shown, names), items, ())
        return replace(unscaled, knots=[*map(_knots, unscaled._raw(shown).T)])

    def matrix(self, log: Log) -> Floats:
        matrix = self._raw(log)
        for column, (values, becomes) in zip(matrix.T, self.knots, strict=True):
            if len(values) == 2:  # A line, which is several times quicker this way.
                np.clip(column, *values, out=column)
                column -= values[0]
                column *= (becomes[1] - becomes[0]) / (values[1] - values[0])
                column += becomes[0]
            else:
                column[:] = np.interp(column, values, becomes)
        return matrix

    def inputs(self, log: Log, matrix: Floats) -> Inputs:
        return Inputs(matrix, lambda: self._frame(log))

    def _frame(self, log: Log) -> pl.DataFrame:
        items = [log.rows.column(name) for name in log.layout.columns_of("action")]
        return self.code.frame(log).with_columns(items)

    def _raw(self, log: Log) -> Floats:
        matrix = self.code.filled(self.code.matrix(log))
        np.clip(matrix, -_LARGEST, _LARGEST, out=matrix)
        if self.items is None:
            return matrix
        items = log.rows.read(log.layout.roles["action"][0], self.items.read)
        return np.vstack([matrix.T, *items]).T


def _knots(column: Floats) -> tuple[Floats, Floats]:
    """Standard scores; or ranks, if values such as −1e9 for "never" would flatten the rest."""
    values = np.unique(np.quantile(column, np.linspace(0, 1, _QUANTILES)))
    if len(values) == 1:
        return values, np.zeros(1)
    if (gaps := np.diff(values)).max() > _OUTLYING_GAP * np.median(gaps):
        return values, np.linspace(-1, 1, len(values)) * np.sqrt(3)
    return values[[0, -1]], (values[[0, -1]] - column.mean()) / column.std()


def rows_as_log(log: Log, rows: Ints) -> Log:
    """For reading these rows' features."""
    return Log(Episodes(log.rows.take(rows), np.arange(len(rows) + 1), None))


@dataclass(frozen=True)
class Guesser:
    """One fold's fit. Its guesses are for an average slot."""

    link: Link
    level: float
    slopes: Floats
    rest: Predict | None = None
    """Boosted trees for what the linear part leaves, or the user's learner for all of it."""
    is_users: bool = False

    def linear(self, matrix: Floats) -> Floats:
        return matrix @ self.slopes + self.level

    def __call__(self, inputs: Inputs) -> Floats:
        if self.rest is not None and self.is_users:
            return self.rest(inputs)
        guess = self.link.mean(self.linear(inputs.matrix))
        return guess if self.rest is None else guess + self.rest(_with_guess(inputs, guess))


def fit_guessers(
    inputs: Inputs,
    slot: Ints,
    rewards: Floats,
    folds: Sequence[Fold],
    learner: Any,
    is_linear: bool,
) -> list[Guesser]:
    link, slots = Link.of(rewards), int(slot.max()) + 1
    precision = np.repeat([_LEVEL_PRECISION, _FEATURE_PRECISION], [slots, inputs.matrix.shape[1]])

    def fit(fold: Fold) -> Guesser:
        own, y = inputs.take(np.flatnonzero(fold.train)), rewards[fold.train]
        x = np.hstack([np.eye(slots)[slot[fold.train]], own.matrix])
        found = fit_linear(link, x, y, fold.sample_weight, precision, np.zeros(len(precision)))
        guesser = Guesser(link, float(found[slot].mean()), found[slots:])
        if is_linear:
            return guesser
        if learner is not None:
            return replace(guesser, rest=regress(learner, fold, own, y), is_users=True)
        own = _with_guess(own, link.mean(guesser.linear(own.matrix)))
        return replace(guesser, rest=regress(None, fold, own, y - link.mean(x @ found)))

    return [*over_folds(fit, folds, learner)]


def _with_guess(inputs: Inputs, guess: Floats) -> Inputs:
    return inputs._replace(matrix=np.column_stack([inputs.matrix, guess]))
