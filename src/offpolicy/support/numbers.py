"""Checks of the numbers that users pass as options."""

import math
from numbers import Real
from typing import cast

from offpolicy.support.errors import InputError


def whole_number(name: str, value: object, low: float, high: float = math.inf) -> int:
    """Floats such as 1e6 will do."""
    if not number_within(name, value, low, high).is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(cast(float, value))


def number_within(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high:
        return float(value)
    allowed = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
    raise InputError(f"{name} must be a number {allowed}, not {value!r}.")
