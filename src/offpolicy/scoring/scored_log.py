"""One reward column of a log under one target and one behavior, and its blocks of work."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from offpolicy.kernels.scaled import unscaled
from offpolicy.log.log import Block, Log
from offpolicy.policies.propensities import Policy, Propensities
from offpolicy.scoring.copies import how_many, spread
from offpolicy.scoring.groups import GROUPS, groups, unit_numbers
from offpolicy.scoring.q_values import QValues
from offpolicy.scoring.weighting import Weighting, no_ratios, probability_ratios
from offpolicy.support.arrays import Array, Flags, Floats, Index, Ints, divide, frozen, sum_by
from offpolicy.support.threads import BLOCK_ROWS, in_threads

Result = TypeVar("Result")

Predictor = Callable[["ScoredBlock"], QValues]
"""A model that is ready to give its values for any block of one log."""


@dataclass(frozen=True)
class ScoredLog:
    """A whole log, or one part of a log that is streamed."""

    log: Log
    target: Propensities
    behavior: Propensities
    reward: Array
    gamma: float
    seed: int = 0
    weighting: Weighting = probability_ratios
    most_episodes: int = 0
    """Where this is a part: no fewer than the whole log's episodes."""
    return_range: tuple[float, float] | None = None
    """What the user says that an episode can earn."""
    unsupported: Callable[[Any], Floats] | None = None
    """Each row's target probability of the actions that the behavior never takes, if known."""
    predictors: Mapping[str, Predictor] = field(default_factory=dict)
    """By the name of their model."""
    q_model: str | None = None
    """Which of them is the Q of the doubly robust estimators."""

    @staticmethod
    def of(log: Log, target: Policy, behavior: Policy, gamma: float, seed: int = 0) -> "ScoredLog":
        """For a log's first reward column."""
        propensities = target.score(log, behavior=False), behavior.score(log, behavior=True)
        return ScoredLog(log, *propensities, log.reward, gamma, seed)

    @property
    def has_ratios(self) -> bool:
        """Without them, only a model can evaluate the target."""
        return self.target.has_density and self.behavior.has_density

    def plain_ratios(self, most: float) -> Floats:
        """[row], cut to `most`."""
        return np.minimum(unscaled(*self.weighting(self.target, self.behavior, slice(None))), most)

    def take(self, episodes: Ints) -> "ScoredLog":
        """These episodes alone, for the estimators that need no model."""
        rows = rows_of(self.log, episodes)
        return replace(
            self,
            log=self.log.take(episodes),
            target=self.target.take(rows),
            behavior=self.behavior.take(rows),
            reward=self.reward[rows],
            most_episodes=0,
            unsupported=None,
            predictors={},
            q_model=None,
        )

    def units(self, block: Block) -> "Units":
        """A block's episodes as they were logged, each in its group."""
        log, count = self.log, len(block.starts) - 1
        weights = log.sample_weights
        cut, truncated = log.cuts(block) or np.zeros((2, count), np.bool_)
        return Units(
            block.episodes,
            block.rows,
            block.starts,
            frozen(np.ones(count) if weights is None else weights[block.episodes]),
            groups(log, block, self.seed),
            frozen(cut, np.bool_),
            truncated,
            None if log.counts is None else log.counts[block.episodes],
        )

    def spread_units(self, block: Block) -> "Units":
        """As `units`, but an episode with a count has copies in as many groups as that needs."""
        log, units = self.log, self.units(block)
        if units.counts is None or log.clustered:
            return units
        copies = spread(units.counts, unit_numbers(log, block), self.seed)
        episodes = block.episodes.start + copies.episode
        each = divide(units.sample_weight, units.counts)[copies.episode]
        return Units(
            episodes,
            rows_of(log, episodes),
            frozen(np.append(0, np.cumsum(units.lengths[copies.episode])), np.int64),
            frozen(each * copies.counts),
            copies.group,
            frozen(units.cut[copies.episode], np.bool_),
            units.truncated[copies.episode],
            copies.counts,
        )

    def weigh(self, block: "Block | Units") -> "ScoredBlock":
        units = self.units(block) if isinstance(block, Block) else block
        weighting = self.weighting if self.has_ratios else no_ratios
        ratio, levels = weighting(self.target, self.behavior, units.rows)
        reward, longest = frozen(self.reward[units.rows]), int(units.lengths.max())
        return ScoredBlock(
            **vars(units), scored=self, ratio=ratio, levels=levels, reward=reward, longest=longest
        )

    def over_units(
        self, work: Callable[["Units"], Result], rows: int = BLOCK_ROWS
    ) -> Iterator[Result]:
        """`work` on the `spread_units` of each block, which have about this many rows at most."""
        if self.log.counts is not None:
            rows = max(rows // int(how_many(self.log.counts).max()), 1)
        return self.over_blocks(lambda block: work(self.spread_units(block)), rows)

    def over_blocks(
        self, work: Callable[[Block], Result], rows: int = BLOCK_ROWS
    ) -> Iterator[Result]:
        # Check these columns once, before the threads would each set about it.
        _ = self.log.sample_weights, self.log.endings, self.log.units
        return in_threads(lambda make: work(make()), self.log.blocks(rows))


@dataclass(frozen=True)
class Units:
    """Whole episodes, with what resampling needs of each. The arrays are [episode]."""

    episodes: Index
    rows: Index
    starts: Ints
    sample_weight: Floats
    """Times the count."""
    group: Ints
    cut: Flags
    """It stops without terminating."""
    truncated: Flags
    counts: Floats | None
    """How many identical episodes each is. None for one each."""

    @property
    def lengths(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @property
    def first_rows(self) -> Ints:
        return self.starts[:-1]

    def number_of(self, index: int) -> int:
        """An episode's number in the log."""
        if isinstance(self.episodes, slice):
            return int(self.episodes.start + index)
        return int(self.episodes[index])


@dataclass(frozen=True)
class ScoredBlock(Units):
    """Whole episodes with their ratios, in the form that kernels take."""

    scored: ScoredLog
    ratio: Floats
    """[row], as a mantissa."""
    levels: Ints
    """[row], or empty where all are 0."""
    reward: Floats
    """[row]."""
    longest: int
    _computed: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def by_group(self, per_episode: Array) -> Floats:
        """[group]: the sum over its episodes, each times its sample weight."""
        return sum_by(self.group, per_episode * self.sample_weight, GROUPS)

    def once(self, compute: Callable[..., Result], *arguments: Hashable) -> Result:
        """`compute(self, *arguments)`, shared by all the sums that need it."""
        key = compute, *arguments
        if key not in self._computed:
            self._computed[key] = compute(self, *arguments)
        result: Result = self._computed[key]
        return result

    def q_values(self, model: str) -> QValues:
        return self.once(_predicted, model)

    def residuals(self, model: str) -> Floats:
        return self.once(_residuals, model)


def rows_of(log: Log, episodes: Ints) -> Ints:
    """The rows of these episodes, in the order in which `log.take` puts them."""
    lengths = log.starts[episodes + 1] - log.starts[episodes]
    before = np.cumsum(lengths) - lengths
    rows: Ints = np.arange(lengths.sum()) + np.repeat(log.starts[episodes] - before, lengths)
    return rows


def _predicted(block: ScoredBlock, model: str) -> QValues:
    return block.scored.predictors[model](block)


def _residuals(block: ScoredBlock, model: str) -> Floats:
    return block.q_values(model).residuals(block.starts, block.reward, block.scored.gamma)
