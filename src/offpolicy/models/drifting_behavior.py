"""An unknown behavior policy, counted by state, time and step."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from offpolicy.log.labels import match
from offpolicy.log.layout import Layout
from offpolicy.log.log import Log
from offpolicy.models.clocks import MOST_BINS, STEP, TIME, StepBins, TimeBins, Times
from offpolicy.models.counted_behavior import NAME, ActionCounts, at_least_a_trace
from offpolicy.models.drift import Contexts, followed
from offpolicy.models.row_weights import row_weights
from offpolicy.policies.propensities import ActionDistribution, Propensities
from offpolicy.support.arrays import Floats, Ints, divide, sum_by

# States times actions times bins. More place a change more exactly in a log with many states, and
# cost time and memory in proportion.
_MOST_CELLS = 2_000_000
# Stands for a sample weight of 0 until the other weights' size is known.
_TRACE = 1e-200


@dataclass(frozen=True)
class Grid:
    """Numbers a log's contexts, by state, then bin of steps, then bin of times."""

    states: pl.Series | None
    actions: pl.Series
    steps: StepBins
    times: TimeBins | None = None

    @staticmethod
    def by_step(counts: ActionCounts) -> "Grid":
        """With as many bins of steps as there is room for."""
        states = counts.states.keys if counts.has_states else None
        plain = Grid(states, counts.actions.keys, StepBins(np.empty(0, np.int64)))
        return plain._with_steps(counts, plain._room)

    def by_time(self, counts: ActionCounts, times: Times, layout: Layout, steps: bool) -> "Grid":
        """With bins of times too, and with those of steps only if `steps`."""
        most_steps = max(self._room // MOST_BINS, math.isqrt(self._room)) if steps else 1
        grid = self._with_steps(counts, most_steps)
        most_times = min(self._room // len(grid.steps) - 1, MOST_BINS)
        return replace(grid, times=times.bins(layout, most_times) if most_times > 1 else None)

    def _with_steps(self, counts: ActionCounts, most: int) -> "Grid":
        rows = sum_by(counts.frame["phase"].to_numpy(), counts.frame["count"].to_numpy())
        return replace(self, steps=StepBins.fit(rows, min(max(most, 1), MOST_BINS)))

    @property
    def _room(self) -> int:
        return _MOST_CELLS // (self.shape[0] * self.shape[-1])

    @property
    def shape(self) -> tuple[int, int, int, int]:
        states = 1 if self.states is None else len(self.states)
        times = 1 if self.times is None else len(self.times)
        return states, len(self.steps), times, len(self.actions)

    def locate(self, log: Log) -> tuple[Ints, Ints]:
        """Each row's context and action."""
        context = np.zeros(log.steps, np.int64)
        if self.states is not None:
            context = match(log.states.keys, self.states, NAME)[log.states.codes]
        if len(self.steps) > 1:
            context = context * len(self.steps) + self.steps.of(log)
        if self.times is not None:
            context = context * len(self.times) + self.times.of(log)
        return context, match(log.actions.keys, self.actions, NAME)[log.actions.codes]

    def count(self, log: Log) -> Floats:
        """[cell]: the sum of sample weights."""
        context, action = self.locate(log)
        weights = np.maximum(row_weights(log), _TRACE)
        return sum_by(context * len(self.actions) + action, weights, math.prod(self.shape))

    def recount(self, counts: ActionCounts) -> Floats:
        """The same with no pass over the log, for a grid without times."""
        step = self.steps.of_phases(counts.frame["phase"].to_numpy())
        context = counts.states.codes * len(self.steps) + step
        weights = np.maximum(counts.frame["count"].to_numpy(), _TRACE)
        cell = context * len(self.actions) + counts.actions.codes
        return sum_by(cell, weights, math.prod(self.shape))


@dataclass(frozen=True)
class DriftingBehavior:
    grid: Grid
    probs: Floats
    """[context, action]."""
    clocks: tuple[str, ...]
    """Which of time and step it depends on."""
    complete = True

    @staticmethod
    def fit(grid: Grid, cells: Floats, counts: ActionCounts) -> "DriftingBehavior | None":
        """None if the log does not show that the behavior depends on time or step."""
        every = cells.reshape(-1, len(grid.actions))
        seen = np.flatnonzero(every.any(axis=1))
        taken = np.where(every[seen] > 0, at_least_a_trace(every[seen]), 0.0)
        state, step, time = np.unravel_index(seen, grid.shape[:-1])

        pair = counts.states.codes * len(grid.actions) + counts.actions.codes
        shape = grid.shape[0], len(grid.actions)
        weights = at_least_a_trace(counts.frame["count"].to_numpy())
        total, squares = (
            sum_by(pair, each, math.prod(shape)).reshape(shape)
            for each in (weights, counts.frame["squares"].to_numpy())
        )
        clocks = {name: bins for name, bins in ((STEP, step), (TIME, time)) if bins.any()}
        contexts = Contexts(taken, divide(squares, total)[state], clocks, state)
        fitted, drift = followed(contexts, (total / total.sum(axis=1, keepdims=True))[state])
        if not drift.clocks:
            return None
        probs = np.zeros(every.shape)
        probs[seen] = fitted
        return DriftingBehavior(grid, probs, drift.clocks)

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        """For the log that it was fitted to, or some of its episodes."""
        context, action = self.grid.locate(log)
        distribution = replace(ActionDistribution.of(self.grid.actions, self.probs), line=context)
        return Propensities(
            self.probs[context, action].__getitem__, distribution=lambda: distribution
        )
