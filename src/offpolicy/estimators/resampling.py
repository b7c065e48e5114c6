"""A Bayesian bootstrap over groups of episodes, with an allowance for the episodes it lacks."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import ndtri, stdtrit

from offpolicy.estimators.sums import GROUPS, EpisodeSums, StepSums
from offpolicy.support.arrays import Array, Floats, divide, frozen

# The phantom episode's weight, as a share of the heaviest seen. With no click among n rounds it
# bounds the rate by 2.8 / n, between the Jeffreys bound (2.5) and Clopper and Pearson's (3.7).
PHANTOM = 0.75
# In standard errors: where a shortfall of the mean weight begins to count, and counts fully.
_CHANCE, _BEYOND_CHANCE = 2.0, 4.0


@dataclass(frozen=True)
class Unseen:
    """The share of the target's episodes that the log does not stand for."""

    phantom: Floats
    """[draw]: that of one more episode nearly as heavy as the heaviest seen."""
    missing: float
    """That by which weights fall short of their mean of 1, beyond chance."""


@dataclass(frozen=True)
class Draws:
    """An estimate, and what it comes to in each resample."""

    value: float | None
    samples: Floats
    unseen: Unseen
    ordinary: bool = False
    """Unseen episodes count as 0 in it, rather than as like the rest."""


@lru_cache(maxsize=4)
def _exponentials(seed: int, draws: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(seed)
    multipliers = rng.standard_exponential((GROUPS, draws))
    # Every group counts exactly once on average, which removes part of the simulation's noise.
    multipliers /= multipliers.mean(axis=1, keepdims=True)
    phantom = -PHANTOM * np.log((rng.permutation(draws) + 0.5) / draws)
    return frozen(multipliers.T), frozen(phantom)


class Resampler:
    """Draws for one log. The same seed gives the same draws, so estimates can be paired."""

    def __init__(self, episodes: EpisodeSums, level: float, seed: int) -> None:
        self.episodes, self.level = episodes, level
        draws = 1000 * min(math.ceil(0.05 / (1 - level) - 1e-9), 50)
        self._multipliers, self._phantom = _exponentials(seed, draws)
        self.count = self(episodes.count)
        self.units = episodes.count.sum() ** 2 / (episodes.count @ episodes.count)

    def __call__(self, by_group: Array) -> Floats:
        """[draw, ...]: each resample's total."""
        # In slices too small for BLAS to start its threads, which would then spin beside ours.
        sliced = self._multipliers.reshape(-1, 20, GROUPS) @ np.ascontiguousarray(by_group)
        return np.reshape(sliced, (-1, *by_group.shape[1:]))

    @cached_property
    def stretch(self) -> float:
        """By how much resamples of this few groups spread too little."""
        units = max(self.units, 2.0)
        tail = (1 + self.level) / 2
        return float(stdtrit(units - 1, tail) / ndtri(tail) * math.sqrt((units + 1) / (units - 1)))

    @cached_property
    def weight(self) -> Floats:
        return self(self.episodes.weight)

    @cached_property
    def unseen(self) -> Unseen:
        """For estimators that weigh whole episodes."""
        sums = self.episodes
        phantom = self.phantom(sums.weight[:, None], self.weight[:, None], sums.heaviest.max())
        return Unseen(phantom[:, 0], float(self.missing(sums.plain(sums.weight)[:, None])[0]))

    @cached_property
    def unseen_as_logged(self) -> Unseen:
        sums = self.episodes
        phantom = self.phantom(sums.count[:, None], self.count[:, None], sums.largest_sample_weight)
        return Unseen(phantom[:, 0], 0.0)

    def by_stage(self, steps: StepSums) -> tuple[Floats, Unseen]:
        """Resampled weights [draw, stage], and the unseen share of per-decision estimators.

        A stage counts as much as rewards fall in it: late weights matter only to late rewards.
        Stages that few episodes reach count more, since the target's episodes may run longer.
        """
        by_group = steps.stage_weights
        weights = self(by_group)
        if not steps.activity[0].any() or len(steps.peaks) == 1:
            return weights, self.unseen
        when = steps.activity[0] / steps.activity[1] ** 1.5
        when /= when.sum()
        # The episodes that have ended by a stage are among its candidates for the heaviest.
        ended = self.episodes.plain(self.episodes.heaviest.max())
        peaks = np.maximum(steps.peaks, np.minimum(np.maximum.accumulate(steps.peaks), ended))
        phantom = self.phantom(by_group, weights, peaks)
        return weights, Unseen(phantom @ when, float(self.missing(by_group) @ when))

    def phantom(self, by_group: Floats, resampled: Floats, heaviest: Array | float) -> Floats:
        # With clusters the unit is a cluster, whose typical weight shows in the groups' spread.
        total = by_group.sum(axis=0)
        typical = divide(np.square(by_group - total / GROUPS).sum(axis=0), total)
        extra = self._phantom[:, None] * np.maximum(heaviest, typical)
        return divide(extra, resampled + extra, 1.0)

    def missing(self, by_group: Floats) -> Floats:
        count = self.episodes.count
        mean = by_group.sum(axis=0) / count.sum()
        error = np.sqrt(np.square(by_group - count[:, None] * mean).sum(axis=0)) / count.sum()
        return missing_share(mean, error * self.stretch)


def missing_share(mean_weight: Floats, error: Floats) -> Floats:
    """How far weights fall short of 1: not at all if chance explains it, fully if it cannot."""
    shortfall = np.where(mean_weight < 1 - 1e-9, 1 - mean_weight, 0.0)
    z = shortfall / np.maximum(error, 1e-12)
    return shortfall * np.clip((z - _CHANCE) / (_BEYOND_CHANCE - _CHANCE), 0, 1)
