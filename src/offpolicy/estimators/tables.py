"""V and Q with their intervals, from sums over visits."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import stdtrit

from offpolicy.estimators.resampling import PHANTOM, missing_share
from offpolicy.estimators.series import OPEN, Unsettled, sum_series
from offpolicy.estimators.visits import Visits, added, in_common_units
from offpolicy.kernels import visits as at
from offpolicy.kernels.codes import dense_codes
from offpolicy.kernels.scaled import unscaled
from offpolicy.log.labels import positions
from offpolicy.support.arrays import Flags, Floats, Ints, divide, sum_by
from offpolicy.support.errors import InputError

_NO_SOLUTION = (
    "The tails of cut-off episodes cannot be completed: too few episodes reach a true ending to "
    'settle the values. For values up to the cut, pass --truncation end (truncation="end"); '
    "or discount, with gamma below 1."
)


@dataclass(frozen=True)
class Table:
    """Each row's labels, as places among the keys, and its numbers. No estimate is NaN."""

    states: pl.Series
    actions: pl.Series
    state: Ints
    action: Ints
    value: Floats
    margins: Floats
    """[2, row]: how far the interval reaches down and up."""
    visits: Floats
    ess: Floats
    completed: Floats
    """How many of the visits needed a stand-in for their episode's tail."""


def tabulate_values(
    visits: Visits, level: float, ending_odds: float, stand_ins: Table | None
) -> Table:
    """A Q table completes tails from `stand_ins`, a V table; a V table from itself.

    A stand-in includes the chance of ending on a row that is known to have gone on. Intervals
    allow for a share `ending_odds` of its value on that account.
    """
    width = len(visits.actions)
    row, keys = dense_codes(visits.cells[0] * width + visits.cells[1], len(visits.states) * width)
    state, action = np.divmod(keys, width)
    # Each cell's row among the stand-ins, where -1 leads to a value of 0 that is always known.
    source = np.full(len(visits.states) + 1, -1)
    if stand_ins is None:
        source[state] = np.arange(len(state))
    else:
        source[:-1] = positions(visits.states, stand_ins.states.gather(stand_ins.state))
    last = np.where(visits.sums[:, at.Y] != 0, source[visits.cells[2]], -1)

    usable = _usable(visits.sums[:, at.W] > 0, row, last, stand_ins)
    levels = np.where(usable, visits.levels, visits.levels.min())
    top, cells = in_common_units(row, levels, visits.sums * usable[:, None], visits.sampling)
    sums = added(row, cells) if len(keys) < len(row) else cells[np.argsort(row)]
    weighted, known = visits.sampling.weighted, sums[:, at.W] > 0
    total = sums[:, at.W if weighted else at.COUNT]
    leaning = np.flatnonzero(usable & (last >= 0))
    lean = divide(cells[leaning, at.Y], total[row[leaning]])
    if not known.any() and (visits.cells[2] >= 0).any() and visits.sums[:, at.W].any():
        raise InputError(_NO_SOLUTION)

    def completed(own: Floats, theirs: Floats | None) -> Floats:
        if theirs is not None:
            return own + sum_by(row[leaning], lean * theirs[last[leaning]], len(own))
        return _solve(own, row[leaning], last[leaning], lean)

    completed(np.ones(len(keys)), None if stand_ins is None else stand_ins.value)
    value = completed(divide(sums[:, at.X], total), None if stand_ins is None else stand_ins.value)
    tail = np.append(np.nan_to_num(value if stand_ins is None else stand_ins.value), 0.0)[last]
    squares = sum_by(row, _squared_errors(cells, value[row], tail))
    reach = np.append(tail[leaning], 0.0)
    returns = visits.returns[0] + reach.min(), visits.returns[1] + reach.max()
    own = _margins(sums, top, total, squares, value if weighted else 0 * value, returns, level)
    own += ending_odds * sum_by(row[leaning], lean * np.abs(tail[leaning]), len(keys))
    # A stand-in's error is passed on in full, as if all stand-ins erred the same way.
    margins = np.array(
        [
            completed(own[end], None if stand_ins is None else stand_ins.margins[end])
            for end in (0, 1)
        ]
    )
    if weighted:
        room = np.abs(np.subtract.outer(returns, value)) + (margins - own)
        margins = np.minimum(margins, room)
    return Table(
        visits.states,
        visits.actions,
        state,
        action,
        np.where(known, value, np.nan),
        margins,
        sum_by(row, visits.sums[:, at.VISITS]),
        divide(np.square(sums[:, at.W]), sums[:, at.WW]),
        sum_by(row, visits.sums[:, at.VISITS] * (visits.cells[2] >= 0)),
    )


def _usable(has_weight: Flags, row: Ints, last: Ints, stand_ins: Table | None) -> Flags:
    """Cells whose stand-in has an estimate. The visits of the others cannot be completed."""
    if stand_ins is not None:
        return np.append(~np.isnan(stand_ins.value), True)[last]
    usable = np.ones(len(row), np.bool_)
    while True:
        known = sum_by(row, usable & has_weight) > 0
        if np.array_equal(still := np.append(known, True)[last], usable):
            return usable
        usable = still


def _solve(own: Floats, row: Ints, last: Ints, lean: Floats) -> Floats:
    """x = own + Σ lean · x[last]."""
    if not len(lean):
        return own
    sweeps = int(min(5e9 / (len(lean) + 4 * len(own)), 200_000))
    step = sparse.csr_array((lean, (row, last)), shape=(len(own), len(own)))
    try:
        return sum_series(lambda x: np.asarray(step @ x), own, [OPEN], 1e-13, sweeps)[0, :]
    except Unsettled:
        raise InputError(_NO_SOLUTION) from None


def _squared_errors(cells: Floats, value: Floats, tail: Floats) -> Floats:
    """Σ (x + tail · y − value · z)², over a cell's episodes or clusters."""
    xx, xy, xz, yy, yz, zz = cells[:, at.XX : at.ZZ + 1].T
    with np.errstate(invalid="ignore", over="ignore"):
        completed = xx + tail * (2 * xy + tail * yy)
        return np.asarray(completed - value * (2 * (xz + tail * yz) - value * zz))


def _margins(
    sums: Floats,
    levels: Ints,
    total: Floats,
    squares: Floats,
    credited: Floats,
    returns: tuple[float, float],
    level: float,
) -> Floats:
    """The interval of a policy's value in closed form: a t interval, a phantom, a missing share."""
    weight, count = sums[:, at.W], sums[:, at.COUNT]
    units = np.maximum(divide(total * total, sums[:, at.ZZ]), 2.0)
    mean = np.minimum(unscaled(divide(weight, count), levels), 1e100)
    scatter = np.sqrt(
        np.maximum(divide(sums[:, at.WW], weight**2) - divide(1, sums[:, at.VISITS]), 0)
    )
    missing = missing_share(mean, mean * scatter)
    phantom = np.maximum(divide(sums[:, at.PEAK], weight), divide(sums[:, at.ZZ], total * total))
    phantom = PHANTOM * phantom / (1 + PHANTOM * phantom)
    # Quantiles of t are slow, and whole degrees of freedom are near enough.
    quantile = stdtrit(np.arange(1, 201), (1 + level) / 2)[
        np.minimum(units - 1, 200).astype(int) - 1
    ]
    error = quantile * divide(np.sqrt(np.maximum(squares, 0)), total)
    room = np.maximum(np.subtract.outer(returns, credited) * [[-1], [1]], 0)
    # The phantom's share is exponential: its mean shifts the end, and its spread widens it.
    spread = (-np.log((1 - level) / 2) - 1) * phantom * room
    margins = missing * room + (1 - missing) * (phantom * room + np.hypot(error, spread))
    return np.asarray(np.nan_to_num(margins, nan=1e300, posinf=1e300))
