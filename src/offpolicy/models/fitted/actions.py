"""Actions as a few numbers each, their contrasts, whether they are labels or continuous."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse
from scipy.linalg import helmert

from offpolicy.log.labels import match
from offpolicy.log.log import Log
from offpolicy.policies.propensities import ActionDistribution, Propensities
from offpolicy.support.arrays import Array, Floats, Ints
from offpolicy.support.errors import InputError

# The commonest actions are told apart, and each costs time in every fit. The rest are average.
_MOST_TOLD_APART = 32
# A part of an action gets two bends, or a square where there are more parts than this.
_MOST_PARTS_WITH_BENDS = 2
# Up to this many parts get their products too.
_MOST_PARTS_THAT_INTERACT = 4
# The bends lie this many standard deviations either side of the mean, and are as wide.
_BEND = 2 / 3
_FARTHEST = 5.0

Alternative = tuple[Array, Array]
"""One action that the target may take in each row: its contrasts, and its probability."""


@dataclass(frozen=True)
class LabelledActions:
    """Contrasts between the commonest labels. Those of any other are 0, as for an average one."""

    common: pl.Series

    @staticmethod
    def of(log: Log) -> "LabelledActions":
        seen = log.actions.seen
        counts = np.bincount(log.actions.codes)[log.actions.present]
        ranked = pl.DataFrame({"label": seen, "count": counts})
        ranked = ranked.sort("count", "label", descending=[True, False])
        return LabelledActions(ranked["label"].head(_MOST_TOLD_APART))

    def taken(self, log: Log, rows: slice) -> Array:
        return np.asarray(self._contrasts(log.actions.keys)[log.actions.codes[rows]])

    def expected(self, target: Propensities, rows: slice) -> Array:
        distribution = _distribution(target)
        lines, line = lines_of(distribution, rows)
        return np.asarray((lines @ self._contrasts(distribution.keys))[line], np.float32)

    def alternatives(self, target: Propensities, rows: slice) -> Iterator[Alternative]:
        distribution = _distribution(target)
        contrasts, (codes, probs) = self._contrasts(distribution.keys), distribution.at(rows)
        for code, prob in zip(codes.T, probs.T, strict=True):
            yield contrasts[code], prob
        unnamed = 1 - probs.sum(axis=1)
        yield np.zeros((len(probs), contrasts.shape[1]), np.float32), unnamed * (unnamed > 1e-9)

    def untold_share(self, target: Propensities) -> float:
        """Of the target's decisions, those for an action that is not told from the average."""
        distribution = _distribution(target)
        lines, line = lines_of(distribution, slice(None))
        is_told = match(distribution.keys, self.common, "the log") >= 0
        return 1 - float((lines @ is_told)[line].mean())

    def _contrasts(self, keys: pl.Series) -> Array:
        count = len(self.common)
        table = np.zeros((count + 1, count - 1), np.float32)
        table[:count] = helmert(count).T
        return table[match(keys, self.common, "the log")]


@dataclass(frozen=True)
class ContinuousActions:
    """Each part in standard deviations, with bends or its square, and their products."""

    mean: Floats
    spread: Floats

    @staticmethod
    def of(log: Log) -> "ContinuousActions":
        spread = log.action_vectors.std(axis=0)
        return ContinuousActions(log.action_vectors.mean(axis=0), np.where(spread, spread, 1.0))

    def taken(self, log: Log, rows: slice) -> Array:
        return self._contrasts(log.action_vectors[rows])

    def expected(self, target: Propensities, rows: slice) -> Array:
        return np.asarray(np.mean([each for each, _ in self.alternatives(target, rows)], axis=0))

    def alternatives(self, target: Propensities, rows: slice) -> Iterator[Alternative]:
        draws = self.draws(target)[rows]
        for draw in draws.transpose(1, 0, 2):
            yield self._contrasts(draw), np.full(len(draws), 1 / draws.shape[1])

    def draws(self, target: Propensities) -> Floats:
        assert target.draws is not None
        if (draws := target.draws()).shape[2] != len(self.mean):
            raise InputError(
                f"The target's actions have {draws.shape[2]} parts, and the log's {len(self.mean)}."
            )
        return draws

    def _contrasts(self, actions: Floats) -> Array:
        z = ((actions - self.mean) / self.spread).clip(-_FARTHEST, _FARTHEST)
        curves = [np.tanh(z / _BEND - 1), np.tanh(z / _BEND + 1)]
        if len(self.mean) > _MOST_PARTS_WITH_BENDS:
            curves = [(z * z - 1) / 2]
        if len(self.mean) <= _MOST_PARTS_THAT_INTERACT:
            first, second = np.triu_indices(len(self.mean), 1)
            curves.append(z[:, first] * z[:, second])
        return np.concatenate([z, *curves], axis=1, dtype=np.float32)


ActionCode = LabelledActions | ContinuousActions


def alternatives_in(target: Propensities) -> int:
    """Among how many actions the target chooses in a row. 0 if it does not say which they are."""
    if target.draws is not None:
        return int(target.draws().shape[1])
    return 0 if target.distribution is None else target.distribution().probs.shape[1]


def lines_of(distribution: ActionDistribution, rows: slice) -> tuple[sparse.csr_array, Ints]:
    """These rows' distinct lines as probabilities [line, key], and each row's place among them."""
    if distribution.line is None:
        codes, probs = distribution.at(rows)
        line = np.arange(len(codes))
    else:
        used, line = np.unique(distribution.line[rows], return_inverse=True)
        codes, probs = distribution.codes[used], distribution.probs[used]
    ends = np.arange(0, codes.size + 1, codes.shape[1])
    entries = np.asarray(probs, np.float64).flatten(), codes.flatten(), ends
    return sparse.csr_array(entries, shape=(len(codes), len(distribution.keys))), line


def _distribution(target: Propensities) -> ActionDistribution:
    assert target.distribution is not None
    return target.distribution()
