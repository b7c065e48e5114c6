"""Passes for a tabular model: solving it, reading its values, and checking it against the log."""

import numpy as np

from offpolicy.kernels.compiled import kernel
from offpolicy.support.arrays import Floats, Ints

FOLDS = 4
FITS = FOLDS + 1  # One without each fold, then one with all.
CLUES = 6


@kernel
def spread(pair: Ints, following: Ints, by_fold: Floats, values: Floats, nodes: Floats) -> None:
    """nodes[pair, fit] += the edge's count in that fit × values[next state, fit]."""
    for edge in range(len(pair)):
        if following[edge] >= 0:
            here, there, count = np.uint64(pair[edge]), np.uint64(following[edge]), 0.0
            for fold in range(FOLDS):
                count += by_fold[edge, fold]
            for fold in range(FOLDS):
                nodes[here, fold] += (count - by_fold[edge, fold]) * values[there, fold]
            nodes[here, FOLDS] += count * values[there, FOLDS]


@kernel
def pool(
    state: Ints,
    target: Floats,
    rest: Floats,
    counts: Floats,
    lean: Floats,
    overall: Floats,
    nodes: Floats,
) -> None:
    """From sums by pair to means: of each pair, of each state's rows, and under the target.

    A pair's mean leans on its state's, and that on `overall`, as if on `lean` more rows.
    """
    pairs, size = len(state), len(rest)
    for pair in range(pairs):
        own = np.uint64(pairs + state[pair])
        for fit in range(FITS):
            nodes[own, fit] += nodes[pair, fit]
            nodes[own + np.uint64(size), fit] += counts[pair, fit]  # Until the next loop.
    for node in range(pairs, pairs + size):
        for fit in range(FITS):
            mean = (nodes[node, fit] + lean[fit] * overall[fit]) / (
                nodes[node + size, fit] + lean[fit]
            )
            nodes[node, fit], nodes[node + size, fit] = mean, rest[node - pairs] * mean
    for pair in range(pairs):
        own = np.uint64(pairs + state[pair])
        for fit in range(FITS):
            mean = (nodes[pair, fit] + lean[fit] * nodes[own, fit]) / (
                counts[pair, fit] + lean[fit]
            )
            nodes[pair, fit] = mean
            nodes[own + np.uint64(size), fit] += target[pair] * mean


@kernel
def look_up(
    starts: Ints,
    fold: Ints,
    table: Floats,
    slot_at: Ints,
    offset_at: Floats,
    nodes: Ints,
    values: Floats,
) -> None:
    """Each row's node in a model's values: in the fit without its fold, and in the whole one."""
    for episode in range(len(starts) - 1):
        own, first = np.uint64(fold[episode]), starts[episode]
        for index in range(first, starts[episode + 1]):
            row, step = np.uint64(index), np.uint64(index - first)
            slot, node = np.uint64(slot_at[step]), np.uint64(nodes[row])
            values[0, row] = table[slot, node, own] + offset_at[step, own]
            values[1, row] = table[slot, node, FOLDS] + offset_at[step, FOLDS]


@kernel
def sum_clues(
    starts: Ints,
    ratio: Floats,
    residual: Floats,
    noise: float,
    pair: Ints,
    importance: Floats,
    sample_weight: Floats,
    group: Ints,
    by_group: Floats,
) -> None:
    """Sum each residual times things from its episode's past. With Markov states all have mean 0.

    The past is the last ratio, recent ratios and all ratios (centered and capped, so that nothing
    is heavy); then the last residual and all residuals, as evidence of a state that persists.
    A residual within `noise` is the solver's rounding, which would look like a pattern.
    """
    for episode in range(len(starts) - 1):
        last, recent, every, previous, so_far = 0.0, 0.0, 0.0, 0.0, 0.0
        a, b, c, d, e, f, previous_pair = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1
        for index in range(starts[episode], starts[episode + 1]):
            row = np.uint64(index)
            error, code = residual[row] if abs(residual[row]) > noise else 0.0, pair[row]
            share = importance[np.uint64(code)]
            a += error * last
            b += error * recent
            c += error * every
            d += error * every * (share if share < 4.0 else 4.0)
            # One pair twice in a row shares the error of its fit, which is no sign of anything.
            e += error * previous if code != previous_pair else 0.0
            f += error * so_far
            last = (ratio[row] if ratio[row] < 4.0 else 4.0) - 1.0
            recent, every = 0.7 * recent + last, every + last
            previous, so_far, previous_pair = error, so_far + error, code
        own, weight = np.uint64(group[episode]), sample_weight[episode]
        for clue, total in enumerate((a, b, c, d, e, f)):
            by_group[own, clue] += weight * total
