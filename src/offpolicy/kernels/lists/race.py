"""The chance that a softmax without replacement puts an item in a slot, with no permutations.

Give each candidate a clock that rings at an exponential time, with its share of the weight as the
rate. The order of ringing is that of the draws, so

    P(i in slot k) = ∫ w_i t exp(−w_i t) P(exactly k others have rung by t) d log t.

The trapezoid rule in log t converges geometrically. Doubling t squares exp(−w t), so nodes an
octave apart need no exponential. Requests go side by side in lanes, over which the loops vectorize;
the scratch arrays are flat [row, lane], so that the compiler knows how far apart their rows lie.
"""

import math
from functools import cache

import numpy as np

from offpolicy.kernels.compiled import helper, kernel
from offpolicy.support.arrays import Floats, Ints, frozen

_LANES = 128
# The first node. Below it the integrand is t^(k + 1) times what is nearly a polynomial, which is
# taken from this many nodes. With the terms of exp(−w t) at the first nodes, each leaves 1e-12.
_FIRST_TIME, _TAIL_NODES, _EXP_TERMS = 0.125, 9, 10
# The nodes go on until a slot is still open with less than this chance.
_STILL_OPEN = 1e-12
_LAST_TIME = 1e305


def race(
    weights: Floats,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    requests: Ints,
    own_only: bool,
    placed: Floats,
) -> None:
    """placed[request, l, k]: the chance that the item shown in slot l lands in slot k.

    Only `requests` are worked out, and with `own_only` only where k is l.
    """
    sizes, slots = np.diff(starts), shown.shape[1]
    clocks = np.empty((3, sizes.max() * _LANES))
    rows = (np.empty(count * _LANES) for count in (slots, slots, slots, slots * slots))
    alike_together = requests[np.argsort(sizes[requests], kind="stable")]
    lists = starts, shown, lengths, alike_together, own_only
    _race(weights, *lists, _node_weights(slots), *clocks, *rows, placed)  # type: ignore[call-arg]


@cache
def _node_weights(slots: int) -> Floats:
    """[slot, octave, node within it]. Octaves beyond the last are like it."""
    # Later slots are filled at more sharply set times. This keeps the error under 1e-9.
    per_octave = max(3, math.ceil(1.2 * math.sqrt(slots)))
    step, octaves = math.log(2) / per_octave, _TAIL_NODES // per_octave + 2
    times, below = np.exp(step * np.arange(_TAIL_NODES)), np.exp(-step * np.arange(1, 200))
    lagrange = [
        np.prod([(below - other) / (own - other) for other in times if other != own], axis=0)
        for own in times
    ]
    powers = np.arange(1, slots + 1)[:, None]
    weights = np.ones((slots, octaves * per_octave))
    weights[:, :_TAIL_NODES] += below**powers @ np.transpose(lagrange) / times**powers
    return frozen(step * weights.reshape(slots, octaves, per_octave))


@kernel
def _race(
    weights: Floats,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    requests: Ints,
    own_only: bool,
    node_weights: Floats,
    rates: Floats,
    silent: Floats,
    rung: Floats,
    is_filled: Floats,
    counts: Floats,
    others: Floats,
    found: Floats,
    placed: Floats,
) -> None:
    _, octaves, per_octave = node_weights.shape
    for first in range(0, len(requests), _LANES):
        batch = requests[first : first + _LANES]
        size, slots = _load(weights, starts, shown, lengths, batch, rates, is_filled)
        for cell in range(len(found)):
            found[cell] = 0.0
        for node in range(per_octave):
            time, octave = _FIRST_TIME * 2.0 ** (node / per_octave), 0
            _start_clocks(rates, time, size, silent, rung)
            while time < _LAST_TIME:
                own = node_weights[:, min(octave, octaves - 1), node]
                _count_unshown(silent, rung, size, slots, counts)
                _add_node(rates, silent, rung, slots, own_only, time, own, counts, others, found)
                if _are_all_filled(counts, is_filled, slots):
                    break
                _double_time(size, silent, rung)
                time, octave = 2 * time, octave + 1
        for lane in range(len(batch)):
            request = batch[lane]
            for item in range(lengths[request]):
                placed[request, item, 0] = rates[item * _LANES + lane]
                for slot in range(1, lengths[request]):
                    placed[request, item, slot] = found[(item * slots + slot) * _LANES + lane]


@helper
def _load(
    weights: Floats,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    batch: Ints,
    rates: Floats,
    is_filled: Floats,
) -> tuple[int, int]:
    """Each request's shares of weight into its lane, the shown first. Returns the batch's sizes."""
    size, slots = 0, 0
    for request in batch:
        size = max(size, starts[request + 1] - starts[request])
        slots = max(slots, lengths[request])
    for cell in range(size * _LANES):
        rates[cell] = 0.0
    for cell in range(len(is_filled)):
        is_filled[cell] = 0.0
    for lane in range(len(batch)):
        request, total = batch[lane], 0.0
        start, stop, length = starts[request], starts[request + 1], lengths[request]
        for row in range(start, stop):
            total += weights[np.uint64(row)]
        scale, unshown = 1 / total if total else 0.0, length
        for slot in range(length):
            is_filled[slot * _LANES + lane] = 1.0
        for row in range(start, stop):
            place = unshown
            for slot in range(length):
                place = slot if shown[request, slot] == row else place
            unshown += place == unshown
            rates[np.uint64(place * _LANES + lane)] = weights[np.uint64(row)] * scale
    return size, slots


@helper
def _start_clocks(rates: Floats, time: float, size: int, silent: Floats, rung: Floats) -> None:
    for cell in range(size * _LANES):
        x, series = rates[cell] * time, 0.0
        for term in range(_EXP_TERMS):
            series = x * (1 / (_EXP_TERMS - term)) * (1 - series)
        rung[cell], silent[cell] = series, 1 - series


@helper
def _double_time(size: int, silent: Floats, rung: Floats) -> None:
    """Whichever chance is the smaller keeps its digits. Subnormal numbers would be slow."""
    for cell in range(size * _LANES):
        p, q = silent[cell], rung[cell]
        squared = p * p if p > 1e-30 else 0.0
        q *= 1 + p
        silent[cell] = 1 - q if q < 0.5 else squared
        rung[cell] = q if q < 0.5 else 1 - squared


@helper
def _count_unshown(silent: Floats, rung: Floats, size: int, slots: int, counts: Floats) -> None:
    """Row k of `counts` is the chance that k of their clocks have rung."""
    for cell in range(slots * _LANES):
        counts[cell] = cell < _LANES
    for each in range(slots, size):
        _add_clock(counts, slots, silent, rung, each)


@helper
def _add_node(
    rates: Floats,
    silent: Floats,
    rung: Floats,
    slots: int,
    own_only: bool,
    time: float,
    weights: Floats,
    counts: Floats,
    others: Floats,
    found: Floats,
) -> None:
    """`counts` takes in the shown items one by one. Those after each go into a copy, `others`."""
    for item in range(slots):
        first, stop = (max(item, 1), item + 1) if own_only else (1, slots)
        for cell in range(stop * _LANES):
            others[cell] = counts[cell]
        for each in range(item + 1, slots):
            _add_clock(others, stop, silent, rung, each)
        own_rate, own_silent = rates[item * _LANES :], silent[item * _LANES :]
        for k in range(first, stop):
            sums, of_others = found[(item * slots + k) * _LANES :], others[k * _LANES :]
            weight = weights[k] * time
            for lane in range(_LANES):
                sums[lane] += weight * own_rate[lane] * own_silent[lane] * of_others[lane]
        _add_clock(counts, slots, silent, rung, item)


@helper
def _add_clock(counts: Floats, slots: int, silent: Floats, rung: Floats, clock: int) -> None:
    """From the last row to the first, four at a time while that can be, which spares loads."""
    ps, qs, last = silent[clock * _LANES :], rung[clock * _LANES :], slots - 1
    while last >= 4:
        rows = counts[(last - 4) * _LANES :]
        for lane in range(_LANES):
            p, q = ps[lane], qs[lane]
            for k in range(4):
                cell = lane + (3 - k) * _LANES
                rows[cell + _LANES] = rows[cell + _LANES] * p + rows[cell] * q
        last -= 4
    for k in range(last, 0, -1):
        rows = counts[(k - 1) * _LANES :]
        for lane in range(_LANES):
            rows[lane + _LANES] = rows[lane + _LANES] * ps[lane] + rows[lane] * qs[lane]
    for lane in range(_LANES):
        counts[lane] *= ps[lane]


@helper
def _are_all_filled(counts: Floats, is_filled: Floats, slots: int) -> bool:
    still_open = 0
    for cell in range(slots * _LANES):
        still_open += counts[cell] * is_filled[cell] > _STILL_OPEN
    return still_open == 0
