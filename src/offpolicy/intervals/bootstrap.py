"""A Bayesian bootstrap over groups of episodes, and the share of the target that it cannot see."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from offpolicy.diagnostics.support import missing_share
from offpolicy.scoring.groups import GROUPS
from offpolicy.sums.episodes import EpisodeSums
from offpolicy.sums.returns import Moments
from offpolicy.sums.steps import StepSums
from offpolicy.support.arrays import Array, Floats, divide, frozen

# The pseudo-episode's weight, as a share of the heaviest seen. With no click among n rounds it
# bounds the rate by 2.8 / n, between the Jeffreys bound (2.5) and Clopper and Pearson's (3.7).
PSEUDO_WEIGHT = 0.75
TEST_LEVEL = 0.95
# This many replicates leave 25 in each tail at 95%. Higher levels get more, to keep that number.
_REPLICATES, _MOST_REPLICATES = 1000, 50_000
# Products for so few are too small for BLAS to start threads, which would spin beside ours.
_REPLICATES_PER_PRODUCT = 20
# A stage counts by its rewards over this power of the episodes that reach it. At 1 it would count
# as in an episode that gets there; more favors late stages, which the target may reach more often
# than the behavior did. Tuned on the study's world where the target runs longer.
_LATE_STAGE_POWER = 1.5
# A pseudo-cluster counts for this share of a cluster, or more where there are very few. Tuned on
# the study's clustered worlds: more widens 30 clusters past 1.3 times the oracle, and less loses
# coverage where an outcome is shared by a whole cluster and rare.
_CLUSTER_SHARE, _CLUSTERS_OF_FULL_WEIGHT = 0.6, 12
# Clusters' totals are skewed. Without this, those worlds cover about 94.5%.
_CLUSTER_STRETCH = 1.05


@dataclass(frozen=True)
class Unseen:
    """The share of the target's episodes that the log does not stand for."""

    pseudo: Floats
    """[replicate]: that of a pseudo-episode, which stands for heavy episodes not yet logged."""
    missing: float
    """That by which weights fall short of their mean of 1, beyond chance."""


@dataclass(frozen=True)
class Replicates:
    """An estimate, and what it comes to in each replicate of the log."""

    value: float | None
    samples: Floats
    unseen: Unseen
    ordinary: bool = False
    """Unseen episodes count as 0 in it, rather than as like the rest."""

    @cached_property
    def spread(self) -> float:
        return float(self.samples.std())


class Bootstrap:
    """Replicates of one log. The same seed gives the same ones, so estimates can be paired."""

    def __init__(
        self, episodes: EpisodeSums, level: float, seed: int, moments: Moments | None = None
    ) -> None:
        """`moments`, of the returns, are needed to tell how far clusters' means spread."""
        self._episodes = episodes
        thousands = math.ceil(0.05 / (1 - level) - 1e-9)
        self._seed, self._replicates = seed, min(_REPLICATES * thousands, _MOST_REPLICATES)
        self._pseudo = _draws(seed, self._replicates)[1]
        self._occupied = episodes.count != 0
        self._known_totals: dict[bytes, Floats] = {}
        self.units = float(episodes.count.sum() ** 2 / (episodes.count @ episodes.count))
        """How many groups there are in effect."""
        of_clusters = _CLUSTER_STRETCH if episodes.clustered else 1.0
        self.stretch = of_clusters * float(small_sample_stretch(self.units, level))
        self.test_stretch = self.stretch
        """For tests, whose outcome must not depend on the level: a higher one could then narrow."""
        if level != TEST_LEVEL:
            self.test_stretch = of_clusters * float(small_sample_stretch(self.units, TEST_LEVEL))
        self._cluster_discount = _cluster_discount(episodes, moments)
        self.counts = self.totals(episodes.count)
        self.weights = self.totals(episodes.weight)
        missing = float(self.missing(episodes.as_they_stand(episodes.weight)[:, None])[0])
        self.unseen = self._unseen(episodes.weight, self.weights, episodes.heaviest.max(), missing)
        """For estimators that weigh whole episodes."""
        self.unseen_as_logged = self._unseen(
            episodes.count, self.counts, episodes.largest_sample_weight, 0.0
        )

    def totals(self, by_group: Array) -> Floats:
        """The sum over groups, each times its own exponential multiplier.

        [group] gives [replicate], and [group, column] gives [replicate, column]. Read-only.
        """
        columns = np.ascontiguousarray(by_group[self._occupied].T, np.float64)
        if not np.count_nonzero(columns):
            return np.zeros((self._replicates, *by_group.shape[1:]))
        # Estimators share many single sums. Tables by stage seldom repeat, and are larger to keep.
        key = columns.tobytes()
        if (found := self._known_totals.get(key)) is None:
            multipliers = _multipliers(self._seed, self._replicates, self._occupied.tobytes())
            found = frozen((columns @ multipliers).swapaxes(0, -2))
            if by_group.size == len(by_group):
                self._known_totals[key] = found
        return found.reshape(*by_group.shape[1:], -1).T

    def mean(self, by_group: Floats) -> tuple[float, Floats]:
        """The average over episodes, in the log and in each replicate."""
        with np.errstate(invalid="ignore", over="ignore"):
            value = float(by_group.sum() / self._episodes.count.sum())
            return value, self.totals(by_group) / self.counts

    def normal(self, name: str) -> Floats:
        """[replicate]: standard normal numbers, the same wherever this name and seed are."""
        ranks = np.random.default_rng([self._seed, *name.encode()]).permutation(self._replicates)
        return np.asarray(ndtri((ranks + 0.5) / self._replicates))

    def normal_sum(self, name: str, sizes: Floats) -> Floats:
        """[replicate]: a sum of independent `normal` numbers, each times its size."""
        return np.asarray(sizes @ [self.normal(f"{name} {each}") for each in range(len(sizes))])

    def by_stage(self, rewards: StepSums) -> tuple[Floats, Unseen]:
        """Replicated weights [replicate, stage], and the unseen share of per-decision estimators.

        A stage counts as much as rewards fall in it: late weights matter only to late rewards.
        """
        by_group = rewards.stage_weights
        weights = self.totals(by_group)
        paid, reached = rewards.activity
        if not paid.any() or len(paid) == 1:
            return weights, self.unseen
        stage_shares = paid / reached**_LATE_STAGE_POWER
        stage_shares /= stage_shares.sum()
        # The episodes that have ended by a stage are among its candidates for the heaviest.
        heaviest_ended = self._episodes.as_they_stand(self._episodes.heaviest.max())
        so_far = np.minimum(np.maximum.accumulate(rewards.peaks), heaviest_ended)
        pseudo = self._pseudo_shares(by_group, weights, np.maximum(rewards.peaks, so_far))
        return weights, Unseen(pseudo @ stage_shares, float(self.missing(by_group) @ stage_shares))

    def missing(self, by_group: Floats) -> Floats:
        """For each column of weights [group, column], the share by which they fall short."""
        count = self._episodes.count
        mean = by_group.sum(axis=0) / count.sum()
        error = np.sqrt(np.square(by_group - count[:, None] * mean).sum(axis=0)) / count.sum()
        return missing_share(mean, error * self.test_stretch)

    def pseudo_share_of(self, heaviest: float) -> Floats:
        """[replicate]: the pseudo-episode's share among weights of mean 1, and none above this."""
        return self._unseen(self._episodes.count, self.counts, heaviest, 0.0).pseudo

    @property
    def cluster_excess(self) -> float:
        """How many times the pseudo-episode outweighs the heaviest episode, for clusters' sake."""
        sums = self._episodes
        if not sums.clustered or not sums.weight.any():
            return 1.0
        as_cluster = self._cluster_discount * float(_typical_unit(sums.weight))
        return max(as_cluster / float(sums.heaviest.max()), 1.0)

    def _unseen(self, by_group: Floats, totals: Floats, heaviest: float, missing: float) -> Unseen:
        pseudo = self._pseudo_shares(by_group[:, None], totals[:, None], heaviest)
        return Unseen(pseudo[:, 0], missing)

    def _pseudo_shares(self, by_group: Floats, totals: Floats, heaviest: Array | float) -> Floats:
        typical = self._cluster_discount * _typical_unit(by_group)
        pseudo_weight = np.outer(np.maximum(heaviest, typical), self._pseudo).T
        return divide(pseudo_weight, totals + pseudo_weight, 1.0)


def _typical_unit(by_group: Floats) -> Floats:
    """Σ W² / Σ W over clusters, or else episodes, as the spread of the groups' weights shows it."""
    total = by_group.sum(axis=0)
    return divide(np.square(by_group - total / GROUPS).sum(axis=0), total)


def _cluster_discount(sums: EpisodeSums, moments: Moments | None) -> float:
    """An unseen cluster is as heavy as a typical one, but its mean is less extreme than a return.

    This is the share of its weight that has the same effect at an episode's extreme return.
    """
    typical = float(_typical_unit(sums.weight))
    if not sums.clustered or moments is None or not moments.second or not typical:
        return 1.0
    weight = float(sums.weight.sum())
    # In units of a cluster's weight, a group's residual is the sum of its clusters' deviations.
    deviations = (sums.weighted - sums.weighted.sum() / weight * sums.weight) / typical
    second, third = float(np.square(deviations).sum()), float((deviations**3).sum())
    of_clusters = Moments(round(weight / typical), 0.0, second, third).two_points
    narrower = float(np.ptp(of_clusters) / np.ptp(moments.two_points))
    # The fewer the clusters, the less their spread says about the next one.
    least = _CLUSTERS_OF_FULL_WEIGHT / (weight / typical)
    return min(max(_CLUSTER_SHARE, least) * narrower, 1.0)


def small_sample_stretch(units: ArrayLike, level: float) -> Floats:
    """By how much replicates of so few units spread too little, as Student's t has it."""
    units, tail = np.maximum(units, 2.0), (1 + level) / 2
    return np.asarray(stdtrit(units - 1, tail) / ndtri(tail) * np.sqrt((units + 1) / (units - 1)))


@lru_cache(maxsize=2)
def _multipliers(seed: int, replicates: int, occupied: bytes) -> Floats:
    """Without the groups that hold no episode, which in a small log are most."""
    of_all, kept = _draws(seed, replicates)[0], np.frombuffer(occupied, np.bool_)
    return of_all if kept.all() else frozen(of_all.compress(kept, axis=1))


@lru_cache(maxsize=4)
def _draws(seed: int, replicates: int) -> tuple[Floats, Floats]:
    """Exponential multipliers: the groups' [slice, group, replicate], and the pseudo-episode's."""
    rng = np.random.default_rng(seed)
    multipliers = rng.standard_exponential((GROUPS, replicates))
    # Every group counts exactly once on average, which removes part of the simulation's noise.
    multipliers /= multipliers.mean(axis=1, keepdims=True)
    pseudo = -PSEUDO_WEIGHT * np.log((rng.permutation(replicates) + 0.5) / replicates)
    slices = multipliers.reshape(GROUPS, -1, _REPLICATES_PER_PRODUCT).swapaxes(0, 1)
    return frozen(slices), frozen(pseudo)
