"""Numbers and labels as people read them, alike in every kind of output."""

import math

from offpolicy.evaluation.results import Estimate


def number(value: float | None, interval: tuple[float, float] | None = None, sign: str = "") -> str:
    """With no more digits than the interval's width can bear."""
    if value is None:
        return "none"
    width = math.inf if interval is None else interval[1] - interval[0]
    if not (0 < width < math.inf and 1e-6 < max(abs(value), width) < 1e12):
        return f"{value:{sign}.4g}"
    scale = min(width, 10 * abs(value) or width) if abs(value) > width * 1e-4 else width
    return f"{value:{sign},.{min(max(2 - math.floor(math.log10(scale)), 0), 12)}f}"


def span(interval: tuple[float, float], sign: str = "") -> str:
    return " to ".join(number(end, interval, sign) for end in interval)


def shown(estimate: Estimate, sign: str = "") -> tuple[str, str]:
    """An estimate's value and interval."""
    return number(estimate.value, estimate.interval, sign), span(estimate.interval, sign)
