"""Numbers and labels as people read them, alike in every kind of output."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from offpolicy.support.errors import counted, printable

_MOST_NAMES, _LONGEST_NAME = 5, 40


class Estimated(Protocol):
    @property
    def value(self) -> float | None: ...

    @property
    def interval(self) -> tuple[float, float]: ...


def number(value: float | None, interval: tuple[float, float] | None = None, sign: str = "") -> str:
    """With no more digits than the interval's width can bear."""
    if value is None:
        return "none"
    low, high = interval or (-math.inf, math.inf)
    width = high - low
    if not (1e-11 * abs(value) < width < math.inf and 1e-6 < max(abs(value), width) < 1e12):
        return f"{value:{sign}.4g}"
    # Two digits of the width; a third only where the ends would otherwise show fewer than three.
    decimals = max(_decimals(width, 2), min(_decimals(width, 3), _decimals(max(-low, high), 3)))
    if abs(value) > width * 1e-4:  # A small value in a wide interval keeps two digits of its own.
        decimals = max(decimals, _decimals(abs(value), 2))
    return f"{value:{sign},.{decimals}f}"


def _decimals(scale: float, digits: int) -> int:
    return min(max(digits - 1 - math.floor(math.log10(scale)), 0), 12)


def span(interval: tuple[float, float], sign: str = "") -> str:
    return " to ".join(number(end, interval, sign) for end in interval)


def shown(estimate: Estimated, sign: str = "") -> tuple[str, str]:
    """An estimate's value and interval."""
    return number(estimate.value, estimate.interval, sign), span(estimate.interval, sign)


def percent(share: float) -> str:
    """Never rounded to 0% or 100% unless it is that."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1 - 1e-9:
        return "over 99.9%"
    return f"{100 * share:.{2 if share < 0.99 else 3}g}%"


def size(effective: float) -> str:
    """An effective sample size."""
    return f"{effective:,.0f}" if effective >= 100 else f"{effective:.3g}"


def shortened(label: object, most: int) -> str:
    """On one line, and cut in the middle: paths and ids differ at either end."""
    text = " ".join(printable(label).split())
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[half + 1 - most :]}"


def unit(columns: Mapping[str, Sequence[str]]) -> str:
    """What a value is per, in a log whose columns play these roles."""
    return "request" if "request" in columns else "episode"


def log_size(columns: Mapping[str, Sequence[str]], episodes: int, steps: int) -> str:
    step = "slot" if "request" in columns else "step"
    return f"{counted(episodes, unit(columns))}, {counted(steps, step)}"


def columns_line(used: Mapping[str, Sequence[str]], unused: Sequence[str], caveat: str) -> str:
    """Which column played which role, as --column would say it, and how many played none."""
    roles = ", ".join(f"{role}={_names(names, '+')}" for role, names in used.items())
    rest = f"{len(unused):,} not used ({_names(unused, ', ')})" if unused else "0 not used"
    return f"Columns: {roles}; {rest}{caveat}."


def _names(names: Sequence[str], between: str) -> str:
    shown = [shortened(name, _LONGEST_NAME) or "(no name)" for name in names[:_MOST_NAMES]]
    return between.join([*shown, "…"] if len(names) > _MOST_NAMES else shown)
