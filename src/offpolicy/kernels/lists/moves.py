"""Weights of mean 0, which show what the other slots do to a slot's reward.

They compare the logged list with those that differ from it by one move: an item that was not shown
replaces that of a slot, or two slots trade theirs. Only moves that spare slot k count for slot k.
So its weight has mean 0 whatever item it holds, and is unrelated to any reward that depends on that
item alone. Those for the slots below k also spare all above it.

- *Toward the target.* With c the target's item for slot j, and W the behavior's chance of the lists
  that one move turns into this one, over this one's: 1(c is in j) W − 1(that move can be made).
- *By appeal,* a number for each candidate: that of a slot's item, less its mean over the moves.
  These vary far less, so they make the sharper test, but they do not measure the target's bias.
- *Near the target:* the same by a candidate's standing with the target alone, and weighted toward
  lists whose other items stand high too. Some effects show only once several such items meet.
- *By order:* whether two slots are in the target's order, less the mean of that over their trade.

The behavior must be able to draw any of its candidates in any slot.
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

KINDS = REPLACING, TRADING, BY_APPEAL, NEAR_TARGET, BY_ORDER = range(5)
# NEAR_TARGET weights a move by exp(this × the other slots' mean standing). More looks nearer to the
# target, through fewer lists.
_TILT = 2.0
# A higher standing counts as this, so that no list decides that test.
_HIGHEST = 1.5
# A slot's tally: of the moves whose first slot it is, and of what else must not count for it.
_BEGIN, _SPOIL = range(2)


@kernel
def move_weights(
    values: Floats,
    explore: float,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    chances: Floats,
    outside: Floats,
    appeal: Floats,
    standing: Floats,
    left: Floats,
    order: Floats,
    tally: Floats,
    moves: Floats,
    open_moves: Floats,
) -> None:
    """moves[kind, 0 or 1, request, k]: by all the moves that spare k, and by those below it.

    `chances` and `outside` are the target's, by `draw_lists`. open_moves[kind, request] counts the
    target's items that replacing, and trading, could bring. The scratch arrays are left
    [2, candidate], order [slot] and tally [kind, 2, slot].
    """
    unshown_values, odds = left[0], left[1]
    for request in range(len(lengths)):
        slots, start = lengths[request], starts[request]
        size = copy_unshown(values, starts, shown, lengths, request, floor(explore), unshown_values)
        unshown, of_list = pool_of(unshown_values, size, explore), 0.0
        for slot in range(slots):
            order[slot] = values[shown[request, slot]]
            of_list += standing[shown[request, slot]]
        tally[:] = 0.0
        for j in range(slots):
            _replacing_odds(order, slots, j, unshown_values, size, unshown, explore, odds)
            own_appeal, own_standing = appeal[shown[request, j]], standing[shown[request, j]]
            total = gain = rise = 0.0
            for each in range(size):
                total += odds[each]
                gain += odds[each] * (own_appeal - appeal[np.uint64(start + each)])
                rise += odds[each] * (own_standing - standing[np.uint64(start + each)])
            absent = 1 - outside[request, j]
            for slot in range(slots):
                absent -= chances[request, j, slot]
            open_moves[REPLACING, request] += absent
            tally[REPLACING, _BEGIN, j] = chances[request, j, j] * total - absent
            tally[BY_APPEAL, _BEGIN, j] = gain / (1 + total)
            tilt = np.exp(_TILT * min((of_list - own_standing) / max(slots - 1, 1), _HIGHEST))
            tally[NEAR_TARGET, _BEGIN, j] = tilt * rise / (1 + total)

            for i in range(j):
                traded = _trading_odds(order, slots, i, j, unshown, explore)
                away = chances[request, i, j] + chances[request, j, i]
                open_moves[TRADING, request] += away
                weight = (chances[request, i, i] + chances[request, j, j]) * traded - away
                tally[TRADING, _BEGIN, i] += weight
                tally[TRADING, _SPOIL, j] += weight
                lead = standing[shown[request, i]] - own_standing
                in_order = np.sign(lead) * traded / (1 + traded)
                tally[BY_ORDER, _BEGIN, i] += in_order
                tally[BY_ORDER, _SPOIL, j] += in_order
                # A trade changes what is above the slots between the two.
                gain = (appeal[shown[request, i]] - own_appeal) * traded / ((1 + traded) * slots)
                for k in range(i + 1, j):
                    tally[BY_APPEAL, _SPOIL, k] -= gain

        for kind in range(len(moves)):
            total = below = 0.0
            for k in range(slots):
                total += tally[kind, _BEGIN, k]
            for k in range(slots - 1, -1, -1):
                moves[kind, 0, request, k] = total - tally[kind, _BEGIN, k] - tally[kind, _SPOIL, k]
                moves[kind, 1, request, k] = below
                below += tally[kind, _BEGIN, k]


@helper
def _list_chance(order: Floats, slots: int, first: int, unshown: Pool, explore: float) -> float:
    """Of the draws from slot `first` on."""
    pool, product = unshown, 1.0
    for slot in range(slots - 1, first - 1, -1):
        pool = with_one(pool, order[np.uint64(slot)], explore)
        product *= chance(order[np.uint64(slot)], pool, explore)
    return product


@helper
def _trading_odds(
    order: Floats, slots: int, i: int, j: int, unshown: Pool, explore: float
) -> float:
    """The chance of the list with the slots i < j traded, over that of this one."""
    if explore == PROPORTIONAL:  # The draws between them are from a total with the other's weight.
        later, odds = unshown[0], 1.0
        for slot in range(slots - 1, i, -1):
            later += order[np.uint64(slot)] if slot != j else 0.0
            odds *= (later + order[j]) / (later + order[i]) if slot <= j else 1.0
        return odds
    logged = _list_chance(order, slots, i, unshown, explore)
    order[i], order[j] = order[j], order[i]
    traded = _list_chance(order, slots, i, unshown, explore)
    order[i], order[j] = order[j], order[i]
    return traded / logged if logged else 0.0


@helper
def _replacing_odds(
    order: Floats,
    slots: int,
    j: int,
    left: Floats,
    size: int,
    unshown: Pool,
    explore: float,
    odds: Floats,
) -> None:
    """For each unshown item, the chance of the list with it in slot j, over that of this one."""
    own, (level, ties, count) = order[j], unshown
    if explore == PROPORTIONAL:  # Each later draw is from a total that differs by the two weights.
        later, inverse = 0.0, 1 / own
        for each in range(size):
            odds[each] = left[each] * inverse
        for slot in range(slots - 1, j, -1):
            later += order[np.uint64(slot)]
            for each in range(size):
                odds[each] *= (level + later) / ((level - left[each]) + (later + own))
        return
    logged, of_any_other = _list_chance(order, slots, j, unshown, explore), -1.0
    for each in range(size):
        value = order[j] = left[each]
        if value == -np.inf or not logged:
            odds[each] = 0.0
        elif value == level:
            left[each] = -np.inf
            rest = with_one(pool_of(left, size, explore), own, explore)
            left[each], odds[each] = value, _list_chance(order, slots, j, rest, explore) / logged
        else:  # All that are not the best of the unshown are alike.
            if of_any_other < 0:
                rest = with_one((level, ties, count - 1), own, explore)
                of_any_other = _list_chance(order, slots, j, rest, explore) / logged
            odds[each] = of_any_other
    order[j] = own


@kernel
def add_standardized(scores: Floats, starts: Ints, appeal: Floats) -> None:
    """Add each score's distance from its request's mean, in standard deviations. None adds 0."""
    for request in range(len(starts) - 1):
        start, stop = np.uint64(starts[request]), np.uint64(starts[request + 1])
        count = total = squares = 0.0
        for row in range(start, stop):
            score = scores[row] if scores[row] > -np.inf else 0.0
            count += scores[row] > -np.inf
            total += score
            squares += score * score
        mean = total / max(count, 1.0)
        variance = squares / max(count, 1.0) - mean * mean
        scale = 1 / np.sqrt(variance) if variance > 1e-12 * mean * mean else 0.0
        for row in range(start, stop):
            appeal[row] += (scores[row] - mean) * scale if scores[row] > -np.inf else 0.0
