"""Critics: guesses of Q and V for every row, which doubly robust estimators correct."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import polars as pl

from offpolicy.estimators.case import Case
from offpolicy.estimators.counts import FOLDS
from offpolicy.estimators.model import CrossFit, Model, Solution
from offpolicy.estimators.sums import Batch
from offpolicy.kernels.model import look_up
from offpolicy.log.labels import positions
from offpolicy.log.log import Block
from offpolicy.support.arrays import Array, Floats, Ints, Lookup


@dataclass(frozen=True)
class Guesses:
    q: Floats
    """[row]: the value of the logged action."""
    v: Floats
    """[row]: the mean of Q over the target's actions."""
    pair: Ints | None = None
    """[row]: the pair in a tabular model."""

    def residuals(self, starts: Ints, reward: Array, gamma: float) -> Floats:
        """δ = r + γ V(next row) − Q, with nothing after an episode's last row."""
        residuals = np.empty(len(self.q))
        np.multiply(self.v[1:], gamma, out=residuals[:-1])
        residuals[starts[1:] - 1] = 0
        residuals += reward
        residuals -= self.q
        return residuals


class Critic(Protocol):
    def on(self, case: Case) -> Callable[[Block, Batch], Guesses]: ...


@dataclass(frozen=True)
class Prepared:
    """A critic that has seen its case already, and need not be fitted again."""

    guess: Callable[[Block, Batch], Guesses]

    def on(self, case: Case) -> Callable[[Block, Batch], Guesses]:
        return self.guess


def row_by_row(q: Floats, v: Floats) -> Callable[[Block, Batch], Guesses]:
    """Guesses that were made for all of a log's rows at once."""
    return lambda block, _: Guesses(q[block.rows], v[block.rows])


@dataclass(frozen=True)
class TabularCritic:
    """A fitted model, without the counts that it was fitted to."""

    states: pl.Series
    actions: pl.Series
    cells: Ints
    fit: CrossFit
    solution: Solution
    chances_vary: bool
    horizon: int | None
    time_limit: int | None
    pooled: bool

    @staticmethod
    def of(model: Model, *, pooled: bool) -> "TabularCritic":
        counts = model.counts
        return TabularCritic(
            *(counts.states, counts.actions),
            counts.pair_state * len(counts.actions) + counts.pair_action,
            *(model.cross_fit(), model.solve(), counts.chances_vary),
            *(model.horizon, counts.endings.time_limit, pooled),
        )

    @cached_property
    def _pair_at(self) -> Lookup:
        return Lookup(self.cells, len(self.states) * len(self.actions))

    def _pairs(self, state: Ints, action: Ints) -> Ints:
        """Places in the Q table, where an unseen action has its state's."""
        pair = self._pair_at(state * len(self.actions) + np.maximum(action, 0))
        return np.where((pair >= 0) & (action >= 0), pair, len(self.cells) + state)

    def on(self, case: Case) -> Callable[[Block, Batch], Guesses]:
        log, target = case.log, case.target
        # A key that the model lacks labels no row, so any place serves for it.
        state_of = np.maximum(positions(log.states.keys, self.states), 0)
        choices = None if self.pooled or target.by_state or not target.choices else target.choices()
        if self.pooled:
            pair_of = self._pairs(state_of, np.zeros_like(state_of))
        else:
            action_of = positions(log.actions.keys, self.actions)
            pair_of = self._pairs(state_of[log.pairs.state], action_of[log.pairs.action])
        choice_of = None if choices is None else positions(choices.keys, self.actions)

        def guess(block: Block, batch: Batch) -> Guesses:
            fold = batch.group % FOLDS

            def values(table: Floats, codes: Ints) -> Floats:
                found = np.empty(len(codes))
                look_up(batch.starts, fold, self.fit.slot_at, table, codes, found)
                return found

            own = log.states.codes[block.rows]
            pair = pair_of.take(own if self.pooled else log.pairs.codes(block.rows))
            state = state_of.take(own)
            if choices is None or choice_of is None:
                return Guesses(values(self.fit.q, pair), values(self.fit.v, state), pair)
            v = np.zeros(len(state))
            for codes, probs in zip(
                choices.codes[block.rows].T, choices.probs[block.rows].T, strict=True
            ):
                v += probs * values(self.fit.q, self._pairs(state, choice_of[codes]))
            return Guesses(values(self.fit.q, pair), v, pair)

        return guess
