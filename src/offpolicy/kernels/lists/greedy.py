"""The chance that an ε-greedy policy puts an item in a slot."""

import numpy as np

from offpolicy.kernels.compiled import helper, kernel
from offpolicy.support.arrays import Floats, Ints


@kernel
def greedy_places(
    scores: Floats,
    explore: float,
    starts: Ints,
    shown: Ints,
    lengths: Ints,
    requests: Ints,
    states: Floats,
    placed: Floats,
) -> None:
    """placed[request, l, k]: the chance that the item shown in slot l lands in slot k.

    `states` is scratch, [slot + 1, slot + 1].
    """
    for request in requests:
        slots = lengths[request]
        for item in range(slots):
            score = scores[shown[request, item]]
            better, alike, size = 0, 0, 0
            for row in range(np.uint64(starts[request]), np.uint64(starts[request + 1])):
                better += scores[row] > score
                alike += scores[row] == score
                size += scores[row] > -np.inf
            if score == -np.inf:
                continue
            if explore > 0:
                _follow(better, alike - 1, size, explore, states, placed[request, item, :slots])
                continue
            for slot in range(better, min(better + alike, slots)):
                placed[request, item, slot] = 1 / alike


@helper
def _follow(
    better: int, ties: int, size: int, explore: float, states: Floats, placed: Floats
) -> None:
    """states[b, t]: the chance that the item is left, after b better ones and t of its ties."""
    slots = min(len(placed), size)
    states[: slots + 1, : min(ties, slots) + 2] = 0.0
    states[0, 0] = 1.0
    for slot in range(slots):
        each = explore / (size - slot)
        # From the far corner, so that what a draw moves is not moved again.
        for b in range(min(better, slot), -1, -1):
            for t in range(min(ties, slot - b), -1, -1):
                mass, worse = states[b, t], size - slot - 1 - (better - b) - (ties - t)
                own = each + ((1 - explore) / (ties - t + 1) if b == better else 0.0)
                placed[slot] += mass * own
                states[b, t] = mass * each * worse
                states[b, t + 1] += mass * own * (ties - t)
                if b < better:
                    states[b + 1, t] += mass * (1 - explore + each * (better - b))
