"""The chance of each two placements together, by a recursion over the sets that are drawn first."""

import math
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from offpolicy.kernels.compiled import helper, kernel
from offpolicy.kernels.lists.draws import chance, floor, pool_of
from offpolicy.support.arrays import Floats, Ints, frozen


class Sets(NamedTuple):
    """All sets of candidates that can come before a slot, the smaller first."""

    sizes: Ints
    members: Ints
    """[set, slot]: ascending."""
    grown: Ints
    """[set, candidate]: the set with that one added, or -1."""


def count_sets(candidates: int, slots: int) -> int:
    return sum(math.comb(candidates, size) for size in range(slots))


@lru_cache(maxsize=64)
def sets_of(candidates: int, slots: int) -> Sets:
    every = [each for size in range(slots) for each in combinations(range(candidates), size)]
    number = {each: place for place, each in enumerate(every)}
    members, grown = np.zeros((len(every), slots)), np.full((len(every), candidates), -1)
    for each, place in number.items():
        members[place, : len(each)] = each
        for spot, item in enumerate(each):
            grown[number[each[:spot] + each[spot + 1 :]], item] = place
    return Sets(*(frozen(each, np.int64) for each in ([*map(len, every)], members, grown)))


@kernel
def pair_chances(
    values: Floats,
    explore: float,
    sizes: Ints,
    members: Ints,
    grown: Ints,
    reach: Floats,
    held: Floats,
    left: Floats,
    pairs: Floats,
) -> None:
    """From values [request, candidate] to pairs[request, k, i, l, j], for k ≤ l: i in k, j in l.

    reach[set] is the chance that a set is drawn first, and held[set, n, k] that it is, with its nth
    member in slot k. `left` is scratch, [2, candidate].
    """
    count, remaining, draws = values.shape[1], left[0], left[1]
    for request in range(len(values)):
        reach[:] = 0.0
        reach[0] = 1.0
        for drawn in range(len(sizes)):
            slot = sizes[drawn]
            if reach[drawn] == 0:
                continue
            for item in range(count):
                remaining[item] = values[request, item]
            for n in range(slot):
                remaining[members[drawn, n]] = floor(explore)
            pool = pool_of(remaining, count, explore)
            for item in range(count):
                draws[item] = chance(remaining[item], pool, explore)
                pairs[request, slot, item, slot, item] += reach[drawn] * draws[item]
            for n in range(slot):
                for k in range(slot):
                    mass, row = held[drawn, n, k], pairs[request, k, members[drawn, n], slot]
                    for item in range(count):
                        row[item] += mass * draws[item]
            if slot + 1 < members.shape[1]:
                _grow(drawn, slot, members, grown, draws, reach, held)


@helper
def _grow(
    drawn: int, slot: int, members: Ints, grown: Ints, draws: Floats, reach: Floats, held: Floats
) -> None:
    """Pass a set's chances on to each set with one more."""
    for item in range(len(draws)):
        onward = reach[drawn] * draws[item]
        if onward == 0:
            continue
        child, spot = grown[drawn, item], 0
        if reach[child] == 0:
            held[child] = 0.0
        reach[child] += onward
        for n in range(slot):
            place = n if members[drawn, n] < item else n + 1
            spot += place == n
            for k in range(slot):
                held[child, place, k] += held[drawn, n, k] * draws[item]
        held[child, spot, slot] += onward
