"""Passes for a tabular model: counting, solving, and checking it against the log."""

import numpy as np

from offpolicy.kernels.compiled import kernel
from offpolicy.support.arrays import Floats, Ints

CLUES = 6


@kernel
def iterate(
    source: Ints,
    destination: Ints,
    weight: Floats,
    hub: Floats,
    tolerance: float,
    wanted: Ints,
    totals: Floats,
    work: Floats,
) -> tuple[int, float]:
    """Sum u + Au + A²u + ..., where A has these edges plus the outer product of hub's two rows.

    work[0] and work[1] start as u, and end as the sum and its last term. totals[k] receives the
    sum of wanted[k] terms. Stops early once terms shrink by a steady factor, and returns how many
    were summed and that factor, or NaN.
    """
    size, slot, terms = work.shape[1], 0, 1
    while True:
        while slot < len(wanted) and wanted[slot] <= terms:
            for state in range(size):
                totals[slot, state] = work[0, state] if wanted[slot] > 0 else 0.0
            slot += 1
        if slot == len(wanted):
            return terms, np.nan
        pooled = 0.0
        for state in range(size):
            pooled += hub[1, state] * work[1, state]
        for state in range(size):
            work[2, state] = hub[0, state] * pooled
        for edge in range(len(weight)):
            work[2, np.uint64(source[edge])] += weight[edge] * work[1, np.uint64(destination[edge])]
        along, before, after, whole = 0.0, 0.0, 0.0, 0.0
        for state in range(size):
            along += work[2, state] * work[1, state]
            before += work[1, state] * work[1, state]
            after += work[2, state] * work[2, state]
            whole += work[0, state] * work[0, state]
        if after <= tolerance * tolerance * whole * 1e-4:
            return terms, 0.0
        factor, astray = along / before, 0.0
        for state in range(size):
            astray += (work[2, state] - factor * work[1, state]) ** 2
        if factor > 0 and astray <= tolerance * tolerance * before:
            return terms, factor
        for state in range(size):
            work[1, state] = work[2, state]
            work[0, state] += work[2, state]
        terms += 1


@kernel
def look_up(
    starts: Ints, fold: Ints, slot_at: Ints, table: Floats, codes: Ints, values: Floats
) -> None:
    """table[fold, slot, code] for each row: with its own fold, and with the last."""
    last = np.uint64(len(table) - 1)
    for episode in range(len(starts) - 1):
        own, first = np.uint64(fold[episode]), starts[episode]
        for row in range(first, starts[episode + 1]):
            slot = np.uint64(slot_at[np.uint64(row - first)])
            at, code = np.uint64(row), np.uint64(codes[np.uint64(row)])
            values[0, at], values[1, at] = table[own, slot, code], table[last, slot, code]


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
