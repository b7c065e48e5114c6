"""What a policy says about the rows of one log."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

import numpy as np
import polars as pl

from offpolicy.log.log import Log
from offpolicy.log.probabilities import ProbabilityColumn
from offpolicy.policies.meaning import PROBABILITIES, Meaning
from offpolicy.support.arrays import Array, Floats, Index, Ints

# A log density above this is cut down to it, so that the density's square is still a float.
_LARGEST_LOG_DENSITY = 300


@dataclass(frozen=True)
class ActionDistribution:
    """On line i the policy takes the action keys[codes[i, k]] with probability probs[i, k]."""

    keys: pl.Series
    codes: Ints
    probs: Array
    """A line may sum to less than 1: the rest goes to actions that have no name."""
    line: Array | None = None
    """Each row's line, where rows share them; else row i has line i."""
    count: int = 0
    """How many actions there are in all, if that is more than have names."""

    def at(self, rows: Index) -> tuple[Ints, Array]:
        """These rows' codes and probabilities."""
        if self.line is None:
            return self.codes[rows], self.probs[rows]
        return self.codes.take(self.line[rows], 0), self.probs.take(self.line[rows], 0)

    def take(self, rows: Ints) -> "ActionDistribution":
        """In these rows alone."""
        if self.line is None:
            return replace(self, codes=self.codes[rows], probs=self.probs[rows])
        return replace(self, line=self.line[rows])

    @staticmethod
    def of(keys: pl.Series, probs: Array) -> "ActionDistribution":
        """From probabilities [row, key]."""
        return ActionDistribution(keys, np.broadcast_to(np.arange(len(keys)), probs.shape), probs)


@dataclass(frozen=True)
class Propensities:
    logged: Callable[[Index], Array]
    """The probabilities of these rows' logged actions."""
    in_logs: bool = False
    distribution: Callable[[], ActionDistribution] | None = None
    """Makes every action's probability in every row, where those are known."""
    by_state: bool = False
    """They depend on nothing but the state, if on that."""
    meaning: Meaning = PROBABILITIES
    """Whether whole numbers among them might be actions instead. Only the whole log can tell."""
    draws: Callable[[], Floats] | None = None
    """Makes the policy's continuous actions, [row, draw, part]. One draw if deterministic."""
    has_density: bool = True
    """False if it is known only by its `draws`, or not at all. Then `logged` is 0."""

    @staticmethod
    def of(
        column: ProbabilityColumn, distribution: ActionDistribution | None = None
    ) -> "Propensities":
        every = None if distribution is None else lambda: distribution
        return Propensities(column.values.__getitem__, column.in_logs, every)

    @property
    def complete(self) -> bool:
        return self.distribution is not None

    def take(self, rows: Ints) -> "Propensities":
        """Those of these rows, in this order, without asking the policy again."""
        logged, distribution = self.logged(rows), self.distribution
        taken = None if distribution is None else cache(lambda: distribution().take(rows))
        draws = self.draws
        drawn = None if draws is None else cache(lambda: draws()[rows])
        return replace(self, logged=logged.__getitem__, distribution=taken, draws=drawn)

    def probabilities(self, rows: Index) -> Floats:
        values = np.asarray(self.logged(rows), np.float64)
        return np.exp(np.minimum(values, _LARGEST_LOG_DENSITY)) if self.in_logs else values

    def logarithms(self, rows: Index) -> Floats:
        values = np.asarray(self.logged(rows), np.float64)
        with np.errstate(divide="ignore"):
            return values if self.in_logs else np.log(values)


class Policy(Protocol):
    """A policy apart from any log. It can be sent to another process, and score each part."""

    @property
    def complete(self) -> bool:
        """False if it is sure to give only the logged action's probability."""
        ...

    def score(self, log: Log, *, behavior: bool) -> Propensities: ...


@dataclass(frozen=True)
class Unlogged:
    """A behavior policy of which the log gives no probabilities."""

    complete = False

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        return Propensities(np.broadcast_to(0.0, log.steps).__getitem__, has_density=False)
