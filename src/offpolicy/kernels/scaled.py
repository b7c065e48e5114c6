"""Weights as mantissa × 2^(256 × level): the range of logarithms at the price of a product."""

import math

import numpy as np
from numpy.typing import ArrayLike

from offpolicy.kernels.compiled import helper
from offpolicy.support.arrays import Floats, Ints

Level = int | np.int64

LEVEL_BITS = 256
LOG_LEVEL = LEVEL_BITS * math.log(2)
ZERO_LEVEL = -(1 << 60)  # The level of a weight of 0: below every other.

# A mantissa stays between these, so that sums of its square are safe too.
_SMALL, _LARGE = 2.0**-128, 2.0**128
_REACH = 7
_HALF_STEPS = _LARGE ** np.arange(-_REACH, _REACH + 1)


@helper
def multiply(mantissa: float, level: Level, ratio: float) -> tuple[float, Level]:
    """A scaled weight times a ratio, which may be any finite float."""
    product = mantissa * ratio
    if _SMALL <= product <= _LARGE:
        return product, level
    if mantissa == 0.0 or ratio == 0.0:
        return 0.0, ZERO_LEVEL
    while abs(mantissa * ratio) > _LARGE:
        ratio *= _SMALL * _SMALL
        level += 1
    while abs(mantissa * ratio) < _SMALL:
        ratio *= _LARGE * _LARGE
        level -= 1
    return mantissa * ratio, level


@helper
def shifted(value: float, levels: Level) -> float:
    """value × 2^(256 × levels), in two halves so that 0 stays 0 where the factor overflows."""
    if levels == 0:
        return value
    half = _HALF_STEPS[min(max(levels, -_REACH), _REACH) + _REACH]
    return float(value * half * half)


def unscaled(values: ArrayLike, levels: ArrayLike) -> Floats:
    """`shifted` for whole arrays. What lies past the range of a float is 0 or inf."""
    if not np.count_nonzero(levels):
        return np.asarray(values, np.float64)
    bits = LEVEL_BITS * np.minimum(np.maximum(levels, -2 * _REACH), 2 * _REACH)
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(values, bits))


def logarithms(values: Floats, levels: Ints) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(values) + LOG_LEVEL * levels)


def from_logs(log_values: Floats) -> tuple[Floats, Ints]:
    """Mantissas and levels of exp(log_values). The levels are empty where all would be 0."""
    ordinary = np.where(np.isneginf(log_values), 0.0, log_values)
    if np.abs(ordinary).max() < LOG_LEVEL:
        return np.exp(log_values), np.empty(0, np.int64)
    # Past 1e11 a logarithm has too few digits left to tell weights apart, and levels could wrap.
    bounded = np.clip(ordinary, -1e11, 1e11)
    levels = np.rint(bounded / LOG_LEVEL)
    mantissas = np.exp(bounded - levels * LOG_LEVEL) * (ordinary == log_values)
    return mantissas, levels.astype(np.int64)
