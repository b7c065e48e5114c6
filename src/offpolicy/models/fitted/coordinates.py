"""Coordinates in which nearness means like rewards, so that idle features cost little."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from offpolicy.models.fitted.bases import Creases, ridge, standardized, with_lines
from offpolicy.support.arrays import Array, Floats, divide

# The regressions that show what matters: their rows, creases, penalty and rounds. Each round places
# its creases in the coordinates of the one before.
_ROWS, _CREASES, _PENALTY, _ROUNDS = 16_000, 128, 30.0, 3
_ROWS_FOR_SLOPES = 2000
# More coordinates cost time in every fit, and those that matter least are dropped.
_MOST_COORDINATES = 48
# A direction is never taken to matter less than this share of the one that matters most.
_LEAST_RELEVANCE = 1e-4
# A feature with this share has its length cut to 1/√2. Less keeps idle features, and more drops
# those that matter only now and then.
_HALF_KEPT = 0.03


@dataclass(frozen=True)
class Coordinates:
    """Two ways to turn states into points, each a matrix [column, coordinate]."""

    along_features: Array
    """Keeps each feature that matters at all, at about its own scale."""
    along_slopes: Array
    """Stretches the directions in which the responses change fastest."""

    @staticmethod
    def of(states: Array, contrasts: Array, responses: Array, rng: Generator) -> "Coordinates":
        rows = rng.permutation(len(states))[:_ROWS]
        states, contrasts, responses = states[rows], contrasts[rows], responses[rows]
        responses = standardized(responses)
        along_slopes = np.eye(states.shape[1], dtype=np.float32)
        for _ in range(_ROUNDS):
            slopes = _mean_square_slopes(states, contrasts, responses, along_slopes, rng)
            sizes, directions = np.linalg.eigh(slopes)
            along_slopes = _longest(directions, _relative(sizes) ** 0.25)
        sizes = _relative(slopes.diagonal())
        lengths = np.sqrt(sizes / (sizes + _HALF_KEPT))
        return Coordinates(_longest(np.eye(len(sizes)), lengths), along_slopes)

    def without_step(self) -> "Coordinates":
        """For states with one more column, the step, which these coordinates ignore."""
        return Coordinates(*(np.pad(each, ((0, 1), (0, 0))) for each in vars(self).values()))


def _mean_square_slopes(
    states: Array, contrasts: Array, responses: Floats, coordinates: Array, rng: Generator
) -> Floats:
    """[column, column]: the mean outer product of the responses' gradients.

    One gradient comes from each half of the rows, so that noise adds nothing to their product.
    """
    points = states @ coordinates
    creases = Creases.at(points, _CREASES, rng)
    columns = with_lines(states, creases(points), contrasts)
    halves = [ridge(columns[half::2], responses[half::2], _PENALTY) for half in range(2)]
    sides = np.sign(creases.sides(points[:_ROWS_FOR_SLOPES]))
    normals, width = (coordinates @ creases.normals).T, states.shape[1]
    total = np.zeros((width, width))
    for response in range(responses.shape[1]):
        first, second = (
            fit[:width, response] + sides * fit[width : width + _CREASES, response] @ normals
            for fit in (half[1:] for half in halves)
        )
        total += divide(first.T @ second, np.square(first).sum() + np.square(second).sum())
    return total + total.T


def _relative(sizes: Floats) -> Floats:
    if not sizes.max() > 0:
        return np.ones(len(sizes))
    return np.asarray(np.maximum(sizes / sizes.max(), _LEAST_RELEVANCE))


def _longest(directions: Floats, lengths: Floats) -> Array:
    kept = np.argsort(-lengths, kind="stable")[:_MOST_COORDINATES]
    return (directions * lengths)[:, kept].astype(np.float32)
