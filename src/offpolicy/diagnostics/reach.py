"""How much of a target's continuous actions the behavior reaches, where each row has its own range.

Over the rows whose action lies within a window beside the target's, Σ 1 / density is the window's
width times the rows whose range holds it. As the window narrows, that counts the supported rows.
"""

import numpy as np

from offpolicy.models.smoothing.gap_sums import EDGES, SIDE, GapSums
from offpolicy.support.arrays import Floats, divide, ramp

# The widest window, in standard deviations of the behavior: a tenth of an even range. Wider ones
# see smaller shortfalls, and more often reach past the range of a row that is supported.
_WIDEST = 0.35
# A window is too wide once a narrower one differs from it by this many standard errors.
_AT_ODDS = 2.5
# In standard errors: where a shortfall begins to count, and counts fully. Many windows are tried.
_CHANCE, _BEYOND_CHANCE = 2.5, 3.5
# Every third edge makes windows that grow by about half.
_STRIDE = 3


def unreached_share(sums: GapSums, exploration: float, *, clustered: bool) -> float:
    """Of the rows whose target lies within the range of the whole log."""
    counts = sums.inside[0]
    if not counts.any():
        return 0.0
    widest = max(int(np.searchsorted(EDGES, _WIDEST * exploration)) - 1, 1)
    ends = np.arange(widest, 0, -_STRIDE)[::-1]
    weight, squares = sums.inward
    # What a row near the target weighs: the noise of a window in which none happens to lie.
    near = slice(SIDE - widest, SIDE + widest)
    heavy = float(divide(squares[:, near].sum(), weight[:, near].sum()))
    if not heavy:
        filled = np.flatnonzero(weight.any(axis=0))
        if not len(filled):
            return 1.0
        nearest = filled[np.abs(filled - SIDE + 0.5).argmin()]
        heavy = squares[:, nearest].sum() / weight[:, nearest].sum()
    sides = weight[:, SIDE:], weight[:, SIDE - 1 :: -1]
    windows = (side.cumsum(axis=1)[:, ends - 1] / EDGES[ends] for side in sides)
    variances = heavy / EDGES[ends] / counts.sum()
    return min(_shortfall(each, counts, variances, clustered) for each in windows)


def _shortfall(windows: Floats, counts: Floats, variances: Floats, clustered: bool) -> float:
    """From sums [group, window], the narrowest first, and their means' variances if all is well."""
    reached = windows.sum(axis=0) / counts.sum()
    if clustered:
        between = np.square(windows - np.outer(counts, reached)).sum(axis=0) / counts.sum() ** 2
        variances = np.maximum(variances, between)
    last = 0
    for wider in range(1, len(reached)):
        noise = (variances[:wider] - variances[wider]).clip(0) * reached[wider]
        if (np.abs(reached[:wider] - reached[wider]) > _AT_ODDS * np.sqrt(noise)).any():
            break
        last = wider
    shortfall = max(1 - float(reached[last]), 0.0)
    return shortfall * ramp(shortfall / np.sqrt(variances[last]), _CHANCE, _BEYOND_CHANCE)
