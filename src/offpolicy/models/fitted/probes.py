"""Regressions of what comes next, and tests of what else predicts it besides the features.

Rewards, endings and next states are far easier to fit than Q. So these tests are seldom misled by
a fit's own errors, as tests of Q's residuals would be.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.special import chdtri

from offpolicy.models.fitted.bases import (
    Creases,
    column_sums,
    gram_of,
    penalized,
    products,
    standardized,
)
from offpolicy.models.fitted.decisions import Decisions
from offpolicy.models.fitted.designs import ByAction, Dynamics
from offpolicy.models.fitted.transitions import Transitions
from offpolicy.support.arrays import Array, Flags, Ints, divide

# These regressions are not cross-fitted, so they get many rows for each column.
_ROWS, _ROWS_PER_COLUMN, _MOST_COLUMNS, _PENALTY = 40_000, 40, 400, 0.3
# The chance of a false alarm in one test, over all its responses.
_BY_CHANCE = 1e-4
# The step is tested in this many bins. It matters if it explains this share of the variance of what
# comes next, or this share of that of the target's choice, which is harder to fit.
_STEP_BINS, _STEP_MATTERS, _STEP_GUIDES = 8, 0.005, 0.02
# The same shares for an episode's past, and for a ratio or closeness. With whole features, the
# errors of a fit let either explain up to about two thirds as much.
_PAST_MATTERS, _ACTION_MATTERS = 0.002, 0.001
# Features that explain this share of the step's variance are a clock themselves.
_CLOCK = 0.9
# The past is summed up by its rewards, and this many contrasts of its actions, fading at two rates.
_PAST_CONTRASTS, _FADING = 4, (0.5, 0.9)
_LAGGED_CONTRASTS, _MOST_LAGS = 2, 30


@dataclass(frozen=True)
class _Regression:
    """Of some responses at some rows, kept so that other columns can be tried on what it leaves."""

    rows: Ints
    columns: Array
    responses: Array

    @cached_property
    def coefficients(self) -> Array:
        return self._fitted_to(self.responses)

    def gain(self, others: Array) -> float:
        """Of the responses that `others` [row, column] of the whole log predict beyond chance, the
        largest share of a variance that they explain."""
        if not self._residuals.size or not others.size:
            return 0.0
        others = others[self.rows]
        others = (others - self.columns @ self._fitted_to(others)).astype(np.float64)
        by_chance = chdtri(others.shape[1], _BY_CHANCE / self.responses.shape[1])
        inverse, gain = np.linalg.pinv(others.T @ others, hermitian=True), 0.0
        for response, residual in zip(self.responses.T, self._residuals.T, strict=True):
            terms = others * residual[:, None]
            score = terms.sum(axis=0)
            if score @ np.linalg.pinv(terms.T @ terms, hermitian=True) @ score > by_chance:
                explained = score @ inverse @ score - others.shape[1] * residual.var()
                gain = max(gain, float(divide(explained, len(response) * response.var())))
        return gain

    def _fitted_to(self, responses: Array) -> Array:
        return np.asarray(self._inverse @ column_sums(self.columns, responses), np.float32)

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(penalized(gram_of(self.columns), _PENALTY))

    @cached_property
    def _residuals(self) -> Array:
        return np.asarray(self.responses - self.columns @ self.coefficients)


@dataclass(frozen=True)
class Probes:
    design: ByAction
    moves: _Regression
    """Of the change of coordinates, where a next state follows."""
    earnings: _Regression
    """Of the reward and the ending."""
    clock: _Regression
    """Of the step, on functions of the state alone."""
    transitions: Transitions
    taken: Array
    """[row, contrast]: the first few."""

    @staticmethod
    def of(
        decisions: Decisions, transitions: Transitions, coordinates: Array, rng: Generator
    ) -> "Probes":
        rows = np.flatnonzero(transitions.stands_for)
        rows = np.sort(rng.permutation(rows)[:_ROWS])
        width = min(len(rows) // _ROWS_PER_COLUMN, _MOST_COLUMNS)
        design = ByAction.at(decisions, coordinates, Creases.at, width, rng)
        functions = design.functions(decisions.states[rows])
        columns = design.of(functions, decisions.taken[rows])

        points, goes_on = decisions.states @ coordinates, transitions.goes_on[rows]
        onward = rows[goes_on]
        results = standardized(np.column_stack([transitions.reward[rows], ~goes_on]))
        return Probes(
            design,
            _Regression(onward, columns[goes_on], points[onward + 1] - points[onward]),
            _Regression(rows, columns, results),
            _Regression(rows, functions, standardized(transitions.step[rows, None])),
            transitions,
            decisions.taken[:, :_PAST_CONTRASTS],
        )

    @property
    def dynamics(self) -> Dynamics:
        coefficients = self.moves.coefficients, self.earnings.coefficients
        return Dynamics(self.design, np.column_stack(coefficients))

    @cached_property
    def step_matters(self) -> bool:
        clock = self.clock
        is_clock = np.var(clock.responses - clock.columns @ clock.coefficients) < 1 - _CLOCK
        if is_clock and self.transitions.horizon:
            return True
        return self._gain_with_actions(self._steps) > _STEP_MATTERS

    @cached_property
    def telling_past(self) -> Array | None:
        """[row, summary] of what its episode did and earned before it, if that is telling."""
        rows = self.transitions
        events = standardized(np.column_stack([rows.reward, self.taken]))
        sums = [rows.sum_behind(each, fading) for fading in _FADING for each in events.T]
        past = standardized(np.column_stack(sums)).astype(np.float32)
        if self._gain_with_actions(past) > _PAST_MATTERS:
            return past
        # Fading sums miss an effect that comes after a set delay.
        lags = range(1, min(rows.longest, _MOST_LAGS + 1))
        few = self.taken[:, :_LAGGED_CONTRASTS]
        earlier = [np.roll(few, lag, axis=0) * (rows.step >= lag)[:, None] for lag in lags]
        if earlier and self.earnings.gain(lagged := np.column_stack(earlier)) > _PAST_MATTERS:
            return np.column_stack([past, lagged])
        return None

    def step_guides(self, decisions: Decisions) -> bool:
        """Whether the target goes by the step, beyond what the features show."""
        choices = decisions.expected[self.clock.rows, :_PAST_CONTRASTS]
        return replace(self.clock, responses=choices).gain(self._steps) > _STEP_GUIDES

    def predicts(self, of_action: Array) -> bool:
        """Whether these measures [row, measure] of the logged action tell what the fit misses."""
        return self._gain(standardized(of_action)) > _ACTION_MATTERS

    def _gain(self, others: Array) -> float:
        return max(self.moves.gain(others), self.earnings.gain(others))

    def _gain_with_actions(self, others: Array) -> float:
        """By themselves, or by changing what actions earn."""
        return max(self._gain(others), self.earnings.gain(products(self.taken, others)))

    @cached_property
    def _steps(self) -> Flags:
        step = self.transitions.step
        edges = np.unique(np.quantile(step, np.arange(1, _STEP_BINS) / _STEP_BINS))
        return np.asarray(step[:, None] > edges)
