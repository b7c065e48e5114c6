"""A policy's probabilities of groups, from its probabilities of items."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from offpolicy.models.fitted.actions import lines_of
from offpolicy.models.items.descriptions import Block
from offpolicy.models.items.table import ItemTable
from offpolicy.policies.propensities import ActionDistribution
from offpolicy.support.arrays import Floats, Ints, sum_by

# Rows are taken so many cells at a time, which bounds memory whatever the number of items.
_CELLS, _MOST_ROWS = 1 << 21, 1 << 16


@dataclass(frozen=True)
class Lines:
    """Some rows' distributions over items. Rows may share one."""

    probs: Block
    """[line, key]."""
    line: Ints
    """[row]."""

    def mean(self, by_key: Floats) -> Floats:
        return np.asarray((self.probs @ by_key)[self.line])

    def total(self, weight: Floats) -> Floats:
        """[key]: its probability summed over the rows."""
        return np.asarray(sum_by(self.line, weight, self.probs.shape[0]) @ self.probs)


@dataclass(frozen=True)
class Shares:
    """One policy's distributions, beside the table of items in the order of its own keys."""

    distribution: ActionDistribution
    item: Ints
    """[key]: its place in the table."""
    is_known: Floats
    """[key]."""
    blocks: tuple[Block, ...]

    @staticmethod
    def of(distribution: ActionDistribution, table: ItemTable) -> "Shares":
        if distribution.count:  # Uniform. It names only the items in this part of the log.
            assert distribution.line is not None
            even = np.full((1, len(table.keys)), 1 / max(distribution.count, len(table.keys)))
            codes = ActionDistribution.of(table.keys, even).codes
            distribution = ActionDistribution(table.keys, codes, even, distribution.line)
        item = table.places(distribution.keys)
        is_known = (item < len(table.keys)).astype(np.float64)
        return Shares(distribution, item, is_known, tuple(block[item] for block in table.blocks))

    @property
    def rows_at_once(self) -> int:
        if self.distribution.line is not None:  # However many the rows, they hold one table.
            return _MOST_ROWS
        return int(np.clip(_CELLS // self.distribution.probs.shape[1], 1, _MOST_ROWS))

    def at(self, rows: Ints) -> Lines:
        distribution = self.distribution
        if distribution.line is None and self._lists_all(rows):
            return Lines(np.asarray(distribution.probs[rows], np.float64), np.arange(len(rows)))
        probs, line = lines_of(distribution, rows)  # type: ignore[arg-type]
        return Lines(sparse.csr_array(probs), line)

    def _lists_all(self, rows: Ints) -> bool:
        codes, every = self.distribution.codes, np.arange(len(self.item))
        if codes.shape[1] != len(every):
            return False
        return bool((codes[rows if codes.strides[0] else 0] == every).all())
