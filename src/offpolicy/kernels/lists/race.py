"""The chance that a softmax without replacement puts an item in a slot, with no permutations.

Give each candidate a clock that rings at an exponential time, with its weight as the rate. The
order of ringing is that of the draws, so

    P(i in slot k) = ∫ w_i t exp(−w_i t) P(exactly k others have rung by t) d log t.

The trapezoid rule in log t converges geometrically. Doubling t squares exp(−w t), so nodes an
octave apart need no exponential. Requests go side by side in lanes, over which the loops vectorize.
"""

import math

import numpy as np

from offpolicy.kernels.compiled import helper, kernel
from offpolicy.support.arrays import Floats, Ints

LANES = 64
# The first node is at W t = 2^−this, with W the total weight. Below it the integrand is a power of
# t, whose nodes are summed in closed form. The last is at W′ t = this plus two for each slot, with
# W′ the least weight that can be left for the last slot. Either leaves an error near 1e-10.
_OCTAVES_BELOW, _LAST_NODE = 11, 24.0


def nodes_per_octave(slots: int) -> int:
    """Later slots are filled at more sharply set times. This keeps the error under 1e-9."""
    return max(3, math.ceil(1.2 * math.sqrt(slots)))


@kernel
def race(
    weights: Floats,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    requests: Ints,
    per_octave: int,
    clocks: Floats,
    counts: Floats,
    found: Floats,
    placed: Floats,
) -> None:
    """placed[request, l, k]: the chance that the item shown in slot l lands in slot k.

    `requests` are those to work out, best in the order of their size. The scratch arrays are
    clocks [3, candidate, lane], counts [2, slot, lane] and found [slot, slot, lane].
    """
    rates, silent, rung = clocks[0], clocks[1], clocks[2]
    for first in range(0, len(requests), LANES):
        batch = requests[first : first + LANES]
        size, slots, octaves = _load(weights, starts, shown, lengths, batch, rates, counts[0, :, 0])
        found[:] = 0.0
        for offset in range(per_octave):
            time = 2.0 ** (offset / per_octave - _OCTAVES_BELOW)
            _start_clocks(rates, time, size, silent, rung)
            for octave in range(octaves):
                _add_node(rates, silent, rung, size, slots, time, octave == 0, counts, found)
                _double_time(size, silent, rung)
                time *= 2
        for lane, request in enumerate(batch):
            for item in range(lengths[request]):
                placed[request, item, 0] = rates[item, lane]
                for slot in range(1, lengths[request]):
                    placed[request, item, slot] = found[item, slot, lane] * math.log(2) / per_octave


@helper
def _load(
    weights: Floats,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    batch: Ints,
    rates: Floats,
    largest: Floats,
) -> tuple[int, int, int]:
    """Each request's shares of weight into its lane, the shown first. Returns the batch's sizes."""
    size, slots, least_left = 0, 0, 1.0
    for request in batch:
        size = max(size, starts[request + 1] - starts[request])
        slots = max(slots, lengths[request])
    rates[:size] = 0.0
    for lane, request in enumerate(batch):
        start, stop, length = starts[request], starts[request + 1], lengths[request]
        total = left = 0.0
        largest[:length] = 0.0
        for row in range(start, stop):
            weight = weights[row]
            total += weight
            for place in range(length - 1):
                largest[place], weight = max(largest[place], weight), min(largest[place], weight)
            left += weight
        if left > 0:
            least_left = min(least_left, left / total)
        scale, unshown = 1 / total if total else 0.0, length
        for row in range(start, stop):
            place = unshown
            for slot in range(length):
                place = slot if shown[request, slot] == row else place
            unshown += place == unshown
            rates[place, lane] = weights[row] * scale
    last = math.log2(_LAST_NODE + 2 * slots) - math.log2(least_left)
    return size, slots, _OCTAVES_BELOW + math.ceil(last)


@helper
def _start_clocks(rates: Floats, time: float, size: int, silent: Floats, rung: Floats) -> None:
    for each in range(size):
        for lane in range(LANES):
            x = rates[each, lane] * time
            rung[each, lane] = x * (1 - x / 2 * (1 - x / 3 * (1 - x / 4)))
            silent[each, lane] = 1 - rung[each, lane]


@helper
def _double_time(size: int, silent: Floats, rung: Floats) -> None:
    """Whichever chance is the smaller keeps its digits."""
    for each in range(size):
        for lane in range(LANES):
            p, q = silent[each, lane], rung[each, lane]
            rung[each, lane] = q * (1 + p)
            silent[each, lane] = 1 - q * (1 + p) if q < 0.5 else p * p * (p > 1e-100)


@helper
def _add_node(
    rates: Floats,
    silent: Floats,
    rung: Floats,
    size: int,
    slots: int,
    time: float,
    is_first: bool,
    counts: Floats,
    found: Floats,
) -> None:
    """counts[0 or 1, k] is the chance that k of the clocks so far have rung."""
    for k in range(slots):
        for lane in range(LANES):
            counts[0, k, lane] = 0.0 if k else 1.0
    for each in range(slots, size):
        _add_clock(counts, 0, slots, silent, rung, each)
    for item in range(slots):
        # counts[0] has the unshown and the items before this one. Those after it go into a copy.
        for k in range(slots):
            for lane in range(LANES):
                counts[1, k, lane] = counts[0, k, lane]
        for each in range(item + 1, slots):
            _add_clock(counts, 1, slots, silent, rung, each)
        for k in range(1, slots):
            scale = time / (1 - 0.5 ** (k + 1)) if is_first else time
            for lane in range(LANES):
                density = scale * rates[item, lane] * silent[item, lane]
                found[item, k, lane] += density * counts[1, k, lane]
        _add_clock(counts, 0, slots, silent, rung, item)


@helper
def _add_clock(counts: Floats, own: int, slots: int, silent: Floats, rung: Floats, of: int) -> None:
    p, q = silent[np.uint64(of)], rung[np.uint64(of)]
    for k in range(slots - 1, 0, -1):
        now, fewer = counts[own, k], counts[own, k - 1]
        for lane in range(LANES):
            now[lane] = now[lane] * p[lane] + fewer[lane] * q[lane]
    none = counts[own, 0]
    for lane in range(LANES):
        none[lane] *= p[lane]
