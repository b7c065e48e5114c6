"""The estimates of lists, from their sums. Each is a `Series`, so estimates add and subtract."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.intervals.bootstrap import Bootstrap
from offpolicy.scoring.lists.moves import BY_RATIOS
from offpolicy.scoring.lists.names import PER_SLOT
from offpolicy.sums.episodes import EPISODES
from offpolicy.sums.lists import ONES, REWARD, ListSums, WeightedSums
from offpolicy.support.arrays import Floats, divide

Series = Floats
"""An estimate in the log, followed by what it comes to in each replicate."""


@dataclass(frozen=True)
class ResampledLists:
    """A `stream` is the reward, or what a model leaves of it."""

    sums: ListSums
    bootstrap: Bootstrap

    def weighted(self, weighting: str) -> WeightedSums:
        found = self.sums.weighted[weighting]
        assert found is not None
        return found

    def has(self, weighting: str) -> bool:
        return self.sums.weighted.get(weighting) is not None

    def logged(self) -> Series:
        """Σ r / n."""
        return self._mean(self.sums.plain[REWARD])

    def direct(self, view: str) -> Series:
        """Σ E_π[m] / n, for a model m."""
        return self._mean(self.sums.expected[view])

    def ordinary(self, weighting: str, stream: str = REWARD) -> Series:
        """Σ w r / n."""
        return self._mean(self.weighted(weighting).streams[stream])

    def normalized(self, weighting: str, stream: str = REWARD) -> Series:
        """Σ w r / Σ w, slot by slot where each has weights of its own."""
        if self.weighted(weighting).by_slot:
            means = self._slot_means(weighting, stream)
            return np.asarray((means * self._filled).sum(axis=1) / self._count)
        streams = self.weighted(weighting).streams
        earned, weight = (self._totals(streams[each])[:, 0] for each in (stream, ONES))
        return np.where(weight > 0, divide(earned, weight), self._mean(self.sums.plain[stream]))

    def steadied(self, weighting: str, stream: str = REWARD) -> Series:
        """As `normalized`. But lists that share a weight are compared with those of their length,
        or the lengths that match by luck would stand for the rest."""
        own, found = self.weighted(weighting), self.normalized(weighting, stream)
        if own.by_slot:
            return found
        plain, weights = self.sums.by_length, self._totals(own.reach[ONES])
        means = divide(self._totals(plain[stream]), self._totals(plain[ONES]))
        total, logged = weights.sum(axis=1), self._mean(plain[stream])
        by_luck = divide((weights * means).sum(axis=1), total) - logged
        return np.asarray(found - by_luck * (total > 0))

    def has_moves(self, kind: int) -> bool:
        return self.sums.moves is not None and (kind, False) in self.sums.moves.sides

    def moved(self, kind: int, below: bool, stream: str = REWARD) -> Series:
        """Σ d (r − mean r) / n, for one kind of the weights d of `scoring.lists.moves`."""
        assert self.sums.moves is not None
        side = self.sums.moves.sides[kind, below]
        means = divide(self._totals(self.sums.plain[stream]), self._filled)
        if kind == BY_RATIOS and self.has(PER_SLOT):
            means = self._slot_means(PER_SLOT, stream)
        centered = self._totals(side[stream]) - means * self._totals(side[ONES])
        return np.asarray(centered.sum(axis=1) / self._count)

    def mean_move(self, kind: int) -> Series:
        """Σ d / n."""
        assert self.sums.moves is not None
        return self._mean(self.sums.moves.sides[kind, False][ONES])

    def noise(self, name: str, size: float) -> Series:
        """0, with a normal error of this size. Targets share the draws of one name."""
        return np.append(0.0, size * self.bootstrap.normal(name))

    def influence(self, by_group: Floats) -> Series:
        """0, with the error that comes of each group's pull on a fit."""
        return np.append(0.0, self.bootstrap.totals(by_group))

    def _slot_means(self, weighting: str, stream: str) -> Floats:
        """A slot in which nothing has weight counts as it was logged."""
        streams = self.weighted(weighting).streams
        earned, weight = self._totals(streams[stream]), self._totals(streams[ONES])
        as_logged = divide(self._totals(self.sums.plain[stream]), self._filled)
        return np.where(weight > 0, divide(earned, weight), as_logged)

    def _mean(self, by_slot: Floats) -> Series:
        return np.asarray(self._totals(by_slot.sum(axis=1, keepdims=True))[:, 0] / self._count)

    def _totals(self, by_slot: Floats) -> Floats:
        return np.vstack([by_slot.sum(axis=0), self.bootstrap.totals(by_slot)])

    @cached_property
    def _filled(self) -> Floats:
        return self._totals(self.sums.plain[ONES])

    @cached_property
    def _count(self) -> Series:
        return self._totals(self.sums.as_logged[EPISODES].count[:, None])[:, 0]
