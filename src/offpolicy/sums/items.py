"""Sums for weights over groups of items. Each row is a decision.

q is a model's reward for the row's context and item, ρ the item's own ratio, and w the group's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from offpolicy.scoring.scored_log import ScoredBlock
from offpolicy.sums.accumulator import Accumulator
from offpolicy.support.arrays import Floats, divide

Weights = Literal["exact", "from the target's probabilities", "from the ratios"]


@dataclass(frozen=True)
class ItemFacts:
    """What was settled before the pass."""

    weights: Weights
    over: str
    """What the weights are taken over, in words."""
    groups: int
    rows_alike: Floats
    """[item]: how many of the rows that were fitted to are in its group."""
    learned: Floats
    """[item]: the share of its own effect that the model has learned."""
    own_variance: float
    """Of items' own effects. 0 unless the model has them."""
    drawn_variance: Floats
    """[item]: of what the model makes of its mean description, where that is of a few draws."""
    is_drawn: bool
    """An item's description varies from row to row, by chances that had to be estimated."""
    is_rough: bool
    """The weights are fitted to the ratios, or over clusters, which is a bias of its own."""
    own_effects_z: float
    """By how many standard errors items of one description differ."""


class Streams(NamedTuple):
    """Each is by row, or once summed, by group of the bootstrap."""

    base: Floats
    """The model's reward for an average item."""
    known: Floats
    """The target's probability of the items whose group is known; or ρ, if it lists none."""
    gain: Floats
    """Over those items, Σ π (q − base); or ρ (q − base)."""
    own_gain: Floats
    """What items' own effects add to the estimate."""
    weight: Floats
    """w."""
    weighted_reward: Floats
    weighted_residual: Floats
    """w (r − q)."""
    steady: Floats
    """The weight that `auto` uses: w, or where w is a product over columns, its additive part."""
    steady_residual: Floats
    smooth: Floats
    """That again; or if the behavior's probabilities of groups are unknown, by a model of them."""
    smooth_residual: Floats
    ratio: Floats
    ratio_residual: Floats
    known_base: Floats
    steady_base: Floats
    ratio_base: Floats
    """The base times each weight. Features that are known before the action make these alike."""


class Squares(NamedTuple):
    """Sums of products. A weight is times its sample weight, and so is each other square."""

    weight: float
    steady: float
    ratio: float
    steady_by_ratio: float
    residual: float
    gain: float
    """Of q − base."""


@dataclass(frozen=True)
class ItemSums:
    facts: ItemFacts
    streams: Streams
    squares: Squares
    heaviest: Floats
    """The largest w, and the largest steady weight."""
    demand: Floats
    """[item]: the target's probability of it, summed. Empty if it lists none."""
    unlisted: float
    """Both policies' probabilities of the items whose group is unknown, summed."""

    @property
    def ess(self) -> float:
        return float(divide(self.streams.weight.sum() ** 2, self.squares.weight))

    @property
    def steady_ess(self) -> float:
        return float(divide(max(self.streams.steady.sum(), 0.0) ** 2, self.squares.steady))

    def __add__(self, other: "ItemSums") -> "ItemSums":
        return ItemSums(
            self.facts,
            Streams(*map(np.add, self.streams, other.streams)),
            Squares(*map(np.add, self.squares, other.squares)),
            np.maximum(self.heaviest, other.heaviest),
            self.demand + other.demand,
            self.unlisted + other.unlisted,
        )


def item_sums(of_block: Callable[[ScoredBlock], ItemSums] | None = None) -> Accumulator[ItemSums]:
    """Each case sums with a model of its own, and all keep the total under one name."""
    return Accumulator("items", of_block)


ITEM_SUMS = item_sums()
