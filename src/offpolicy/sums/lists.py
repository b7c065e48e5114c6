"""What one pass gathers of a log of lists.

A weighting's slots are pooled into one weight and return for each request, whose product is the
request's term of the ordinary estimate. These are summed, and later judged, as a one-step log is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from offpolicy.policies.lists.requests import Requests
from offpolicy.scoring.groups import GROUPS
from offpolicy.scoring.lists.moves import Moves
from offpolicy.scoring.lists.scored import ScoredLists
from offpolicy.scoring.lists.weightings import Weights
from offpolicy.scoring.scored_log import ScoredBlock, ScoredLog, Units
from offpolicy.sums.accumulator import Accumulator, Totals, merged
from offpolicy.support.arrays import Array, Floats, Index, divide, frozen, padded, sum_by

# The streams of numbers that weights are summed with, besides a model's residuals.
ONES, REWARD = "ones", "reward"
SQUARES = "squares"


@dataclass(frozen=True)
class BySlot:
    """Sums [group, slot], by name. What belongs to a whole request has one slot."""

    sums: Mapping[str, Floats] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Floats:
        return self.sums[name]

    def __add__(self, other: "BySlot") -> "BySlot":
        both = {}
        for name, ours in self.sums.items():
            slots = max(ours.shape[1], other[name].shape[1])
            both[name] = padded(ours, slots) + padded(other[name], slots)
        return BySlot(both)


@dataclass(frozen=True)
class WeightedSums:
    pooled: Totals
    streams: BySlot
    """Of each stream times the weights, with the normalizers for ONES."""
    reach: BySlot
    """By slot, or else by the list's length: the weights as ONES, and their SQUARES."""
    heaviest: float
    """The largest weight of one slot, times its sample weight."""
    by_slot: bool

    def __add__(self, other: "WeightedSums") -> "WeightedSums":
        sums = self.pooled + other.pooled, self.streams + other.streams, self.reach + other.reach
        return WeightedSums(*sums, max(self.heaviest, other.heaviest), self.by_slot)


@dataclass(frozen=True)
class MoveSums:
    sides: Mapping[tuple[int, bool], BySlot]
    """By the kind of weight, and whether it is for the slots below alone."""
    hits: Floats
    """Σ h and Σ h², of `Moves.hits`."""
    open_moves: Floats

    def __add__(self, other: "MoveSums") -> "MoveSums":
        sides = merged(self.sides, other.sides)
        return MoveSums(sides, self.hits + other.hits, self.open_moves + other.open_moves)


@dataclass(frozen=True)
class ListSums:
    as_logged: Totals
    """Of each request's whole reward, with a weight of 1."""
    plain: BySlot
    """Of each stream with no weights."""
    by_length: BySlot
    """The same by the list's length, with ONES for requests."""
    expected: BySlot
    """Of what each model says that the target would earn."""
    weighted: Mapping[str, WeightedSums | None]
    """None for a weighting that some request is too large for."""
    moves: MoveSums | None
    outside: Floats | None
    """Of the target's requests and of its slots: those with a candidate that the behavior lacks."""
    reward_range: tuple[float, float]
    slots: int
    unshown: int
    """How many rows were candidates only."""
    longest: int

    def __add__(self, other: "ListSums") -> "ListSums":
        weighted = {
            name: ours + theirs if ours and (theirs := other.weighted[name]) else None
            for name, ours in self.weighted.items()
        }
        ends = *self.reward_range, *other.reward_range
        return ListSums(
            self.as_logged + other.as_logged,
            self.plain + other.plain,
            self.by_length + other.by_length,
            self.expected + other.expected,
            weighted,
            self.moves + other.moves if self.moves and other.moves else None,
            None if self.outside is None or other.outside is None else self.outside + other.outside,
            (min(ends), max(ends)),
            self.slots + other.slots,
            self.unshown + other.unshown,
            max(self.longest, other.longest),
        )


class Predicted(NamedTuple):
    """What a model says of some requests, in the shape of their rewards."""

    logged: Floats
    target: Floats


@dataclass(frozen=True)
class Summer:
    """Adds up some requests by their groups."""

    requests: Requests
    part: ScoredLog
    """The part of the log that they are from, for its groups, size and declared range."""

    @cached_property
    def _units(self) -> Units:
        """One for each request, or several for one with a count. Each is an episode of one step."""
        units = self.part.spread_units(self.requests.block)
        return replace(units, starts=frozen(np.arange(len(units.group) + 1), np.int64))

    @cached_property
    def _request_of(self) -> Index:
        """For each unit."""
        episodes = self._units.episodes
        first = self.requests.block.episodes.start
        return slice(None) if isinstance(episodes, slice) else episodes - first

    @cached_property
    def _into_groups(self) -> Any:
        units = self._units
        arrays = units.sample_weight, units.group, units.starts
        return sparse.csc_array(arrays, shape=(GROUPS, len(units.group)))

    def by_slot(self, streams: Mapping[str, Array]) -> BySlot:
        return BySlot(
            {name: self._into_groups @ each[self._request_of] for name, each in streams.items()}
        )

    def by_length(self, streams: Mapping[str, Array]) -> BySlot:
        """Of each request's total, in the place of its list's length."""
        units, own = self._units, self._request_of
        places = self.requests.filled.shape[1] + 1
        cells = units.group * places + self.requests.lengths[own]
        totals = {name: across(each)[own] * units.sample_weight for name, each in streams.items()}
        return BySlot(
            {
                name: sum_by(cells, each, GROUPS * places).reshape(GROUPS, -1)
                for name, each in totals.items()
            }
        )

    def as_one_step(
        self, weights: Floats, returns: Floats, accumulators: tuple[Accumulator[Any], ...]
    ) -> Totals:
        block = ScoredBlock(
            **vars(self._units),
            scored=self.part,
            ratio=frozen(weights[self._request_of]),
            levels=frozen([], np.int64),
            reward=frozen(returns[self._request_of]),
            longest=1,
        )
        found = {each.name: each.of_block(block) for each in accumulators if each.of_block}
        return Totals({name: total for name, total in found.items() if total is not None})

    def weighted(
        self,
        weights: Weights,
        streams: Mapping[str, Floats],
        accumulators: tuple[Accumulator[Any], ...],
    ) -> WeightedSums:
        filled = streams[ONES] if weights.by_slot else np.ones(weights.normalizers.shape)
        products = {name: weights.of_rewards * each for name, each in streams.items()}
        if not weights.by_slot:
            products = {name: across(each)[:, None] for name, each in products.items()}
        products[ONES] = weights.normalizers * filled
        each_weight = self.requests.each_weight[:, None]
        reach = {ONES: products[ONES], SQUARES: np.square(products[ONES]) * each_weight}
        weight = divide(across(products[ONES]), across(filled), 1.0)
        pooled = self.as_one_step(weight, divide(across(products[REWARD]), weight), accumulators)
        heaviest = (weights.of_rewards * each_weight).max()
        reached = self.by_slot(reach) if weights.by_slot else self.by_length(reach)
        return WeightedSums(
            pooled, self.by_slot(products), reached, float(heaviest), weights.by_slot
        )

    def moves(self, moves: Moves, streams: Mapping[str, Floats]) -> MoveSums:
        sides = {
            (kind, bool(below)): self.by_slot({name: side * each for name, each in streams.items()})
            for kind, weights in moves.weights.items()
            for below, side in enumerate(weights)
        }
        weights = self.requests.weights
        hits = np.stack([moves.hits, moves.hits**2 * self.requests.each_weight])
        return MoveSums(sides, hits @ weights, moves.open_moves @ weights)

    def outside(self, scored: ScoredLists) -> Floats | None:
        if not scored.knows_support or scored.drawn is None:
            return None
        chances = scored.drawn.outside
        if not chances.any():
            return np.zeros(2)
        shares = 1 - (1 - chances).prod(axis=1), divide(across(chances), scored.requests.lengths)
        return np.asarray(np.stack(shares) @ self.requests.weights)


def across(by_slot: Array) -> Floats:
    """Each request's total. NumPy's `sum` is several times slower along so short an axis."""
    return np.asarray(np.einsum("rk->r", by_slot))
