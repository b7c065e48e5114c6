"""Weights that show what the other slots do to a slot's reward, one slot at a time.

Moving an item c to slot j replaces the item there, or trades places with it if c is shown. For a
list L with c in slot j, let W be the behavior's chance of all the lists that this move turns into
L, over that of L. Then 1(c is in slot j) W − 1 has mean 0, and weights a reward by what the move
does to it. Left to the moves that spare slot k, its mean is 0 whatever item slot k has.
"""

import numpy as np

from offpolicy.kernels.compiled import helper, kernel
from offpolicy.kernels.lists.draws import (
    PROPORTIONAL,
    Pool,
    chance,
    copy_unshown,
    floor,
    pool_of,
    with_one,
)
from offpolicy.support.arrays import Floats, Ints


@kernel
def move_weights(
    values: Floats,
    explore: float,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    chances: Floats,
    outside: Floats,
    left: Floats,
    scratch: Floats,
    moves: Floats,
) -> None:
    """moves[:, request, k]: summed over all other slots j, and over the moves that stay below k.

    c is the target's item, by the `chances` and `outside` of `draw_lists`. The behavior must be
    able to draw any of its candidates in any slot. `scratch` is [2, slot].
    """
    order, trades = scratch[0], scratch[1]
    for request in range(len(lengths)):
        slots = lengths[request]
        size = copy_unshown(values, starts, shown, lengths, request, floor(explore), left)
        unshown = pool_of(left, size, explore)
        for slot in range(slots):
            order[slot] = values[shown[request, slot]]
        logged = _list_chance(order, slots, 0, unshown, explore)
        for j in range(slots):
            own, replaced, traded = chances[request, j, j], 0.0, 0.0
            for other in range(slots):
                trades[other] = 0.0
                if own and other != j:
                    order[j], order[other] = order[other], order[j]
                    trades[other] = own * _list_chance(order, slots, 0, unshown, explore) / logged
                    order[j], order[other] = order[other], order[j]
                traded += trades[other]
            if own:
                replaced = own * _replacements(order, slots, j, left, size, unshown, explore)
            of_all = of_below = replaced + traded - 1 + outside[request, j]
            for k in range(slots):
                spared = chances[request, j, k] - trades[k]
                of_below += spared
                if k != j:
                    moves[0, request, k] += of_all + spared
                if k < j:
                    moves[1, request, k] += of_below


@helper
def _list_chance(order: Floats, slots: int, first: int, unshown: Pool, explore: float) -> float:
    """Of the draws from slot `first` on."""
    pool, product = unshown, 1.0
    for slot in range(slots - 1, first - 1, -1):
        pool = with_one(pool, order[np.uint64(slot)], explore)
        product *= chance(order[np.uint64(slot)], pool, explore)
    return product


@helper
def _replacements(
    order: Floats, slots: int, j: int, left: Floats, size: int, unshown: Pool, explore: float
) -> float:
    """The chance of this list or any with an unshown item in slot j, over that of this one."""
    own = order[j]
    total = logged = _list_chance(order, slots, j, unshown, explore)
    for each in range(size):
        value = left[each]
        if value == floor(explore):
            continue
        level, ties, count = unshown
        if explore == PROPORTIONAL:
            rest = max(level - value, 0.0), ties, count
        elif value < level or ties > 1:
            rest = level, ties - (value == level), count - 1
        else:
            left[each] = -np.inf
            rest = pool_of(left, size, explore)
            left[each] = value
        order[j] = value
        total += _list_chance(order, slots, j, with_one(rest, own, explore), explore)
    order[j] = own
    return total / logged
