"""A tabular model of rewards and transitions, and the target's values in it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from offpolicy.estimators.counts import END, FOLDS, UNSEEN, Counts
from offpolicy.estimators.series import OPEN, Operator, Unsettled
from offpolicy.support.arrays import Floats, Ints, divide, frozen

# In the models that serve as control variates, a pair's average leans on its state's as if that
# were this many rows. The model that gives a value leans only where it has no rows at all.
_LEAN, _NO_LEAN = 2.0, 1e-13
_MOST_Q_ENTRIES = 1 << 22


class Chain:
    """The Markov chain that the target follows in a model fitted to some of the folds."""

    def __init__(self, fit: "Model", folds: Floats, lean: float) -> None:
        counts, self._fit = fit.counts, fit
        state, size = counts.pair_state, len(counts.states)
        by_edge = folds @ counts.by_edge
        self.visits = np.bincount(counts.edge_pair, by_edge, len(state))
        moves, self._moves = fit.moves(by_edge)
        lean *= counts.by_edge.sum() / counts.rows.sum() or 1.0

        # Pair averages lean on their state's, and state averages on the whole log's.
        rewards = folds @ counts.rewards
        overall = rewards.sum() / (self.visits.sum() + lean)
        self.state_reward = (np.bincount(state, rewards, size) + lean * overall) / (
            np.bincount(state, self.visits, size) + lean
        )
        self.pair_reward = (rewards + lean * self.state_reward[state]) / (self.visits + lean)
        self.reward = fit.under_target(self.pair_reward, self.state_reward)

        self._lean = lean
        self._per_pair = 1 / (moves + lean)
        self._per_state = 1 / (np.bincount(state, moves, size) + lean)
        self._anywhere = np.bincount(fit.next_state, self._moves, size) / (moves.sum() + lean)
        pooled = fit.under_target(lean * self._per_pair, np.ones(size)) * self._per_state
        per_move = fit.target * self._per_pair + pooled[state]
        weight = fit.gamma * per_move[fit.from_pair] * self._moves
        hub = np.array([fit.gamma * lean * pooled, self._anywhere])
        self._step = Operator(fit.from_state, fit.next_state, weight, hub, fit.most_sweeps)

    def values(self, steps_to_go: Ints, tolerance: float) -> Floats:
        """[len(steps_to_go), state]: V = r + γ P V, taken this many steps."""
        return self._step.sums(self.reward, steps_to_go, tolerance)

    def occupancy(self, start: Floats, steps: int) -> Floats:
        """[state]: the discounted number of visits in an episode."""
        return self._step.transposed().sums(start, np.array([steps]), 1e-4, roughly=True)[0]

    def backed_up(self, ahead: Floats) -> tuple[Floats, Floats]:
        """Q of each pair, and of each state's unseen actions, from V [state, slot] a step later."""
        fit = self._fit
        fit.transitions.data = self._moves
        summed = fit.transitions @ ahead
        pooled = fit.by_state @ summed + self._lean * (self._anywhere @ ahead)
        pooled *= self._per_state[:, None]
        summed += self._lean * pooled[fit.counts.pair_state]
        summed *= fit.gamma * self._per_pair[:, None]
        return summed + self.pair_reward[:, None], self.state_reward[:, None] + fit.gamma * pooled


@dataclass(frozen=True)
class Solution:
    value: float
    stopped: bool
    """The chain never ends, and was stopped at the longest logged length."""
    importance: Floats
    """[pair]: its visits under the target over its visits in the log."""
    visits: float
    """The discounted length of the target's episodes."""
    unseen: float
    """How often in an episode the target takes an action that the log lacks in that state."""
    moved: float
    """How often it takes any action more than the log does."""


@dataclass(frozen=True)
class CrossFit:
    """Values from models that each lack one fold, for that fold's episodes; last, from all."""

    q: Floats
    """[fold, slot, pair], followed along the last axis by an unseen action in each state."""
    v: Floats
    """[fold, slot, state]."""
    slot_at: Ints
    """[step]: values depend on the step where there is a horizon."""
    rounding: float
    """How far the last model's values may be from its exact ones."""


class Model:
    def __init__(self, counts: Counts, gamma: float, most_work: float, *, pooled: bool) -> None:
        """`pooled` counts have one pair for each state, which stands for the target's action."""
        self.counts, self.gamma = counts, gamma
        state, size = counts.pair_state, len(counts.states)
        target = np.ones(len(state)) if pooled else counts.target
        covered = np.bincount(state, target, size)
        self.target = target / np.maximum(covered, 1)[state]
        self.rest = np.where(covered < 1 - 1e-9, 1 - covered, 0.0)

        self.horizon = counts.endings.horizon
        onward = np.flatnonzero(counts.edge_next >= 0)
        self.onward = onward[np.argsort(counts.edge_pair[onward], kind="stable")]
        self.from_pair = counts.edge_pair[self.onward]
        self.from_state = frozen(state[self.from_pair], np.int64)
        self.next_state = frozen(counts.edge_next[self.onward], np.int64)
        affordable = int(most_work / (len(onward) + 4 * size))
        self.most_sweeps = min(affordable, 20_000 + 2 * counts.endings.longest)

    def moves(self, by_edge: Floats) -> tuple[Floats, Floats]:
        """How many of each pair's rows show what follows them, and each onward edge's count."""
        counts, pairs, onward = self.counts, len(self.target), by_edge[self.onward]
        # With a horizon, no row at its end shows anything. Without, cut rows went on like the rest.
        shown = counts.edge_next >= (END if self.horizon else UNSEEN + 1)
        moves = np.bincount(counts.edge_pair, by_edge * shown, pairs)
        if self.horizon or not counts.endings.cut:
            return moves, onward
        cut = np.bincount(counts.edge_pair, by_edge * ~shown, pairs)
        went_on = np.bincount(self.from_pair, onward, pairs)
        return moves + cut * (went_on > 0), onward * (1 + divide(cut, went_on))[self.from_pair]

    def under_target(self, of_pair: Floats, of_unseen: Floats) -> Floats:
        """[state]: the mean over the target's actions."""
        seen = np.bincount(self.counts.pair_state, self.target * of_pair, len(self.rest))
        return seen + self.rest * of_unseen

    @cached_property
    def transitions(self) -> sparse.csr_array:
        pairs = len(self.target)
        first = np.searchsorted(self.from_pair, np.arange(pairs + 1))
        parts = np.zeros(len(self.onward)), self.next_state, first
        return sparse.csr_array(parts, shape=(pairs, len(self.rest)))

    @cached_property
    def by_state(self) -> sparse.csc_array:
        pairs = len(self.target)
        parts = np.ones(pairs), self.counts.pair_state, np.arange(pairs + 1)
        return sparse.csc_array(parts, shape=(len(self.rest), pairs))

    def solve(self) -> Solution:
        """The target's value. A chain that never ends is stopped at the longest logged length."""
        counts, chain = self.counts, self._whole
        steps, values = self._values(chain, np.array([self.horizon or OPEN]), 1e-12)
        state, episodes = counts.pair_state, counts.begun.sum()
        start = np.bincount(state, counts.begun, len(self.rest)) / episodes
        occupancy = chain.occupancy(start, steps)
        logged = divide(chain.visits, np.bincount(state, chain.visits)[state])
        moved = np.bincount(state, np.maximum(self.target - logged, 0)) + self.rest
        return Solution(
            value=float(start @ values[0]),
            stopped=self.horizon is None and steps != OPEN,
            visits=float(occupancy.sum()),
            importance=divide(occupancy[state] * self.target * episodes, chain.visits),
            unseen=float(occupancy @ self.rest),
            moved=float(occupancy @ moved),
        )

    def cross_fit(self) -> CrossFit:
        pairs, size, longest = len(self.target), len(self.rest), self.counts.endings.longest
        chains = [*(Chain(self, np.arange(FOLDS) != k, _LEAN) for k in range(FOLDS)), self._whole]
        slots = min(self.horizon or 1, max(_MOST_Q_ENTRIES // (len(chains) * (pairs + size)), 1))
        # Where every step's values would not fit, neighboring steps share theirs.
        slot_at = np.arange(longest)[::-1] * slots // longest
        after = (2 * np.arange(slots) + 1) * longest // (2 * slots) if self.horizon else [OPEN]
        q, v = np.empty((len(chains), slots, pairs + size)), np.empty((len(chains), slots, size))
        for fold, chain in enumerate(chains):
            ahead = self._values(chain, np.array(after), 1e-8 if chain is self._whole else 1e-4)[1]
            of_pair, of_unseen = chain.backed_up(ahead.T)
            q[fold, :, :pairs], q[fold, :, pairs:] = of_pair.T, of_unseen.T
            of_pair *= self.target[:, None]
            v[fold] = (self.by_state @ of_pair + self.rest[:, None] * of_unseen).T
        return CrossFit(q, v, frozen(slot_at, np.int64), 1e-7 * float(np.abs(v[-1]).max()))

    @cached_property
    def _whole(self) -> Chain:
        return Chain(self, np.ones(FOLDS), _NO_LEAN)

    def _values(self, chain: Chain, steps: Ints, tolerance: float) -> tuple[int, Floats]:
        try:
            return int(steps[-1]), chain.values(steps, tolerance)
        except Unsettled:
            if self.horizon:
                raise
            longest = self.counts.endings.longest
            return longest, chain.values(np.array([longest]), tolerance)
