"""The most extreme returns G, and terms w·G: what their tails are fitted to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.kernels.extremes import GAINS, TERMS, keep_extremes
from offpolicy.kernels.scaled import unscaled
from offpolicy.scoring.scored_log import ScoredBlock
from offpolicy.sums.accumulator import Accumulator
from offpolicy.sums.episodes import weighed_episodes
from offpolicy.sums.steps import outcomes_of
from offpolicy.support.arrays import Floats, frozen

# A tail's shape from this many values has a standard error of about 0.12. More would halve that
# only at four times the cost in every block.
_KEPT = 201
# Filling empty heaps costs as much as offering them this many episodes, so fewer wait for more.
_LEAST_TO_OFFER = 1 << 15


class _Waiting(NamedTuple):
    weights: Floats
    returns: Floats
    level: int

    def weights_in(self, level: int) -> Floats:
        return self.weights if level == self.level else unscaled(self.weights, self.level - level)

    def keys(self, own: int, level: int) -> Floats:
        """What one list orders them by, as in `keep_extremes`."""
        if own == TERMS:
            return np.abs(self.weights_in(level) * self.returns)
        return self.returns if own == GAINS else -self.returns


@dataclass(frozen=True)
class Extremes:
    heaps: Floats | None
    """[list, entry, 2]: a key and its episode's return, in no order; −inf where there is none."""
    level: int
    """The unit of the terms, as in `EpisodeSums`."""
    waiting: tuple[_Waiting, ...] = ()
    """Episodes that have not been offered to the heaps yet."""

    @staticmethod
    def of(weights: Floats, returns: Floats, level: int) -> "Extremes":
        return Extremes(None, level, (_Waiting(weights, returns, level),))._bounded()

    def __add__(self, other: "Extremes") -> "Extremes":
        level = max(self.level, other.level)
        found = [each._in_units(level) for each in (self, other) if each.heaps is not None]
        heaps = found[0] if found else None
        if len(found) == 2:
            both = np.concatenate(found, axis=1)
            order = np.lexsort((both[..., 1], both[..., 0]))[:, -_KEPT:]  # Ascending is a heap.
            heaps = np.take_along_axis(both, order[..., None], axis=1)
        return Extremes(heaps, level, self.waiting + other.waiting)._bounded()

    def descending(self, own: int) -> tuple[Floats, Floats]:
        """One list's keys, and their returns."""
        # Few episodes wait, and most logs are asked for one list: that is quicker without heaps.
        found = [(each.keys(own, self.level), each.returns) for each in self.waiting]
        if self.heaps is not None:
            found.append((self.heaps[own, :, 0], self.heaps[own, :, 1]))
        keys, returns = map(np.concatenate, zip(*found, strict=True))
        kept = np.flatnonzero(keys > -np.inf)
        if len(kept) > _KEPT:
            kept = np.flatnonzero(keys >= np.partition(keys[kept], -_KEPT)[-_KEPT])
        order = kept[np.lexsort((returns[kept], keys[kept]))[::-1][:_KEPT]]
        return keys[order], returns[order]

    def _bounded(self) -> "Extremes":
        if sum(len(each.returns) for each in self.waiting) < _LEAST_TO_OFFER:
            return self
        heaps = self._in_units(self.level)
        for each in self.waiting:
            keep_extremes(frozen(each.weights_in(self.level)), frozen(each.returns), heaps)
        return Extremes(heaps, self.level)

    def _in_units(self, level: int) -> Floats:
        if self.heaps is None:
            return np.full((3, _KEPT, 2), -np.inf)
        heaps = self.heaps.copy()
        if level != self.level:
            heaps[TERMS, :, 0] = unscaled(heaps[TERMS, :, 0], self.level - level)
        return heaps


def _extremes(block: ScoredBlock) -> Extremes:
    sums, weights = block.once(weighed_episodes)
    returns = outcomes_of(block).returns
    if block.scored.log.sample_weights is not None:
        kept = block.sample_weight > 0
        weights, returns = weights[kept], returns[kept]
    return Extremes.of(weights, returns, sums.level)


EXTREMES = Accumulator("extremes", _extremes)
