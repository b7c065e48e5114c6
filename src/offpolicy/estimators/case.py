"""One question put to one log: a target, a behavior and a reward column."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from offpolicy.estimators.sums import GROUPS, Batch
from offpolicy.kernels.codes import hashed_groups
from offpolicy.log.log import Block, Log
from offpolicy.policies.scores import Policy, Scores, ratios
from offpolicy.support.arrays import Array, Ints, frozen
from offpolicy.support.threads import BLOCK_ROWS, in_threads

Result = TypeVar("Result")


@dataclass(frozen=True)
class Case:
    log: Log
    target: Scores
    behavior: Scores
    reward: Array
    gamma: float
    seed: int

    @staticmethod
    def of(log: Log, target: Policy, behavior: Policy, gamma: float, seed: int = 0) -> "Case":
        """The case of a log's first reward column."""
        scores = target.score(log, behavior=False), behavior.score(log, behavior=True)
        return Case(log, *scores, log.reward, gamma, seed)

    def batch(self, block: Block) -> Batch:
        lengths, weights, cuts = block.lengths, self.log.sample_weights, self.log.cuts(block)
        return Batch(
            block.starts,
            *ratios(self.target, self.behavior, block.rows),
            frozen(np.ones(len(lengths)) if weights is None else weights[block.episodes]),
            groups(self.log, block, self.seed),
            frozen(np.zeros(len(lengths), np.bool_) if cuts is None else cuts[0], np.bool_),
            int(lengths.max()),
        )

    def over_blocks(
        self, work: Callable[[Block], Result], rows: int = BLOCK_ROWS
    ) -> Iterator[Result]:
        # Check these columns once, before the threads would each set about it.
        _ = self.log.sample_weights, self.log.endings, self.log.units
        return in_threads(lambda make: work(make()), self.log.blocks(rows))


def groups(log: Log, block: Block, seed: int) -> Ints:
    """Each episode's group: a seeded hash of its cluster, else its id, else its row number."""
    if log.units is None:
        return hashed_groups(log.rows.numbers(log.starts[block.episodes]), seed, GROUPS)
    return hashed_groups(log.units[block.episodes], seed, GROUPS)
