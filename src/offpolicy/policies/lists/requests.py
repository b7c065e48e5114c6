"""Some requests of a log, with their slots side by side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from offpolicy.kernels.codes import hashed_groups
from offpolicy.log.log import Block, Log, id_numbers
from offpolicy.support.arrays import Array, Flags, Floats, Ints, divide, frozen
from offpolicy.support.errors import InputError
from offpolicy.support.threads import BLOCK_ROWS, in_threads

Result = TypeVar("Result")

# The work on a list grows with the cube of its length, and takes 3 kB for each candidate.
MOST_SLOTS, MOST_CANDIDATES = 100, 100_000
# Added to the seed for each slot, since draws must not follow the hash by which groups are made.
_SEED_STRIDE, _HASHES = 1 << 43, 1 << 32


@dataclass(frozen=True)
class Requests:
    """Arrays of slots are [request, slot], padded beyond each list's length."""

    log: Log
    block: Block

    @cached_property
    def _slot_starts(self) -> Ints:
        return self.log.lists.starts[self.block.episodes.start : self.block.episodes.stop + 1]

    @cached_property
    def lengths(self) -> Ints:
        return frozen(np.diff(self._slot_starts), np.int64)

    @cached_property
    def filled(self) -> Flags:
        return np.arange(max(self.lengths.max(), 1)) < self.lengths[:, None]

    @cached_property
    def shown(self) -> Ints:
        """Each slot's row, counted from the block's first."""
        first = self.block.rows.start
        return frozen(self.of_slots(self.log.lists.shown, first) - first, np.int64)

    @cached_property
    def weights(self) -> Floats:
        """How many requests each stands for: its sample weight times its count."""
        weights = self.log.sample_weights
        return np.ones(len(self.lengths)) if weights is None else weights[self.block.episodes]

    @cached_property
    def each_weight(self) -> Floats:
        """The sample weight alone."""
        counts = self.log.counts
        return self.weights if counts is None else divide(self.weights, counts[self.block.episodes])

    def of_slots(self, values: Array, padding: float) -> Array:
        """From a number for each slot of the log."""
        own = values[self._slot_starts[0] : self._slot_starts[-1]]
        if len(own) == self.filled.size:
            return own.reshape(self.filled.shape)
        padded = np.full(self.filled.shape, padding, values.dtype)
        padded[self.filled] = own
        return padded

    def rewards(self, metric: str) -> Floats:
        """[request, slot], or [request, 1] for an outcome."""
        rewards = self.log.lists.rewards[metric]
        if metric in self.log.layout.outcomes:
            return rewards[self.block.episodes, None]
        return self.of_slots(rewards, 0.0)

    def uniforms(self, seed: int) -> Floats:
        """For each slot a number between 0 and 1, which depends on the request's id alone."""
        assert self.log.ids is not None
        ids = id_numbers(self.log.ids[self.block.episodes])
        seeds = [seed + (slot + 1) * _SEED_STRIDE for slot in range(self.filled.shape[1])]
        hashes = np.stack([hashed_groups(ids, each, _HASHES) for each in seeds], axis=1)
        return frozen((hashes + 0.5) / _HASHES)

    def row_of(self, request: int, slot: int) -> int:
        return int(self.block.rows.start + self.shown[request, slot])


def over_requests(log: Log, work: Callable[[Requests], Result]) -> Iterator[Result]:
    """`work` on each block, in threads."""
    longest = _within(log, np.diff(log.lists.starts), MOST_SLOTS, "slots")
    _within(log, np.diff(log.starts), MOST_CANDIDATES, "rows")
    _ = log.sample_weights, log.units
    # Long lists have wide arrays, [request, slot, slot], so their blocks have fewer requests.
    cells = log.episodes * max(longest, 1) ** 2
    rows = min(BLOCK_ROWS, max(4 * BLOCK_ROWS * log.steps // cells, 1))
    return in_threads(lambda make: work(Requests(log, make())), log.blocks(rows))


def _within(log: Log, counts: Ints, limit: int, noun: str) -> int:
    """The largest of the requests' counts."""
    if (most := int(counts.max())) > limit:
        raise InputError(
            f"{log.rows.place(int(log.starts[counts.argmax()]))}: this request has {most:,} "
            f"{noun}, and the limit is {limit:,}. Check that its id is not shared by several, and "
            "that candidates that were not shown have no position."
        )
    return most
