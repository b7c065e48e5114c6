"""A ridge regression on products of a row's context and its item's description:

    y ≈ Σ_b ψ_b(item)ᵀ B_b φ(context),  with φ = (1, x).

Each block b has one penalty for its intercepts and one for its slopes, from the size of the effects
that the log shows there. It is linear in ψ, so a policy's mean of it is that of the mean ψ.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from offpolicy.models.items.descriptions import Block, indicators
from offpolicy.support.arrays import Floats, Ints, divide, sum_by
from offpolicy.support.threads import in_threads

# Each fit sees four fifths of an item's few rows. More folds see more, and take that much longer.
FOLDS = 5
# A fit need not be exact: sampling corrects it.
_MOST_STEPS, _TOLERANCE = 25, 3e-3
# In standard errors, the evidence from which a term is fitted. Items' own effects need more, since
# a target that favors few items takes on all the noise in theirs.
_SHOWN, _OWN_EFFECTS_SHOWN = 1.0, 2.0
# Where a fit is exact, this keeps penalties above 0.
_LEAST_NOISE = 1e-6

_INTERCEPT, _SLOPES = slice(0, 1), slice(1, None)


class Effects(NamedTuple):
    variance: float
    z: float
    """The standard errors by which that is above 0."""


@dataclass(frozen=True)
class Fit:
    base: Floats
    """[context]: for an average item."""
    shared: tuple[Floats, ...]
    """[block][column, context]."""
    own: Floats
    """[item], and last 0 for any other."""

    def of_blocks(self, blocks: Mapping[int, Block]) -> Floats:
        """[row, context]: what these descriptions, by their blocks' numbers, add to `base`."""
        total = np.zeros((next(iter(blocks.values())).shape[0], len(self.base)))
        for number, block in blocks.items():
            if self.shared[number].any():
                total += block @ self.shared[number]
        return total

    def predict(self, blocks: Sequence[Block], context: Floats, item: Ints) -> Floats:
        return dots(self.base + self.of_blocks(dict(enumerate(blocks))), context) + self.own[item]


@dataclass(frozen=True)
class CrossFit:
    fits: tuple[Fit, ...]
    """[fold]: to the rows of all other folds."""
    own_effects: Effects
    """How far items differ, beyond their descriptions."""
    learned: Floats
    """[item]: the share of its own effect that the fits hold, on average."""


@dataclass(frozen=True)
class Design:
    blocks: Sequence[Block]
    context: Floats
    """[row, context], the first being 1."""
    item: Ints | None
    items: int
    group: Ints
    fold: Ints
    weight: Floats


class _Term(NamedTuple):
    number: int
    """0 for the base, then the blocks."""
    block: Block
    columns: slice
    context: Floats
    penalty: float = 0.0

    def take(self, rows: Ints) -> "_Term":
        return self._replace(block=self.block[rows], context=self.context[rows])


def dots(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("rc,rc->r", first, second))


def cross_fit(design: Design, y: Floats, balance: Floats | None = None) -> CrossFit:
    """Items get effects of their own only given a `balance`: for each row, a factor of mean 1 that
    makes its item's rows stand for all contexts. An item that is shown to keener users would
    otherwise pass for a better one."""
    weight = design.weight / design.weight.mean()
    mean = float(np.average(y, weights=weight))
    scale = float(np.abs(y - mean).max()) or 1.0
    root, y = np.sqrt(weight), y / scale
    terms, left = _penalized(design, root, root * (y - mean / scale))
    own, effects = None, Effects(0.0, 0.0)
    if balance is not None and design.item is not None:
        own = _Term(-1, indicators(design.item, design.items + 1), _INTERCEPT, root[:, None])
        left = _balanced(left, balance, root, design.group)
        effects = _effects(own, left)
        is_shown = effects.z > _OWN_EFFECTS_SHOWN
        own = _with_penalty(own, left, effects.variance) if is_shown else None

    def without(fold: int) -> Fit:
        rows, width = np.flatnonzero(design.fold != fold), design.context.shape[1]
        tables = [np.zeros((size, width)) for size in (1, *(b.shape[1] for b in design.blocks))]
        of_items = np.zeros(design.items + 1)
        if len(rows):
            center = np.average(y[rows], weights=weight[rows])
            seen, centered = [term.take(rows) for term in terms], (root * (y - center))[rows]
            found = _solve(seen, centered)
            for term, coefficients in zip(seen, found, strict=True):
                tables[term.number][:, term.columns] = scale * coefficients
            tables[0][0, 0] = scale * center
            if own is not None and balance is not None:
                residuals = centered - _predicted(seen, found)
                residuals = _balanced(residuals, balance[rows], root[rows], design.group[rows])
                of_items = scale * _solve([own.take(rows)], residuals)[0][:, 0]
        return Fit(tables[0][0], tuple(tables[1:]), of_items)

    fits = tuple(in_threads(without, range(FOLDS)))
    learned = np.zeros(design.items + 1)
    if own is not None:
        rows = sum_elsewhere(design, weight)
        learned = (rows / (rows + own.penalty)).mean(axis=0)
    return CrossFit(fits, effects._replace(variance=effects.variance * scale**2), learned)


def _penalized(design: Design, root: Floats, residuals: Floats) -> tuple[list[_Term], Floats]:
    """The terms that the log shows, each judged on what those before it leave; and what all do."""
    context = design.context * root[:, None]
    ones, slopes = (np.ascontiguousarray(context[:, each]) for each in (_INTERCEPT, _SLOPES))
    blocks = [*enumerate(design.blocks, 1)]
    candidates = [
        _Term(0, np.ones((len(root), 1)), _SLOPES, slopes),
        *(_Term(number, block, _INTERCEPT, ones) for number, block in blocks),
        *(_Term(number, block, _SLOPES, slopes) for number, block in blocks),
    ]
    kept, least = [], _LEAST_NOISE * float(residuals @ residuals)
    for term in candidates:
        if residuals @ residuals > least and (effects := _effects(term, residuals)).z > _SHOWN:
            kept.append((term, effects.variance))
            alone = [_with_penalty(term, residuals, effects.variance)]
            residuals = residuals - _predicted(alone, _solve(alone, residuals))
    return [_with_penalty(term, residuals, variance) for term, variance in kept], residuals


def _balanced(residuals: Floats, balance: Floats, root: Floats, group: Ints) -> Floats:
    """Less each group's mean, which the balance moves off 0."""
    means = divide(sum_by(group, balance * root * residuals), sum_by(group, balance * root**2))
    return np.asarray(balance * (residuals - root * means[group]))


def _with_penalty(term: _Term, residuals: Floats, variance: float) -> _Term:
    return term._replace(penalty=max(float(np.square(residuals).mean()) / variance, _LEAST_NOISE))


def _effects(term: _Term, residuals: Floats) -> Effects:
    """The variance of a term's coefficients, from products of the residuals of different rows.

    With z a regressor, those are (Σ z r)² − Σ (z r)², whose mean is the variance times
    (Σ z²)² − Σ z⁴. Rows are not paired with themselves, so uneven noise adds no bias.
    """
    squares, context = term.block * term.block, term.context**2
    fourths, scores = squares * squares, term.context * residuals[:, None]
    sizes, noise = squares.T @ context, squares.T @ scores**2
    per_size = divide(1.0, sizes)
    found = float((per_size * ((term.block.T @ scores) ** 2 - noise)).sum())
    expected = float((per_size * (sizes**2 - fourths.T @ context**2)).sum())
    variance = 2 * float((per_size**2 * (noise**2 - fourths.T @ scores**4)).sum())
    if not min(expected, variance) > _LEAST_NOISE * float((per_size**2 * noise**2).sum()):
        return Effects(0.0, 0.0)
    return Effects(max(found / expected, 0.0), found / math.sqrt(variance))


def _predicted(terms: Sequence[_Term], coefficients: Sequence[Floats]) -> Floats:
    pairs = zip(terms, coefficients, strict=True)
    return np.asarray(sum(dots(term.block @ each, term.context) for term, each in pairs))


def _solve(terms: Sequence[_Term], y: Floats) -> list[Floats]:
    """By conjugate gradients, whose steps cost no more than a prediction."""
    if not terms:
        return []
    diagonals = [(t.block * t.block).T @ t.context**2 + t.penalty for t in terms]
    penalties = np.repeat([term.penalty for term in terms], [each.size for each in diagonals])
    ends, transposed = np.cumsum([each.size for each in diagonals]), [t.block.T for t in terms]
    scale = 1 / np.sqrt(np.concatenate(diagonals, axis=None))

    def split(flat: Floats) -> list[Floats]:
        parts = zip(np.split(flat, ends[:-1]), diagonals, strict=True)
        return [part.reshape(each.shape) for part, each in parts]

    def scores(values: Floats) -> Floats:
        pairs = zip(transposed, terms, strict=True)
        return np.concatenate([b @ (t.context * values[:, None]) for b, t in pairs], axis=None)

    def normal(scaled: Floats) -> Floats:
        flat = scale * scaled
        return np.asarray(scale * (scores(_predicted(terms, split(flat))) + penalties * flat))

    operator = LinearOperator((len(scale), len(scale)), normal, dtype=np.float64)
    return split(scale * cg(operator, scale * scores(y), rtol=_TOLERANCE, maxiter=_MOST_STEPS)[0])


def sum_elsewhere(design: Design, weight: Floats | None = None) -> Floats:
    """[fold, item]: how many rows, or how much weight, the item has in the other folds."""
    assert design.item is not None
    size = design.items + 1
    counts = sum_by(design.fold * size + design.item, weight, FOLDS * size).reshape(FOLDS, size)
    return np.asarray(counts.sum(axis=0) - counts)
