"""What a learner sees of a row and an action, alike in every part of a log.

For labelled actions that is the features, the step, the action, its target probability, and a
linear guess. The guess is from a ridge regression for each action: one learner for all actions is
slow to find how features and actions interact, and a linear one never does.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from offpolicy.log.labels import match
from offpolicy.log.log import Log
from offpolicy.models.clocks import STEP, Clocks
from offpolicy.models.features import FeatureCode
from offpolicy.models.fitted.actions import alternatives_in, lines_of
from offpolicy.models.learners import Inputs
from offpolicy.policies.propensities import Propensities
from offpolicy.support.arrays import Array, Floats, Ints, divide

# The commonest actions get an indicator and a ridge regression each; more cost time in every fit.
_MOST_INDICATORS = 64
# A target with more choices in a row than that has the others, and any with fewer rows than this,
# taken as one.
_LEAST_ROWS_APART = 30
_OTHER = -1
# A ridge regression takes time with the cube of its features.
_MOST_LINEAR_FEATURES = 256
# In standard deviations: outliers would otherwise decide a linear fit.
_FARTHEST_FEATURE = 5
# The learner predicts for inputs of at most this many cells at once: 80 MB.
_MOST_CELLS = 10_000_000


class Choices(NamedTuple):
    """Some pairs of a row and an action."""

    rows: Ints
    action: Array
    """A whole number for a label, or [pair, part] for a continuous action."""
    prob: Array
    """The target's."""


@dataclass(frozen=True)
class InputCode:
    features: FeatureCode
    clocks: Clocks
    has_steps: bool
    fills_gaps: bool
    labels: pl.Series | None
    """The fitted log's actions, which are numbered in this order. None if they are continuous."""
    common: Ints
    lumps_others: bool

    @staticmethod
    def of(
        log: Log, target: Propensities, features: FeatureCode, clocks: Clocks, *, fills_gaps: bool
    ) -> "InputCode":
        context = features, clocks, log.steps > log.episodes, fills_gaps
        if target.draws is not None:
            return InputCode(*context, None, np.zeros(0, np.int64), False)
        labels = log.actions.seen.sort()
        counts = np.bincount(match(log.actions.keys, labels, "the log")[log.actions.codes])
        lumps = alternatives_in(target) > _MOST_INDICATORS
        enough = np.count_nonzero(counts >= (_LEAST_ROWS_APART if lumps else 1))
        common = np.argsort(-counts, kind="stable")[: min(enough, _MOST_INDICATORS)]
        return InputCode(*context, labels, common, lumps)


class LearnerRows:
    """One log's rows under one target."""

    def __init__(self, code: InputCode, log: Log, target: Propensities) -> None:
        self.code, self._log, self._target = code, log, target
        self._clocks: dict[str, Array] = {STEP: log.places()[1]} if code.has_steps else {}
        self._clocks |= code.clocks.shares(log)
        given = code.features.matrix(log)
        filled = code.features.filled(given)
        self._context = self._with_clocks(filled if code.fills_gaps else given)
        is_same = code.fills_gaps or filled is given
        whole = self._context if is_same else self._with_clocks(filled)
        self.linear_features = whole[:, :_MOST_LINEAR_FEATURES]

    def logged(self, rows: Ints) -> Choices:
        if self.code.labels is None:
            return Choices(rows, self._log.action_vectors[rows], np.ones(len(rows)))
        action = self._logged_numbers[self._log.actions.codes[rows]]
        prob = self._target.probabilities(rows)
        if self.code.lumps_others:
            is_other = ~np.isin(action, self.code.common)
            action[is_other] = _OTHER
            prob = np.where(is_other, self._lumped[0][self._lumped[1][rows], -1], prob)
        return Choices(rows, action, prob)

    def of_target(self, rows: Ints) -> Iterator[Choices]:
        """All that it may do in these rows, a few rows at a time."""
        width = self._context.shape[1] + len(self.code.common) + 1
        cells = len(rows) * min(alternatives_in(self._target), _MOST_INDICATORS + 1) * width
        for few in np.array_split(rows, min(1 + cells // _MOST_CELLS, len(rows) or 1)):
            if len(few):
                yield self._draws(few) if self.code.labels is None else self._labelled(few)

    def inputs(self, choices: Choices, guess: Floats) -> Inputs:
        rows, action, prob = choices
        if self.code.labels is None:
            names = [f"action_{part}" for part in range(action.shape[1])]
            added = dict(zip(names if names[1:] else ["action"], action.T, strict=True))
            columns = [action]
        else:
            added = {"action": action, "target_prob": prob, "linear_guess": guess}
            columns = [action[:, None] == self.code.common, prob, guess]

        def frame() -> pl.DataFrame:
            return self._frame[rows].with_columns(pl.Series(*each) for each in added.items())

        return Inputs(np.column_stack([self._context[rows], *columns]), frame)

    def _draws(self, rows: Ints) -> Choices:
        assert self._target.draws is not None
        draws = self._target.draws()[rows]
        count, parts = draws.shape[1:]
        return Choices(
            rows.repeat(count), draws.reshape(-1, parts), np.full(draws.size // parts, 1 / count)
        )

    def _labelled(self, rows: Ints) -> Choices:
        if self.code.lumps_others:
            probs = self._lumped[0][self._lumped[1][rows]]
            numbers = np.broadcast_to(np.append(self.code.common, _OTHER), probs.shape)
        else:
            assert self._target.distribution is not None
            codes, probs = self._target.distribution().at(rows)
            numbers = self._target_numbers[codes]
        own, column = np.nonzero(probs)
        return Choices(rows[own], numbers[own, column], probs[own, column])

    def _with_clocks(self, matrix: Floats) -> Floats:
        return np.column_stack([matrix, *self._clocks.values()]) if self._clocks else matrix

    @cached_property
    def _logged_numbers(self) -> Ints:
        assert self.code.labels is not None
        return match(self._log.actions.keys, self.code.labels, "the log")

    @cached_property
    def _target_numbers(self) -> Ints:
        assert self._target.distribution is not None and self.code.labels is not None
        return match(self._target.distribution().keys, self.code.labels, "the log")

    @cached_property
    def _lumped(self) -> tuple[Floats, Ints]:
        """The target's probabilities [line, common action or the rest], and each row's line."""
        assert self._target.distribution is not None
        lines, line = lines_of(self._target.distribution(), slice(None))
        of_common = lines @ (self._target_numbers[:, None] == self.code.common)
        return np.column_stack([of_common, (1 - of_common.sum(axis=1)).clip(0)]), line

    @cached_property
    def _frame(self) -> pl.DataFrame:
        frame = self.code.features.frame(self._log)
        clocks = (pl.Series(*each) for each in self._clocks.items())
        return frame.with_columns(each for each in clocks if each.name not in frame.columns)


@dataclass(frozen=True)
class LinearGuess:
    """For each common action, a ridge regression of the response in its standard deviations."""

    center: Floats
    spread: Floats
    slopes: dict[int, Floats]

    @staticmethod
    def fit(
        rows: LearnerRows, logged: Choices, y: Floats, weight: Floats
    ) -> tuple["LinearGuess", Floats]:
        """Also each row's guess by the fit without it, or a learner would overrate the guess."""
        features = rows.linear_features[logged.rows]
        guess = LinearGuess(features.mean(axis=0), features.std(axis=0), {})
        y = (y - divide(weight @ y, weight.sum())) / (y.std() or 1.0)
        left_out = np.zeros(len(y))
        for each in rows.code.common:
            own = logged.action == each
            x = guess._columns(features[own])
            weighted, width = x.T * weight[own], x.shape[1]
            solved = np.linalg.solve(weighted @ x + width * np.eye(width), weighted)
            guess.slopes[each], leverage = solved @ y[own], np.einsum("rf,fr->r", x, solved)
            left_out[own] = (x @ guess.slopes[each] - leverage * y[own]) / (1 - leverage)
        return guess, left_out

    def at(self, rows: LearnerRows, choices: Choices) -> Floats:
        guesses = np.zeros(len(choices.rows))
        if not self.slopes:
            return guesses
        distinct, place = np.unique(choices.rows, return_inverse=True)
        columns = self._columns(rows.linear_features[distinct])
        for each, slope in self.slopes.items():
            own = choices.action == each
            guesses[own] = columns[place[own]] @ slope
        return guesses

    def _columns(self, features: Floats) -> Floats:
        z = divide(features - self.center, self.spread).clip(-_FARTHEST_FEATURE, _FARTHEST_FEATURE)
        # The constant is large so that the ridge hardly shrinks it.
        return np.column_stack([z, np.full(len(z), np.sqrt(z.shape[1]))])
