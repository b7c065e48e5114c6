"""One draw among the candidates that are left, and what follows for a whole list.

With `explore` at PROPORTIONAL, the values are weights and a draw is in proportion to them. Else
they are scores: a draw is uniform with that chance, and otherwise one of the best. A candidate
that cannot be drawn has the value `floor(explore)`.
"""

import numpy as np

from offpolicy.kernels.compiled import helper, kernel
from offpolicy.support.arrays import Floats, Ints

PROPORTIONAL = -1.0

Pool = tuple[float, float, float]
"""Of some candidates: their total weight or best score, how many have that score, their number."""


@helper
def floor(explore: float) -> float:
    return 0.0 if explore == PROPORTIONAL else -np.inf


@helper
def with_one(pool: Pool, value: float, explore: float) -> Pool:
    level, ties, size = pool
    if explore == PROPORTIONAL:
        return level + value, ties, size
    if value == -np.inf:
        return pool
    return max(level, value), (ties if value <= level else 0.0) + (value >= level), size + 1


@helper
def pool_of(values: Floats, size: int, explore: float) -> Pool:
    """Of the first `size` values."""
    level, ties, count = floor(explore), 0.0, 0.0
    if explore == PROPORTIONAL:
        for each in range(size):
            level += values[each]
        return level, ties, count
    for each in range(size):
        level = max(level, values[each])
    for each in range(size):
        ties += values[each] == level
        count += values[each] > -np.inf
    return level, ties if count else 0.0, count


@helper
def chance(value: float, pool: Pool, explore: float) -> float:
    """That a candidate of this value is the one drawn from a pool that has it."""
    level, ties, size = pool
    if value == floor(explore):
        return 0.0
    if explore == PROPORTIONAL:
        return value / level
    return explore / size + ((1 - explore) / ties if value == level else 0.0)


@helper
def copy_unshown(
    values: Floats,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    request: int,
    gone: float,
    left: Floats,
) -> int:
    """A request's values into `left`, with `gone` for those that were shown. Returns how many."""
    start, size = starts[request], starts[request + 1] - starts[request]
    for each in range(size):
        left[each] = values[np.uint64(start + each)]
    for slot in range(lengths[request]):
        left[shown[request, slot] - start] = gone
    return int(size)


@kernel
def below_best(scores: Floats, starts: Ints, gaps: Floats, widest: Floats) -> None:
    """Each score less its request's best, and each request's largest finite such gap."""
    for request in range(len(widest)):
        best, worst = -np.inf, np.inf
        for row in range(np.uint64(starts[request]), np.uint64(starts[request + 1])):
            best = max(best, scores[row])
            worst = min(worst, scores[row] if scores[row] > -np.inf else np.inf)
        widest[request] = best - worst
        best = best if best > -np.inf else 0.0
        for row in range(np.uint64(starts[request]), np.uint64(starts[request + 1])):
            gaps[row] = scores[row] - best


@kernel
def logged_draws(
    values: Floats,
    explore: float,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    left: Floats,
    draws: Floats,
) -> None:
    """draws[request, slot]: the chance of the shown item, given those before it."""
    for request in range(len(lengths)):
        size = copy_unshown(values, starts, shown, lengths, request, floor(explore), left)
        pool = pool_of(left, size, explore)
        for slot in range(lengths[request] - 1, -1, -1):
            value = values[shown[request, slot]]
            pool = with_one(pool, value, explore)
            draws[request, slot] = chance(value, pool, explore)


@kernel
def logged_ranks(
    values: Floats,
    explore: float,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    left: Floats,
    ranks: Floats,
) -> None:
    """ranks[:, request, slot]: the chance of a better draw than the logged one, and of its like."""
    proportional = explore == PROPORTIONAL
    for request in range(len(lengths)):
        size = copy_unshown(values, starts, shown, lengths, request, floor(explore), left)
        pool = pool_of(left, size, explore)
        for slot in range(lengths[request] - 1, -1, -1):
            value = values[shown[request, slot]]
            left[shown[request, slot] - starts[request]] = value
            pool = with_one(pool, value, explore)
            better, alike = 0.0, 0
            for each in range(size):
                better += (left[each] > value) * (left[each] if proportional else 1.0)
                alike += left[each] == value
            if proportional:
                better /= pool[0]
            elif better:
                better = 1 - explore + explore * better / pool[2]
            ranks[0, request, slot] = better
            ranks[1, request, slot] = alike * chance(value, pool, explore)


@kernel
def draw_lists(
    values: Floats,
    explore: float,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    uniforms: Floats,
    offered: Floats,
    left: Floats,
    drawn: Ints,
    chances: Floats,
    outside: Floats,
) -> None:
    """Draw a list for each request, by its `uniforms`. A slot that nothing is left for stays -1.

    Given the draws before slot j, chances[request, j, l] is that of the item that was shown in slot
    l, and outside[request, j] that of all the candidates whose `offered` score is minus infinity.
    """
    for request in range(len(lengths)):
        start, size = starts[request], starts[request + 1] - starts[request]
        lacks_some = False
        for each in range(size):
            left[each] = values[np.uint64(start + each)]
            lacks_some |= offered[np.uint64(start + each)] == -np.inf
        for slot in range(lengths[request]):
            pool = pool_of(left, size, explore)
            if pool[0] == floor(explore):
                break
            for place in range(lengths[request]):
                value = left[shown[request, place] - start]
                chances[request, slot, place] = chance(value, pool, explore)
            for each in range(size if lacks_some else 0):
                if offered[start + each] == -np.inf:
                    outside[request, slot] += chance(left[each], pool, explore)
            pick = _pick(left, size, pool, explore, uniforms[request, slot])
            drawn[request, slot], left[pick] = start + pick, floor(explore)


@helper
def _pick(left: Floats, size: int, pool: Pool, explore: float, uniform: float) -> int:
    """The candidate at which the running total of chances passes `uniform`."""
    level, ties, count = pool
    pick, total = 0, 0.0
    if explore == PROPORTIONAL:
        for each in range(size):
            total += left[each]
            pick += total <= uniform * level
        return pick
    among_all = uniform < explore
    goal = uniform / explore * count if among_all else (uniform - explore) / (1 - explore) * ties
    for each in range(size):
        total += left[each] > -np.inf if among_all else left[each] == level
        pick += total <= goal
    return pick
