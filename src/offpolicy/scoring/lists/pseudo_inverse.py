"""The pseudo-inverse weight of lists that are drawn without replacement.

With s the indicator of a list's items in their slots, it is E_π[s]ᵀ E_b[s sᵀ]⁺ s.
"""

import numpy as np

from offpolicy.kernels.lists.pairs import count_sets, pair_chances, sets_of
from offpolicy.policies.lists.rankers import Ranker
from offpolicy.support.arrays import Floats, Ints, divide, frozen
from offpolicy.support.threads import BLOCK_ROWS, spans

# The work on a request grows with the sets that can precede a slot, and with the cube of its
# candidates times slots. At either limit it is about a millisecond.
MOST_SETS, MOST_CELLS = 10_000, 400
# The matrix is singular, since every slot holds one item. On its range this does no harm.
_RIDGE = 1e-11


def exact_weights(target: Ranker, behavior: Ranker) -> Floats | None:
    """[request, 1]. None if some request is past the limits."""
    requests = behavior.requests
    sizes = np.stack([requests.block.lengths, requests.lengths], axis=1)
    shapes, shape_of = np.unique(sizes, axis=0, return_inverse=True)
    if any(m * k > MOST_CELLS or count_sets(m, k) > MOST_SETS for m, k in shapes.tolist()):
        return None
    weights = np.ones((len(sizes), 1))
    for shape, (candidates, slots) in enumerate(shapes.tolist()):
        alike = np.flatnonzero((shape_of == shape) & (slots > 0))
        for piece in spans(len(alike), max(BLOCK_ROWS // max(candidates * slots, 1) ** 2, 1)):
            weights[alike[piece], 0] = _of_alike(target, behavior, alike[piece], candidates, slots)
    return weights


def _of_alike(
    target: Ranker, behavior: Ranker, chosen: Ints, candidates: int, slots: int
) -> Floats:
    firsts = behavior.requests.block.starts[chosen, None]
    rows = firsts + np.arange(candidates)
    wanted = np.einsum("rii->ri", _pairs(target, rows, slots))
    upper = _pairs(behavior, rows, slots)
    # As correlations, rare placements keep their digits. Those that never occur drop out.
    scale = divide(1.0, np.sqrt(np.einsum("rii->ri", upper)))
    upper *= scale[:, :, None]
    upper *= scale[:, None, :]
    matrix = upper + upper.swapaxes(1, 2)
    np.einsum("rii->ri", matrix)[:] = 1 + _RIDGE
    logged = np.zeros_like(scale)
    cells = behavior.requests.shown[chosen, :slots] - firsts + candidates * np.arange(slots)
    np.put_along_axis(logged, cells, 1.0, axis=1)
    solved = np.linalg.solve(matrix, (logged * scale)[:, :, None])[:, :, 0]
    return np.asarray((solved * wanted * scale).sum(axis=1))


def _pairs(ranker: Ranker, rows: Ints, slots: int) -> Floats:
    """[request, cell, cell]: the upper triangle of E[s sᵀ]."""
    count, candidates = rows.shape
    sets, pairs = sets_of(candidates, slots), np.zeros((count, *(slots, candidates) * 2))
    reach, held = np.empty(len(sets.sizes)), np.empty((len(sets.sizes), slots, slots))
    left = np.empty((2, candidates))
    pair_chances(frozen(ranker.values[rows]), ranker.explore, *sets, reach, held, left, pairs)
    return pairs.reshape(count, slots * candidates, -1)
