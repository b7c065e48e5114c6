"""How far the target goes where the log is thin."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.special import entr

from offpolicy.log.labels import match
from offpolicy.log.log import Log
from offpolicy.models.fitted.actions import ContinuousActions, lines_of
from offpolicy.models.fitted.bases import nearest, place_centers
from offpolicy.models.fitted.decisions import Decisions
from offpolicy.models.fitted.transitions import Transitions
from offpolicy.policies.propensities import Propensities
from offpolicy.support.arrays import Array, Floats, Ints, divide, sum_by

# States are gathered into cells with this many rows, on average, for each action that is common.
_ROWS_PER_PAIR, _MOST_CELLS = 60, 300
# An action is thin in a cell that has fewer rows like it.
FEW_ROWS = 5
# Continuous actions count as this many, and are alike within the log's own spread in their cell.
_CONTINUOUS_ACTIONS = 4


@dataclass(frozen=True)
class Cells:
    """Each row's neighborhood of states."""

    cell: Ints
    count: int

    @staticmethod
    def of(decisions: Decisions, coordinates: Array, rng: Generator) -> "Cells":
        actions = float(_CONTINUOUS_ACTIONS)
        if not isinstance(decisions.actions, ContinuousActions):
            shares = np.bincount(decisions.log.actions.codes) / decisions.log.steps
            actions = np.exp(entr(shares).sum())
        points = decisions.states @ coordinates
        count = int(np.clip(len(points) / (_ROWS_PER_PAIR * actions), 1, _MOST_CELLS))
        return Cells(nearest(place_centers(points, count, rng), points), count)

    @staticmethod
    def whole(rows: int) -> "Cells":
        return Cells(np.zeros(rows, np.int64), 1)

    def thin(self, log: Log, target: Propensities) -> tuple[Floats, Floats]:
        """[row]: the target's probability of actions that are thin here, and of those that the
        whole log lacks."""
        if target.draws is not None:
            return self._thin_draws(log.action_vectors, target.draws())
        assert target.distribution is not None
        distribution, logged = target.distribution(), log.actions
        lines, line = lines_of(distribution, slice(None))
        key = match(logged.keys, distribution.keys, "the target")[logged.codes]
        named, width = key >= 0, len(distribution.keys)
        counts = np.bincount(self.cell[named] * width + key[named], minlength=self.count * width)
        counts = counts.reshape(self.count, width)
        if distribution.line is None:  # Each row has a line of its own, so look up each entry.
            is_known = counts[self.cell[:, None], distribution.codes] >= FEW_ROWS
            thin = 1 - (distribution.probs * is_known).sum(axis=1)
        else:
            thin = 1 - (lines @ (counts >= FEW_ROWS).T)[line, self.cell]
        return thin, 1 - (lines @ (counts.sum(axis=0) > 0))[line]

    def _thin_draws(self, logged: Floats, draws: Floats) -> tuple[Floats, Floats]:
        sizes = sum_by(self.cell, None, self.count)

        def means(values: Floats) -> Floats:
            sums = np.column_stack([sum_by(self.cell, part, self.count) for part in values.T])
            return divide(sums, sizes[:, None])[self.cell]

        center = means(logged)
        variance = means(np.square(logged - center))
        distances = divide(np.square(draws - center[:, None]), variance[:, None], np.inf)
        distances[draws == center[:, None]] = 0.0
        alike = sizes[self.cell, None] / _CONTINUOUS_ACTIONS * np.exp(-distances.mean(axis=2) / 2)
        outside = (draws < logged.min(axis=0)) | (draws > logged.max(axis=0))
        return (alike < FEW_ROWS).mean(axis=1), outside.any(axis=2).mean(axis=1)


def share_of_visits(by_row: Floats, occupancy: Array, transitions: Transitions) -> float:
    """The mean of `by_row` over the states that the target visits, discounted.

    It reaches a logged state at the start of an episode, or by way of the row before. That cannot
    follow it beyond a thin decision, so the mean over the logged states is the least that counts.
    """
    arrivals = occupancy.sum(axis=1).clip(0) * transitions.goes_on
    visits = np.where(transitions.step == 0, 1.0, transitions.gamma * np.roll(arrivals, 1))
    as_logged = transitions.gamma**transitions.step
    means = (np.average(by_row, weights=w * transitions.sample_weight) for w in (visits, as_logged))
    return float(np.clip(max(means), 0, 1))
