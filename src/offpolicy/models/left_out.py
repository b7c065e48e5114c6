"""Columns that predict both the action and the reward, given what the behavior's estimate uses."""

import re
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from itertools import islice

import numpy as np

from offpolicy.kernels.codes import hashed_groups
from offpolicy.log.layout import Layout
from offpolicy.log.unused.sample import Column
from offpolicy.models.boosting import unexplained
from offpolicy.models.clocks import STEP, TIME, column_of, time_column
from offpolicy.models.cross_fitting import Fold, TooFewToFit, folds_of_groups
from offpolicy.models.feature_kinds import as_numbers
from offpolicy.models.partial_tests import Adjustment, Observations
from offpolicy.models.row_sample import RowSample
from offpolicy.models.shapes import Shapes, ranks
from offpolicy.scoring.groups import GROUPS
from offpolicy.support.arrays import Array, Floats, Ints, divide
from offpolicy.support.roles import plain_name

# The chance of naming any column in a log where none predicts both.
_FALSE_ALARMS = 0.01
# Only the commonest actions are tested: for being predicted, and for an effect of their own.
_PREDICTED_ACTIONS, _OWN_EFFECTS = 8, 4
# A quick look at every column picks at most this many for the test, each with this |z| for both.
_MOST_TESTED, _LEAST_QUICK_SCORE = 12, 2.5
# Controls take out most of what the features explain, and not all. So a column's own effect must be
# the first share of theirs, or reach the second as a correlation. Lower values name weaker columns,
# and more of those that drive only the action; docs/unknown-behavior.md has the rates.
_LEAST_SHARE_OF_EFFECT, _AMPLE_CORRELATION = 0.1, 0.05
# Each control costs time in every test, and wants this many rows.
_MOST_CONTROLS, _ROWS_PER_CONTROL = 128, 20
# The cosines of its rank by which each feature is controlled, while there is room.
_WAVES = 6
# A column of which the features leave less than this share unexplained is made from them.
_LEAST_OWN_SHARE = 0.1
_MOST_NAMED = 4
_COPY_CORRELATION = 0.9999
_OF_THE_NEXT_STEP = re.compile(r"^(next|new_obs)(_|$)|^next(state|obs)|_(next|prime|tp1)$")


def may_be_left_out(name: str) -> bool:
    """False for what a log of transitions says of the step after."""
    return not _OF_THE_NEXT_STEP.search(plain_name(name))


class Search:
    """Of a sample's columns, all but the estimate's own features and time are suspects."""

    def __init__(
        self, sample: RowSample, layout: Layout, features: Sequence[str], clocks: Sequence[str]
    ) -> None:
        self._sample, self._layout, self._by_step = sample, layout, STEP in clocks
        time = time_column(layout) if TIME in clocks else None
        self._has_features = bool(features)
        self._used = list(dict.fromkeys([*features, time] if time else features))
        facts = sample.facts
        unit = facts["unit"].to_numpy()
        self._observations = Observations(
            facts["weight"].to_numpy(),
            facts["count"].to_numpy(),
            np.unique(unit, return_inverse=True)[1],
            layout.cluster_role is not None,
        )
        self._weight = self._observations.weight
        self._learns = hashed_groups(unit, 0, 2) == 0
        self._state = facts["state"].rank("dense").to_numpy().astype(np.int64)
        self._action = facts["action"].to_numpy()
        self._pair = self._state * (self._action.max() + 1) + self._action
        rows = np.bincount(self._action, self._observations.count)
        self._commonest = np.argsort(-rows, kind="stable")[: np.count_nonzero(rows)]

    def confounders(self, metric: int) -> list[str]:
        """Of the reward column with this number, the plainest first."""
        if len(self._commonest) < 2:
            return []
        plain = [each.name for each in self._sample.columns if not each.dtype.is_nested()]
        if not (suspects := [name for name in plain if name not in self._used]):
            return []
        outcomes = self._outcome_residuals(metric)
        quick = {name: self._quick_score(name, outcomes, metric) for name in suspects}
        tested = sorted(suspects, key=lambda name: -quick[name])[:_MOST_TESTED]
        level = _FALSE_ALARMS / len(suspects)
        found = (
            name
            for name in tested
            if quick[name] > _LEAST_QUICK_SCORE
            and self._predicts_both(name, metric, level)
            and not self._features_explain(name, metric, level)
        )
        return list(islice(found, _MOST_NAMED))

    def _column(self, name: str) -> Column:
        return column_of(self._sample.columns[name], self._layout)

    def _quick_score(self, name: str, outcomes: Floats, metric: int) -> float:
        column = self._column(name)
        if self._is_id(column) or self._is_copy(column, self._sample.outcomes[:, metric]):
            return 0.0
        shapes, scores = Shapes.of(column), []
        for y in (self._action_residuals, outcomes):
            x = shapes.for_predicting(y, self._weight, self._learns)
            x = x - np.average(x, axis=0, weights=self._weight)
            scores.append(self._observations.scores(x, y).max())
        return float(min(scores))

    def _predicts_both(self, name: str, metric: int, level: float) -> bool:
        shapes, actions = Shapes.of(self._column(name)), self._action_residuals
        x = self._given_state.residuals(shapes.for_predicting(actions, self._weight, self._learns))
        least = self._least_correlation(self._action == self._commonest[0], actions, self._state)
        if self._observations.p_value(x, actions, least) > level:
            return False
        outcomes = self._outcome_residuals(metric)
        x = self._given_action(shapes.for_predicting(outcomes, self._weight, self._learns))
        return self._reward_p_value(x, outcomes, metric) <= level

    def _reward_p_value(self, x: Floats, outcomes: Floats, metric: int) -> float:
        reward = ranks(self._sample.outcomes[:, metric, 0])
        least = self._least_correlation(reward, outcomes, self._pair)
        return self._observations.p_value(x, outcomes, least)

    def _least_correlation(self, values: Array, residuals: Floats, strata: Ints) -> float:
        """From how much of these values the controls explain. The first residuals are theirs."""
        if not self._seen:
            return 0.0
        plain = Adjustment(strata, np.zeros((len(strata), 0)), self._weight)
        before = self._weight @ plain.residuals(values[:, None].astype(np.float64))[:, 0] ** 2
        after = self._weight @ residuals[:, 0] ** 2
        effect = np.sqrt(divide(abs(before - after), after))
        return min(_LEAST_SHARE_OF_EFFECT * float(effect), _AMPLE_CORRELATION)

    def _features_explain(self, name: str, metric: int, level: float) -> bool:
        """Whether boosting finds how the features stand for it, where the controls could not."""
        if not self._has_features or self._folds is None:
            return False
        column, outcomes = self._column(name), self._outcome_residuals(metric)
        shapes = Shapes.of(column).for_predicting(outcomes, self._weight, self._learns)
        scores = self._observations.scores(self._given_action(shapes), outcomes)
        telling = shapes[:, scores.max(axis=1).argmax()]
        features = np.column_stack([self._state, *self._seen])
        plain = ranks(column.clocks[0]) if column.clocks else telling
        if unexplained(self._folds, features, plain).var() < _LEAST_OWN_SHARE * plain.var():
            return True
        with_action = np.column_stack([features, self._action])
        x = self._given_action(unexplained(self._folds, with_action, telling)[:, None])
        return self._reward_p_value(x, self._outcome_residuals(metric, with_action), metric) > level

    @cached_property
    def _folds(self) -> list[Fold] | None:
        """None where boosting cannot be done."""
        if find_spec("lightgbm") is None:
            return None
        group = hashed_groups(self._sample.facts["unit"].to_numpy(), 1, GROUPS)
        try:
            return folds_of_groups(group, self._weight, 0)
        except TooFewToFit:
            return None

    def _is_id(self, column: Column) -> bool:
        """Such as a row number, which predicts whatever the file was sorted by."""
        if column.distinct < 2:
            return True
        repeats = column.distinct < self._observations.count.sum() / 2
        if repeats or column.is_date or column.is_fractional:
            return False
        if column.name.is_id or column.numbers is None:
            return column.name.is_id
        return bool(np.ptp(column.numbers - self._sample.facts["position"].to_numpy()) == 0)

    def _is_copy(self, column: Column, outcomes: Floats) -> bool:
        if column.numbers is None:
            return False
        both = np.column_stack([np.nan_to_num(column.numbers), outcomes])
        both = divide(both - both.mean(axis=0), both.std(axis=0))
        return bool(np.abs(both[:, 0] @ both[:, 1:]).max() > _COPY_CORRELATION * len(both))

    @cached_property
    def _action_residuals(self) -> Floats:
        """[row, action]: what the estimate does not foresee of the commonest actions."""
        count = 1 if len(self._commonest) == 2 else _PREDICTED_ACTIONS
        actions, chances = self._commonest[:count], self._sample.chances
        taken = self._action[:, None] == actions
        if chances.shape[1]:
            return self._given_state.residuals(taken - chances[:, actions])
        # Whatever the probabilities depend on, the mean of this is 1 if they are right.
        return self._given_state.residuals(taken / self._sample.facts["prob"].to_numpy()[:, None])

    def _outcome_residuals(self, metric: int, boosted_on: Floats | None = None) -> Floats:
        """[row, outcome]: in all rows, and in each common action's, where effects may differ."""
        outcomes = self._sample.outcomes[:, metric]
        if np.array_equal(outcomes[:, 0], outcomes[:, 1]):
            outcomes = outcomes[:, :1]
        # Ranks, so that a few large rewards neither hide an effect nor make one.
        ranked = [ranks(each) for each in outcomes.T]
        if boosted_on is not None and self._folds is not None:
            ranked = [unexplained(self._folds, boosted_on, each) for each in ranked]
        left = self._given_action(np.column_stack(ranked))
        own = [left * (self._action == each)[:, None] for each in self._commonest[:_OWN_EFFECTS]]
        return np.column_stack([left, *own])

    @cached_property
    def _given_state(self) -> Adjustment:
        return self._adjustment(np.arange(len(self._state)), self._state)

    def _given_action(self, values: Floats) -> Floats:
        left = np.zeros(values.shape)
        for rows, adjustment in self._by_action:
            left[rows] = adjustment.residuals(values[rows])
        return left

    @cached_property
    def _by_action(self) -> list[tuple[Ints, Adjustment]]:
        """The common actions have slopes of their own, and the rest share theirs."""
        common = self._commonest[:_PREDICTED_ACTIONS]
        sets = [self._action == each for each in common] + [~np.isin(self._action, common)]
        every = [np.flatnonzero(each) for each in sets if each.any()]
        return [(rows, self._adjustment(rows, self._pair)) for rows in every]

    def _adjustment(self, rows: Ints, strata: Ints) -> Adjustment:
        room = int(self._observations.count[rows].sum()) // _ROWS_PER_CONTROL
        return Adjustment(strata[rows], self._controls[rows, :room], self._weight[rows])

    @cached_property
    def _seen(self) -> list[Floats]:
        """The estimate's probabilities, then all that it used besides the state."""
        chances = self._sample.chances
        seen = []
        if chances.shape[1]:
            seen = [*chances[:, self._commonest[: min(len(self._commonest) - 1, _OWN_EFFECTS)]].T]
        # Probabilities that follow from the state add nothing to it.
        strata = Adjustment(self._state, np.zeros((len(self._state), 0)), self._weight)
        seen = [each for each in seen if strata.residuals(each[:, None]).any()]
        if self._by_step:
            seen.append(self._sample.facts["phase"].to_numpy())
        for name in self._used:
            seen += as_numbers(self._sample.columns[name], self._layout)
        return [np.asarray(each, np.float64) for each in seen]

    @cached_property
    def _controls(self) -> Floats:
        """[row, control], with the most needed first."""
        ranked = [ranks(each) for each in self._seen[:_MOST_CONTROLS]]
        controls = [*ranked]
        graded = [each for each in ranked if len(np.unique(each)) > 2]
        for wave in range(1, _WAVES + 1):
            controls += [np.cos(np.pi * wave * each) for each in graded]
            if len(controls) >= _MOST_CONTROLS:
                break
        return np.array(controls[:_MOST_CONTROLS]).reshape(-1, len(self._state)).T
