"""Sums over whole episodes. s is the sample weight, w the weight times s, and G the return."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.kernels.episodes import sum_episodes
from offpolicy.kernels.scaled import unscaled
from offpolicy.scoring.groups import GROUPS
from offpolicy.scoring.scored_log import ScoredBlock
from offpolicy.sums.accumulator import Accumulator
from offpolicy.sums.steps import Outcomes, outcomes_of
from offpolicy.support.arrays import Array, Floats, Ints, divide, frozen

# Weights are capped here wherever they are squared as they stand.
SQUARABLE = 1e100
# A difference of sums that is below this share of them has no digits left.
_CANCELLED = 1e-12


@dataclass(frozen=True)
class EpisodeSums:
    count: Floats
    """[group]: Σs."""
    logged: Floats
    """[group]: Σs·G."""
    ordinary: Floats
    """[group]: Σw·G as it stands. The sums of weights below are in units of `level`."""
    level: int
    weight: Floats
    """[group]: Σw."""
    weighted: Floats
    """[group]: Σw·G."""
    squared_weights: float
    """Σw²."""
    squared_weights_by_return: float
    """Σw²·G."""
    squared_terms: float
    """Σ(w·G)²."""
    absolute_terms: float
    """Σw·|G|."""
    weighted_squares: float
    """Σw·G²."""
    heaviest: Floats
    """The `keep` largest weights, in no order."""
    keep: int
    episodes: int
    largest_sample_weight: float
    clustered: bool = False

    @staticmethod
    def of(
        outcomes: Outcomes,
        sample_weight: Floats,
        group: Ints,
        most_episodes: int,
        counts: Floats | None = None,
    ) -> tuple["EpisodeSums", Floats]:
        """The sums, and each episode's weight in their units."""
        level = int(outcomes.levels.max())
        by_group, weights = np.zeros((GROUPS, 5)), np.empty(len(group))
        moments = sum_episodes(
            *outcomes,
            level,
            sample_weight,
            frozen(() if counts is None else counts),
            group,
            by_group,
            weights,
        )
        count, logged, ordinary, weight, weighted = by_group.T
        # The Pareto fit takes at most the 3√n largest weights, and the next as its cutoff.
        keep = math.ceil(3 * math.sqrt(most_episodes)) + 1
        sums = EpisodeSums(
            count,
            logged,
            ordinary,
            level,
            weight,
            weighted,
            *moments,
            heaviest=_largest(
                weights if counts is None else _repeated(weights, counts, keep), keep
            ),
            keep=keep,
            episodes=len(weights) if counts is None else round(counts.sum()),
            largest_sample_weight=float(
                (sample_weight if counts is None else divide(sample_weight, counts)).max()
            ),
        )
        return sums, weights

    def __add__(self, other: "EpisodeSums") -> "EpisodeSums":
        high, low = (self, other) if self.level >= other.level else (other, self)
        factor = float(unscaled(1.0, low.level - high.level))
        with np.errstate(invalid="ignore"):
            ordinary = high.ordinary + low.ordinary
        return EpisodeSums(
            high.count + low.count,
            high.logged + low.logged,
            ordinary,
            high.level,
            high.weight + factor * low.weight,
            high.weighted + factor * low.weighted,
            high.squared_weights + factor * factor * low.squared_weights,
            high.squared_weights_by_return + factor * factor * low.squared_weights_by_return,
            high.squared_terms + factor * factor * low.squared_terms,
            high.absolute_terms + factor * low.absolute_terms,
            high.weighted_squares + factor * low.weighted_squares,
            _largest(np.append(high.heaviest, factor * low.heaviest), high.keep),
            high.keep,
            high.episodes + low.episodes,
            max(high.largest_sample_weight, low.largest_sample_weight),
            high.clustered or low.clustered,
        )

    @property
    def logged_mean(self) -> float:
        return float(self.logged.sum() / self.count.sum())

    @cached_property
    def ess(self) -> float:
        """The effective sample size, (Σw)² / Σw²."""
        return float(divide(self.weight.sum() ** 2, self.squared_weights))

    def carriers(self, returns: tuple[float, float]) -> float:
        """How many episodes in effect carry the reward: (Σ w |G − c|)² / Σ w² (G − c)².

        It is the least for c at 0 and at either end of the `returns`, since rare failures tell as
        little as rare successes.
        """
        found = [self.absolute_terms**2 / self.squared_terms if self.squared_terms else 0.0]
        weight, weighted = float(self.weight.sum()), float(self.weighted.sum())
        for end in returns:
            squares = self.squared_terms - 2 * end * self.squared_weights_by_return
            squares += end * end * self.squared_weights
            if squares > _CANCELLED * self.squared_terms:
                found.append((weighted - end * weight) ** 2 / squares)
        return min(found)

    @cached_property
    def weight_shares(self) -> Floats:
        """[group]: its share of the target's weight."""
        return self.weight / (self.weight.sum() or 1.0)

    @cached_property
    def count_shares(self) -> Floats:
        """[group]: its share of the logged episodes."""
        return np.asarray(self.count / self.count.sum())

    def as_they_stand(self, weights: Array | float) -> Floats:
        """Weights out of these sums' units."""
        return np.minimum(unscaled(weights, self.level), SQUARABLE)


def weighed_episodes(block: ScoredBlock) -> tuple[EpisodeSums, Floats]:
    most_episodes = max(block.scored.most_episodes, block.scored.log.episodes)
    sums, weights = EpisodeSums.of(
        outcomes_of(block), block.sample_weight, block.group, most_episodes, block.counts
    )
    return replace(sums, clustered=True) if block.scored.log.clustered else sums, weights


def _largest(values: Floats, count: int) -> Floats:
    return values if len(values) <= count else np.partition(values, -count)[-count:].copy()


def _repeated(weights: Floats, counts: Floats, most: int) -> Floats:
    """The largest weights, each as often as it counts, until there are `most`."""
    order = np.argsort(weights)[::-1][:most]
    reached = np.minimum(np.cumsum(np.maximum(np.rint(counts[order]), 1)), most)
    return np.repeat(weights[order], np.diff(reached, prepend=0).astype(np.int64))


def _episode_sums(block: ScoredBlock) -> EpisodeSums:
    return block.once(weighed_episodes)[0]


EPISODES = Accumulator("episodes", _episode_sums)
