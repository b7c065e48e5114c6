"""Critics: guesses of Q and V for every row, which doubly robust estimators correct."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import polars as pl

from offpolicy.estimators.case import Case
from offpolicy.estimators.counts import Counts
from offpolicy.estimators.model import Model, Solution, Values
from offpolicy.estimators.sums import Batch
from offpolicy.kernels.model import FOLDS, look_up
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
    in_sample: "Guesses | None" = None
    """That model's guesses when it is fitted to these rows too."""

    def residuals(self, starts: Ints, reward: Array, gamma: float) -> Floats:
        """δ = r + γ V(next row) − Q, with nothing after an episode's last row."""
        residuals = np.empty(len(self.q))
        np.multiply(self.v[1:], gamma, out=residuals[:-1])
        residuals[starts[1:] - 1] = 0
        residuals += reward
        residuals -= self.q
        return residuals


Guesser = Callable[[Block, Batch], Guesses]


class Critic(Protocol):
    def on(self, case: Case) -> Guesser: ...


class OwnCritic(Critic, Protocol):
    """One that the user brings, as values or as a learner."""

    @property
    def needs_every_action(self) -> bool: ...


@dataclass(frozen=True)
class Prepared:
    """A critic that has seen its case already, and need not be fitted again."""

    guess: Guesser

    def on(self, case: Case) -> Guesser:
        return self.guess


def row_by_row(q: Floats, v: Floats) -> Guesser:
    """Guesses that were made for all of a log's rows at once."""
    return lambda block, _: Guesses(q[block.rows], v[block.rows])


@dataclass(frozen=True)
class TabularCritic:
    """A fitted model, without the counts that it was fitted to."""

    states: pl.Series
    actions: pl.Series
    cells: Ints
    solution: Solution
    values: Values
    chances_vary: bool
    time_limit: int | None
    pooled: bool

    @staticmethod
    def of(counts: Counts, gamma: float, most_work: float, *, pooled: bool) -> "TabularCritic":
        return TabularCritic(
            counts.states,
            counts.actions,
            counts.pair_state * len(counts.actions) + counts.pair_action,
            *Model(counts, gamma, most_work, pooled=pooled).solve(),
            counts.chances_vary,
            counts.endings.time_limit,
            pooled,
        )

    @cached_property
    def _pair_at(self) -> Lookup:
        return Lookup(self.cells, len(self.states) * len(self.actions))

    def pairs(self, state: Ints, action: Ints) -> Ints:
        """Nodes of Q, where an unseen action has its state's."""
        pair = self._pair_at(state * len(self.actions) + np.maximum(action, 0))
        return np.where((pair >= 0) & (action >= 0), pair, len(self.cells) + state)

    def on(self, case: Case) -> "_Reader":
        return _Reader(self, case)


class _Reader:
    """A tabular critic's values at the rows of one log."""

    def __init__(self, critic: TabularCritic, case: Case) -> None:
        self._critic, self._log, log, target = critic, case.log, case.log, case.target
        # A key that the model lacks labels no row, so any place serves for it.
        self._state_of = np.maximum(positions(log.states.keys, critic.states), 0)
        if critic.pooled:
            self._pair_of = critic.pairs(self._state_of, np.zeros_like(self._state_of))
        else:
            action_of = positions(log.actions.keys, critic.actions)
            self._pair_of = critic.pairs(
                self._state_of[log.pairs.state], action_of[log.pairs.action]
            )
        self._choices = None
        if target.choices and not (critic.pooled or target.by_state):
            choices = target.choices()
            self._choices = choices, positions(choices.keys, critic.actions)

    def __call__(self, block: Block, batch: Batch) -> Guesses:
        """Cross-fitted, with those of the model fitted to everything attached."""
        critic, known = self._critic, self._critic.values
        own = self._log.states.codes[block.rows]
        pair = self._pair_of.take(own if critic.pooled else self._log.pairs.codes(block.rows))
        state, fold = self._state_of.take(own), batch.group % FOLDS

        def values(nodes: Ints) -> Floats:
            found = np.empty((2, len(nodes)))
            look_up(batch.starts, fold, known.table, known.slot_at, known.offset_at, nodes, found)
            return found

        q, v = values(pair), values(state + (len(critic.cells) + len(critic.states)))
        if self._choices is not None:
            choices, action_of = self._choices
            v[0] = 0
            for codes, probs in zip(*(each.T for each in choices.at(block.rows)), strict=True):
                v[0] += probs * values(critic.pairs(state, action_of[codes]))[0]
        return Guesses(q[0], v[0], pair, Guesses(q[1], v[1]))
