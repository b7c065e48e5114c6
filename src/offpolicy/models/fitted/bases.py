"""Fixed functions of a point, whose weighted sums can follow any smooth function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.random import Generator

from offpolicy.support.arrays import Array, Floats, Ints, divide, sum_by
from offpolicy.support.threads import spans

# Rows whose columns are worked on at once: they stay in cache, and single precision sums them well.
PIECE_ROWS = 2048
# A basis is placed by this many points, and its centers are moved toward them this many times.
_PLACING_POINTS, _MOVES = 4000, 3
# A bump reaches to this nearest center. Fewer follow finer detail, with more noise.
_NEIGHBORS = 6
# Smaller exponentials would be subnormal, and slow.
_LEAST_EXPONENT = -30
# The penalty on a constant: enough to keep a fit to no rows at 0.
_CONSTANTS_PENALTY = 1e-3


class Basis(Protocol):
    def __call__(self, points: Array) -> Array:
        """[row, function], about centered."""
        ...


Placing = Callable[[Array, int, Generator], Basis]
"""From the points [row, coordinate] and a number of functions, to a basis."""


@dataclass(frozen=True)
class Bumps:
    """Gaussian bumps at k-means centers, scaled to a fixed sum: level beyond the log's edge."""

    exponents: Array
    """[coordinate + 2, bump]: of the coordinates, their squared length, and 1."""

    @staticmethod
    def at(points: Array, count: int, rng: Generator) -> "Bumps":
        centers = place_centers(points, count, rng).astype(np.float64)
        lengths = np.square(centers).sum(axis=1)
        between = np.sort(lengths[:, None] + lengths - 2 * centers @ centers.T, axis=1)
        widths = between[:, min(_NEIGHBORS, len(centers) - 1)] + 1e-3
        exponents = np.vstack([2 * centers.T, -np.ones(len(centers)), -lengths]) / widths
        return Bumps(exponents.astype(np.float32))

    def __call__(self, points: Array) -> Array:
        lengths = np.einsum("rc,rc->r", points, points)
        bumps: Array = np.column_stack([points, lengths, np.ones_like(lengths)]) @ self.exponents
        bumps -= bumps.max(axis=1, keepdims=True)
        np.exp(np.maximum(bumps, _LEAST_EXPONENT, out=bumps), out=bumps)
        bumps *= bumps.shape[1] ** 0.5 / bumps.sum(axis=1, keepdims=True)
        return bumps


@dataclass(frozen=True)
class Creases:
    """Distances from random planes through logged points: straight beyond the log's edge."""

    normals: Array
    """[coordinate, crease]."""
    offsets: Array
    means: Array

    @staticmethod
    def at(points: Array, count: int, rng: Generator) -> "Creases":
        points = points[rng.integers(len(points), size=_PLACING_POINTS)]
        normals = rng.standard_normal((points.shape[1], count), np.float32)
        normals /= np.maximum((points @ normals).std(axis=0), 1e-3)
        along = points @ normals
        offsets = along.diagonal().copy()
        return Creases(normals, offsets, np.abs(along - offsets).mean(axis=0))

    def __call__(self, points: Array) -> Array:
        creases = self.sides(points)
        np.abs(creases, out=creases)
        creases -= self.means
        return creases

    def sides(self, points: Array) -> Array:
        """Each distance with its sign."""
        along: Array = points @ self.normals
        along -= self.offsets
        return along


def place_centers(points: Array, count: int, rng: Generator) -> Array:
    """A few rounds of k-means, which leave the centers about as dense as the points."""
    points = points[rng.integers(len(points), size=_PLACING_POINTS)]
    distinct = np.sort(np.unique(points, axis=0, return_index=True)[1])
    centers = points[distinct[:count]]
    for _ in range(_MOVES):
        cell = nearest(centers, points)
        sums = np.column_stack([sum_by(cell, each, len(centers)) for each in points.T])
        sizes = sum_by(cell, None, len(centers))
        centers = ((centers + sums) / (1 + sizes[:, None])).astype(np.float32)
    return centers


def nearest(centers: Array, points: Array) -> Ints:
    closeness = points @ centers.T
    closeness -= np.square(centers).sum(axis=1) / 2
    return np.asarray(closeness.argmax(axis=1))


def with_lines(points: Array, *functions: Array) -> Array:
    """A constant, the coordinates, and then the functions."""
    return np.column_stack([np.ones(len(points), np.float32), points, *functions])


def products(contrasts: Array, functions: Array) -> Array:
    """[row, contrast × function]."""
    return np.reshape(contrasts[:, :, None] * functions[:, None, :], (len(functions), -1))


def penalized(gram: Array, penalty: float) -> Floats:
    """For a ridge regression whose first column is the constant."""
    penalties = np.full(len(gram), penalty)
    penalties[0] = _CONSTANTS_PENALTY
    return np.asarray(gram + np.diag(penalties))


def ridge(columns: Array, responses: Array, penalty: float) -> Array:
    """[column, response]."""
    moments = column_sums(columns, responses)
    return np.linalg.solve(penalized(gram_of(columns), penalty), moments).astype(np.float32)


def gram_of(columns: Array) -> Floats:
    gram = np.zeros((columns.shape[1], columns.shape[1]))
    for rows in spans(len(columns), PIECE_ROWS):
        gram += columns[rows].T @ columns[rows]
    return gram


def column_sums(columns: Array, weights: Array) -> Floats:
    """[column], or [column, kind] for weights [row, kind]."""
    total = np.zeros((columns.shape[1], *weights.shape[1:]))
    for rows in spans(len(weights), PIECE_ROWS):
        total += columns[rows].T @ weights[rows].astype(np.float32)
    return total


def standardized(values: Array) -> Floats:
    return divide(values - values.mean(axis=0), values.std(axis=0))
