"""Dynamic programming on counted rewards and transitions: a policy's values and occupancy.

Five fits are solved side by side, along the last axis of every array: one without each of the four
folds, to serve that fold's episodes as a control variate, and last one to the whole log.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from offpolicy.kernels.model import FITS, FOLDS, pool, spread
from offpolicy.models.neumann import OPEN, Unsettled, sum_series
from offpolicy.models.tabular.counts import END, UNSEEN, Counts
from offpolicy.support.arrays import Floats, Ints, divide, frozen, sum_by
from offpolicy.support.threads import BLOCK_ROWS, in_threads, spans

_FOLDS_IN_FIT = np.column_stack([1 - np.eye(FOLDS), np.ones(FOLDS)])
# In a control variate, a pair's average shrinks toward its state's as if that were two more rows,
# and a state's toward the whole log's. That trades bias, which a control variate cannot pass on,
# for noise; it was tuned in the study. The fit that gives the value shrinks only where it is empty.
_SHRINKAGE = np.array([2.0] * FOLDS + [1e-13])
# Control variates and occupancies need few digits, and each digit costs sweeps.
_TOLERANCE = np.array([1e-5] * FOLDS + [1e-10])
_OCCUPANCY_TOLERANCE = 1e-4
# How far values may be from exact, as a share of the largest.
_ROUNDING = 1e-7
# The entries kept of values by step: 32 MB for each fit.
_MOST_ENTRIES = 1 << 22
# Besides two for each logged step. A chain that needs more is taken as one that never ends.
_MOST_SWEEPS = 5000


@dataclass(frozen=True)
class Solution:
    value: float
    stopped: bool
    """The chain never ends, and was stopped at the longest logged length."""
    occupancy_ratio: Floats
    """[pair]: its visits under the target over its visits in the log."""
    going_on: Floats | None
    """[pair]: γ V at the next state, given that there is one. Only to complete cut episodes."""
    visits: float
    """The discounted length of the target's episodes."""
    unseen: float
    """How often in an episode the target takes an action that the log lacks in that state."""
    unsupported: float
    """How often it does so where the logged actions use up all of the behavior's probability."""
    moved: float
    """How often it takes any action more than the log does."""


@dataclass(frozen=True)
class Values:
    """At step t, a node's value is table[slot_at[t], node, fit] + offset_at[t, fit].

    The nodes are Q of each pair, Q of an unseen action in each state, and V of each state.
    """

    table: Floats
    slot_at: Ints
    offset_at: Floats
    rounding: float
    """How far these may be from the exact values."""


class Solver:
    def __init__(self, counts: Counts, target: Floats, gamma: float, most_work: float) -> None:
        """`target` is each pair's probability, given its state."""
        self._counts, self._gamma, self._horizon = counts, gamma, counts.endings.horizon
        self._state = state = frozen(counts.pair_state, np.int64)
        self._pairs, self._size = len(state), len(counts.states)
        pair, following = frozen(counts.edge_pair, np.int64), frozen(counts.edge_next, np.int64)
        self._edges = pair, following, frozen(counts.by_edge.T)
        affordable = int(most_work / (len(counts.edge_pair) + 4 * self._size))
        self._most_sweeps = min(affordable, _MOST_SWEEPS + 2 * counts.endings.longest)

        covered = self._by_state(target)
        self._target = target / np.maximum(covered, 1)[state]
        self._rest = np.where(covered < 1 - 1e-9, 1 - covered, 0.0)

        went_on = self._spread(np.ones((self._size, FITS)))[: self._pairs]
        visits, self._moves, self._boost = self._totals(went_on)
        self._visits = visits[:, -1].copy()
        self._shrinkage = _SHRINKAGE * (self._visits.sum() / counts.rows.sum() or 1.0)
        # Where a state shows no move at all, the next state is any, as often as the log visits it.
        anywhere = np.column_stack([self._by_state(column) for column in visits.T])
        going_on = divide(went_on.sum(axis=0), self._moves.sum(axis=0))
        self._anywhere = anywhere * divide(going_on, visits.sum(axis=0))
        self._rewards = np.zeros((self._pairs + 2 * self._size, FITS))
        self._rewards[: self._pairs] = counts.rewards.T @ _FOLDS_IN_FIT
        self._pool(self._rewards, visits, divide(self._rewards.sum(axis=0), visits.sum(axis=0)))

    def solve(self) -> tuple[Solution, Values]:
        """A chain that never ends is stopped at the longest logged length."""
        longest, steps = self._counts.endings.longest, self._horizon or OPEN
        slots = min(self._horizon or 1, max(_MOST_ENTRIES // self._rewards.size, 1))
        # Where every step's values would not fit, neighboring steps share theirs.
        slot_at = np.arange(longest)[::-1] * slots // longest
        after = [OPEN]
        if self._horizon:
            after = ((np.arange(slots) + 1) * longest // slots - 1).tolist()
        try:
            ahead = self._state_values(after)
        except Unsettled:
            if self._horizon:
                raise
            steps, ahead = longest, self._state_values([longest - 1])
        rounding = _ROUNDING * float(np.abs(ahead[-1, :, -1]).max() + np.abs(self._rewards).max())

        # Far from the horizon, values differ from step to step only by a constant.
        gaps = ahead - ahead[-1]
        unsettled = np.abs(gaps - gaps[:, :1]).max(axis=(1, 2)) > rounding / 10
        kept = int(np.flatnonzero(unsettled).max(initial=-1)) + 1
        if self._ends:  # An ending earns nothing, so a constant is not passed on whole.
            kept = slots - 1
        gaps[:kept] = 0
        table = np.array([self._backed_up(each) for each in (*ahead[:kept], ahead[-1])])
        table += self._rewards
        offsets = self._gamma * gaps[slot_at, 0]
        values = Values(table, frozen(np.minimum(slot_at, kept), np.int64), offsets, rounding)
        return self._solution(table[-1, -self._size :, -1], steps), values

    def _state_values(self, steps: list[int]) -> Floats:
        """[len(steps), state, fit]: V = r + γ P V, taken so many steps."""

        def step(values: Floats) -> Floats:
            return self._backed_up(values)[-self._size :]

        return sum_series(step, self._rewards[-self._size :], steps, _TOLERANCE, self._most_sweeps)

    def _backed_up(self, values: Floats) -> Floats:
        """[node, fit]: γ times the mean of `values` at the next state."""
        values = self._gamma * values
        nodes = self._spread(values)
        if self._boost is not None:
            nodes[: self._pairs] *= self._boost
        self._pool(nodes, self._moves, np.einsum("sf,sf->f", self._anywhere, values))
        return nodes

    def _solution(self, values: Floats, steps: int) -> Solution:
        counts, state, episodes = self._counts, self._state, self._counts.begun.sum()
        start = self._by_state(counts.begun) / episodes
        occupancy = self._occupancy(start, steps)
        logged = divide(self._visits, self._by_state(self._visits)[state])
        moved = self._by_state(np.maximum(self._target - logged, 0)) + self._rest
        used_up = (self._by_state(counts.behavior) > 1 - 1e-9) & (not counts.propensities_vary)
        return Solution(
            value=float(start @ values),
            stopped=self._horizon is None and steps != OPEN,
            going_on=self._going_on(values),
            occupancy_ratio=divide(occupancy[state] * self._target * episodes, self._visits),
            visits=float(occupancy.sum()),
            unseen=float(occupancy @ self._rest),
            unsupported=float(occupancy @ (self._rest * used_up)),
            moved=float(occupancy @ moved),
        )

    def _going_on(self, values: Floats) -> Floats | None:
        if self._boost is None:
            return None
        went_on = self._spread(np.ones((self._size, FITS)))
        ahead = self._spread(np.outer(values, np.ones(FITS)))
        return self._gamma * divide(ahead, went_on, np.nan)[: self._pairs, -1]

    def _occupancy(self, start: Floats, steps: int) -> Floats:
        """[state]: the target's discounted visits in an episode, near enough to judge errors by."""
        if steps == 1:  # Nothing flows on.
            return start
        (pair, following, by_fold), state, moves = self._edges, self._state, self._moves[:, -1]
        pooled = self._rest + self._by_state(self._target * (moves == 0))
        per_move = divide(self._target, moves) + divide(pooled, self._by_state(moves))[state]
        per_move *= self._gamma if self._boost is None else self._gamma * self._boost[:, -1]
        # The special ends have negative numbers, which a shift turns into rows to leave out.
        entries = by_fold @ np.ones(FOLDS), (following - UNSEEN, pair)
        flows = sparse.coo_array(entries, shape=(self._size - UNSEEN, self._pairs))

        def step(share: Floats) -> Floats:
            return np.asarray(flows @ (share[state] * per_move))[-UNSEEN:]

        return sum_series(
            step, start, [steps], _OCCUPANCY_TOLERANCE, self._most_sweeps, roughly=True
        )[0, :]

    def _totals(self, went_on: Floats) -> tuple[Floats, Floats, Floats | None]:
        """[pair, fit]: its rows, those that show what follows, and what an onward one stands for.

        At a horizon no last row shows anything. Without one, cut rows went on like the others.
        """
        pair, following, by_fold = self._edges
        special = np.flatnonzero(following < 0)
        shown = following[special] >= (END if self._horizon else UNSEEN + 1)
        self._ends = bool(shown.any())
        ended, hidden = np.zeros((2, self._pairs, FITS))
        for total, edges in ((ended, special[shown]), (hidden, special[~shown])):
            np.add.at(total, pair[edges], by_fold[edges] @ _FOLDS_IN_FIT)
        visits = went_on + ended + hidden
        if self._horizon or shown.all():
            return visits, went_on + ended, None
        return visits, np.where(went_on > 0, visits, ended), 1 + divide(hidden, went_on)

    def _by_state(self, of_pairs: Floats) -> Floats:
        return sum_by(self._state, of_pairs, self._size)

    def _spread(self, values: Floats) -> Floats:
        shape = self._pairs + 2 * self._size, FITS

        def share(edges: slice) -> Floats:
            pair, following, by_fold = (each[edges] for each in self._edges)
            spread(pair, following, by_fold, values, nodes := np.zeros(shape))
            return nodes

        # Each share of the edges should outweigh its own table of nodes.
        shares = spans(len(self._edges[0]), max(2 * BLOCK_ROWS, 16 * shape[0]))
        return reduce(np.add, in_threads(share, shares))

    def _pool(self, nodes: Floats, counts: Floats, overall: Floats) -> None:
        pool(self._state, self._target, self._rest, counts, self._shrinkage, overall, nodes)
