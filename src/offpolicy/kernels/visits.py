"""The pass behind V and Q tables: a weighted sample from every visit."""

import numpy as np

from offpolicy.kernels.compiled import helper, kernel
from offpolicy.kernels.scaled import shifted
from offpolicy.support.arrays import Flags, Floats, Ints

# A cell's estimate is (Σx + Σy · value of the last state) / Σz, where x is a weighted return, y the
# weighted discount on a missing tail, and z the weight (or for ordinary sampling the count).
# Products are of whole episodes' or clusters' x, y and z, since visits within one are dependent.
VISITS, COUNT, W, WW, PEAK, X, Y, XX, XY, XZ, YY, YZ, ZZ = range(13)
COLUMNS = 13
_LEVEL, _EPISODE, _UNIT = range(3)


def powers(weighted: bool) -> Ints:
    """The power of a cell's scale in each sum, and then in the three that are still open."""
    return np.array([0, 0, 1, 2, 1, *np.multiply([1, 1, 2, 2, 2, 2, 2, 2, 1, 1, 1], weighted)])


@helper
def _add(sums: Floats, cell: np.uint64, x: float, y: float, z: float) -> None:
    sums[cell, X] += x
    sums[cell, XX] += x * x
    sums[cell, XZ] += x * z
    sums[cell, ZZ] += z * z
    if y != 0:
        sums[cell, Y] += y
        sums[cell, XY] += x * y
        sums[cell, YY] += y * y
        sums[cell, YZ] += y * z


@kernel
def sum_visits(
    starts: Ints,
    mantissas: Floats,
    levels: Ints,
    returns: Floats,
    discounts: Floats,
    cells: Ints,
    sample_weight: Floats,
    cut: Flags,
    units: Ints,
    delay: int,
    first_only: bool,
    power: Ints,
    sums: Floats,
    marks: Ints,
) -> None:
    """Add each visit to its cell, with the weight from `delay` steps on: 0 for V, and 1 for Q.

    A cut episode's last row gives no sample. marks[cell] holds its level, last episode and unit.
    `units` is empty if each visits a cell at most once.
    """
    weighted = power[X] > 0
    for episode in range(len(starts) - 1):
        stop, count, is_cut = starts[episode + 1], sample_weight[episode], cut[episode]
        for row in range(starts[episode], stop):
            cell = np.uint64(cells[np.uint64(row)])
            if first_only and marks[cell, _EPISODE] == episode:
                continue
            marks[cell, _EPISODE] = episode
            if is_cut and row == stop - 1:
                continue
            mantissa, level = count, np.int64(0)
            if row + delay < stop:
                mantissa, level = (
                    count * mantissas[np.uint64(row + delay)],
                    levels[np.uint64(row + delay)],
                )
            weight, x = mantissa, mantissa * returns[np.uint64(row)]
            y = mantissa * discounts[np.uint64(row)] if is_cut else 0.0
            if level | marks[cell, _LEVEL]:  # Seldom: some weight is far from 1.
                if level > marks[cell, _LEVEL] and mantissa > 0:
                    for column in range(len(power)):
                        drop = power[column] * (marks[cell, _LEVEL] - level)
                        sums[cell, column] = shifted(sums[cell, column], drop)
                    marks[cell, _LEVEL] = level
                scale = level - marks[cell, _LEVEL] if weighted else level
                weight = shifted(weight, level - marks[cell, _LEVEL])
                x, y = shifted(x, scale), shifted(y, scale)
            sums[cell, VISITS] += 1
            sums[cell, COUNT] += count
            sums[cell, W] += weight
            sums[cell, WW] += weight * weight
            sums[cell, PEAK] = weight if weight > sums[cell, PEAK] else sums[cell, PEAK]
            z = weight if weighted else count
            if len(units):  # The unit may visit again, so its sums stay open; the last one's close.
                held = sums[cell, COLUMNS], sums[cell, COLUMNS + 1], sums[cell, COLUMNS + 2]
                if marks[cell, _UNIT] == units[episode]:
                    x, y, z, held = x + held[0], y + held[1], z + held[2], (0.0, 0.0, 0.0)
                sums[cell, COLUMNS], sums[cell, COLUMNS + 1], sums[cell, COLUMNS + 2] = x, y, z
                marks[cell, _UNIT], (x, y, z) = units[episode], held
            _add(sums, cell, x, y, z)
    for index in range(len(sums)):
        x, y, z = sums[index, COLUMNS], sums[index, COLUMNS + 1], sums[index, COLUMNS + 2]
        _add(sums, np.uint64(index), x, y, z)
