"""A log's rows as the fitted models see them: states on one scale, and actions as contrasts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.log.log import Log
from offpolicy.models.clocks import Clocks
from offpolicy.models.features import FeatureCode
from offpolicy.models.fitted.actions import (
    ActionCode,
    Alternative,
    ContinuousActions,
    LabelledActions,
)
from offpolicy.policies.propensities import Propensities
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.errors import InputError

# A regression takes time with the square of its columns, and a category makes many.
MOST_COLUMNS = 1000
# The share of values in each tail that has no say in a column's scale, and the standard deviations
# that a normal variable has between those tails.
_TAIL, _BETWEEN_TAILS = 0.05, 3.3
# Beyond this many of its scale, a value counts by its logarithm: outliers would decide a fit.
_LINEAR_UP_TO = 4.0
_ROWS_TO_SCALE_BY = 10_000


@dataclass(frozen=True)
class StateCode:
    """The features, then the time if that matters, and last the step."""

    features: FeatureCode
    clocks: Clocks
    center: Floats
    scale: Floats

    @staticmethod
    def of(log: Log, features: FeatureCode, clocks: Clocks) -> "StateCode":
        if len(features.sources) > MOST_COLUMNS:
            raise InputError(
                f"The features make {len(features.sources):,} columns, and Q is fitted to at most "
                f"{MOST_COLUMNS:,}. Name fewer, or log an embedding of them."
            )
        columns = _columns(features, clocks, log)
        bulk = np.array([each[:: 1 + log.steps // _ROWS_TO_SCALE_BY] for each in columns])
        low, center, high = np.quantile(bulk, [_TAIL, 0.5, 1 - _TAIL], axis=1)
        # A column that seldom varies, as a rare category's, is scaled by how far it then does.
        reach = np.array([np.ptp(each) / 2 or 1.0 for each in columns])
        scale = np.where(high > low, (high - low) / _BETWEEN_TAILS, reach)
        return StateCode(features, clocks, center, scale)

    def states(self, log: Log) -> Array:
        """[row, column]."""
        states = np.empty((log.steps, len(self.center)), np.float32, order="F")
        for place, values in enumerate(_columns(self.features, self.clocks, log)):
            z = (values - self.center[place]) / self.scale[place]
            far = np.flatnonzero(np.abs(z) > _LINEAR_UP_TO)
            z[far] = np.sign(z[far]) * (_LINEAR_UP_TO + np.log1p(np.abs(z[far]) - _LINEAR_UP_TO))
            states[:, place] = z
        return states


def _columns(features: FeatureCode, clocks: Clocks, log: Log) -> list[Array]:
    return [*features.filled(features.matrix(log)).T, *clocks.bins(log).values(), log.places()[1]]


def action_code(log: Log, *, continuous: bool) -> ActionCode:
    return ContinuousActions.of(log) if continuous else LabelledActions.of(log)


@dataclass(frozen=True)
class Decisions:
    """A stretch of a log's rows. Its contrasts are worked out only if a model asks for them."""

    log: Log
    target: Propensities
    actions: ActionCode | None
    """None if the log has no action column."""
    all_states: Array
    rows: slice

    @property
    def states(self) -> Array:
        return self.all_states[self.rows]

    @cached_property
    def taken(self) -> Array:
        """[row, contrast]."""
        if self.actions is None:
            return np.zeros((len(self.states), 0), np.float32)
        return self.actions.taken(self.log, self.rows)

    @cached_property
    def expected(self) -> Array:
        """[row, contrast]: the mean over the target's actions."""
        assert self.actions is not None
        return self.actions.expected(self.target, self.rows)

    def alternatives(self) -> Iterator[Alternative]:
        assert self.actions is not None
        return self.actions.alternatives(self.target, self.rows)

    def pieces(self, size: int) -> Iterator["Decisions"]:
        for start in range(self.rows.start, self.rows.stop, size):
            rows = slice(start, min(start + size, self.rows.stop))
            yield Decisions(self.log, self.target, self.actions, self.all_states, rows)
