"""Array types, and the one form in which kernels receive them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from offpolicy.support.threads import BLOCK_ROWS, in_threads, spans

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
# Some rows or episodes: a stretch of them, or any, by number.
Index = slice | Ints


def frozen(values: ArrayLike, dtype: DTypeLike = np.float64) -> Array:
    """A contiguous read-only view. Numba compiles anew for each other kind of array."""
    view = np.ascontiguousarray(values, dtype=dtype).view()
    view.setflags(write=False)
    return view


def divide(numerator: ArrayLike, denominator: ArrayLike, otherwise: float = 0.0) -> Floats:
    """The quotient, or `otherwise` where the denominator is 0."""
    if np.count_nonzero(denominator) == np.size(denominator):
        return np.asarray(np.divide(numerator, denominator, dtype=np.float64))
    result = np.full(np.broadcast(numerator, denominator).shape, otherwise, np.float64)
    np.divide(numerator, denominator, out=result, where=np.not_equal(denominator, 0))
    return result


def sum_by(codes: Array, values: Array | None, size: int = 0) -> Floats:
    """For each code from 0, and for at least `size` of them, the sum of its values or its count."""
    return np.asarray(np.bincount(codes, values, size), np.float64)


def extremes(values: Array) -> tuple[Any, Any]:
    """The least and greatest value, in one trip through memory. A NaN shows in both."""
    if len(values) <= BLOCK_ROWS:
        return values.min(), values.max()
    found = np.array(
        list(in_threads(lambda span: (values[span].min(), values[span].max()), spans(len(values))))
    )
    return found.min(), found.max()


def padded(values: Array, length: int, fill: float = 0) -> Array:
    """`values`, lengthened along its last axis."""
    if values.shape[-1] == length:
        return values
    result = np.full((*values.shape[:-1], length), fill, values.dtype)
    result[..., : values.shape[-1]] = values
    return result


class Lookup:
    """Finds distinct numbers from range(`size`): directly if that is small, else by search."""

    def __init__(self, keys: Ints, size: int) -> None:
        self._direct = size <= 4 * len(keys) + 4096
        if self._direct:
            self._place = np.full(size, -1)
            self._place[keys] = np.arange(len(keys))
        else:
            order = np.argsort(keys, kind="stable")
            self._sorted, self._place = np.append(keys[order], size), np.append(order, -1)

    def __call__(self, wanted: Ints) -> Ints:
        """Each wanted number's position among the keys, or -1."""
        if self._direct:
            return self._place[wanted]
        nearest = np.searchsorted(self._sorted, wanted)
        return np.where(self._sorted[nearest] == wanted, self._place[nearest], -1)


class PairLookup:
    """Finds a state and an action, as places among their labels, in a list of distinct pairs."""

    def __init__(self, state: Ints, action: Ints, shape: tuple[int, int]) -> None:
        self._width = shape[1]
        self._cells = Lookup(state * self._width + action, shape[0] * self._width)

    def __call__(self, state: Ints, action: Ints) -> Ints:
        """Each wanted pair's position, or -1. A state or action of -1 is in no pair."""
        known = (state >= 0) & (action >= 0)
        return np.where(known, self._cells((state * self._width + action) * known), -1)


def ramp(x: float, zero_at: float, one_at: float) -> float:
    """From 0 to 1 in a straight line between two points, and level beyond them."""
    return min(max((x - zero_at) / (one_at - zero_at), 0.0), 1.0)
