"""How much of a target's continuous actions the behavior reaches, where each row has its own range.

Over the rows whose action lies within a window beside the target's, Σ 1 / density is the window's
width times the rows whose range holds it. As the window narrows, that counts the supported rows.
"""

from collections.abc import Iterator

import numpy as np

from offpolicy.diagnostics.standard_errors import error_of_sum
from offpolicy.models.smoothing.gap_sums import EDGES, SIDE, GapSums
from offpolicy.support.arrays import Floats, Ints, divide, ramp

# The widest window, in standard deviations of the behavior: a tenth of an even range. Wider ones
# see smaller shortfalls, and more often reach past the range of a row that is supported.
_WIDEST = 0.35
# A window is too wide once a narrower one differs from it by this many standard errors.
_AT_ODDS = 2.5
# In standard errors: where a shortfall begins to count, and counts fully. Many windows are tried.
_CHANCE, _BEYOND_CHANCE = 2.75, 3.5
# Every third edge makes windows that grow by about half.
_STRIDE = 3
# In standard errors: a window is taken to lie in every row's range up to the first shortfall of
# weight, and a leak is shown from the second excess. It takes so many effective rows and groups.
_HELD, _LEAKED = 1.0, 4.5
_LEAST_ROWS, _LEAST_GROUPS = 100, 30
_ROUNDING = 1e-9


def unreached_share(sums: GapSums, exploration: float, *, clustered: bool) -> float:
    """Of the rows whose target lies within the range of the whole log."""
    widest = max(int(np.searchsorted(EDGES, _WIDEST * exploration)) - 1, 1)
    ends = np.arange(widest, 0, -_STRIDE)[::-1]
    of_all = sums.inward[0].sum(axis=1)
    if not (heavy := _typical_weight(of_all[0], of_all[1], widest)):
        return 1.0
    shares = [_too_far(sums, widest, heavy)]
    for counts, (weight, squares, _) in zip(sums.fringe_counts, sums.inward, strict=True):
        if counts.any():
            own = _typical_weight(weight.sum(axis=0), squares.sum(axis=0), widest)
            variances = max(own, heavy) / EDGES[ends] / counts.sum()
            windows = (each / EDGES[ends] for each in _windows(weight, ends))
            shortfall = min(_shortfall(each, counts, variances, clustered) for each in windows)
            shares.append(shortfall * float(counts.sum() / sums.fringe_counts[0].sum()))
    return max(shares)


def _too_far(sums: GapSums, widest: int, heavy: float) -> float:
    """A small share that no window could show. A density with a peak puts supported rows too far
    as well, but then many, so that the weights beside the target rule the share out."""
    count = sums.inside[0].sum()
    windows = _windows(sums.inward[0, 0].sum(axis=0), np.array([widest]))
    shortfall = 1 - max(each[0] for each in windows) / EDGES[widest] / count
    share, error = sums.too_far / count, np.sqrt(heavy / EDGES[widest] / count)
    return 0.0 if share - shortfall > _CHANCE * error else float(share)


def _typical_weight(weight: Floats, squares: Floats, widest: int) -> float:
    """Of a row near the target, or the nearest: it gives the noise of a window that has none."""
    if not len(filled := np.flatnonzero(weight)):
        return 0.0
    distances = np.abs(filled - SIDE + 0.5)
    near = filled[distances <= max(widest, distances.min())]
    return float(squares[near].sum() / weight[near].sum())


def context_has_leaked(sums: GapSums) -> bool:
    """Whether g0 has seen the action or its outcome, as through a feature that was recorded later.

    If it has not, its weighted mean is its plain mean in any window that every row's range holds.
    """
    counts, levels = sums.inside
    if np.count_nonzero(counts) < _LEAST_GROUPS:
        return False
    ends, level = np.arange(SIDE, 0, -_STRIDE), levels.sum() / counts.sum()
    # A gap that is smaller than the mean's own error does no harm, however sure it is.
    least_error = np.hypot.reduce(levels - level * counts) / counts.sum()
    for weight, squares, weighted in _windows(sums.inward[0], ends):
        total = weight.sum(axis=0)
        rows = divide(total**2, squares.sum(axis=0))
        is_held = (total / EDGES[ends] / counts.sum() - 1) * np.sqrt(rows) > -_HELD
        excess = weighted - level * weight - np.outer(levels - level * counts, total / counts.sum())
        errors = np.maximum(error_of_sum(excess, counts / counts.sum()), least_error * total)
        is_off = np.abs(excess.sum(axis=0)) > _LEAKED * errors + _ROUNDING * total
        if (is_off & is_held & (rows > _LEAST_ROWS)).any():
            return True
    return False


def _windows(by_bin: Floats, ends: Ints) -> Iterator[Floats]:
    """[..., window]: sums over so many bins from the target, above it and then below."""
    for side in (by_bin[..., SIDE:], by_bin[..., SIDE - 1 :: -1]):
        yield side.cumsum(axis=-1)[..., ends - 1]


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
