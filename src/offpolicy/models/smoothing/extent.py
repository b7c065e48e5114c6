"""The range of a log's continuous actions."""

from dataclasses import dataclass

import numpy as np

from offpolicy.support.arrays import Floats

# The true edge lies beyond the last action, but under even logging only once in 2^this by more than
# this many actions lie inside it.
_ACTIONS_OF_LEEWAY = 12
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Extent:
    """Each field is [part]."""

    low: Floats
    high: Floats
    leeway: tuple[Floats, Floats]
    """How far below and above those an action may lie, and still be at the edge."""
    resolution: Floats
    """What the actions were rounded to, as prices are to cents; or 0."""

    @staticmethod
    def of(actions: Floats) -> "Extent":
        ordered = np.sort(actions, axis=0)
        low, high = ordered[0], ordered[-1]
        resolution = np.array([_resolution(part) for part in ordered.T])
        least = np.maximum(resolution / 2, _ROUNDING * np.maximum(-low, high))
        inner = min(_ACTIONS_OF_LEEWAY, len(ordered) // 4)
        below, above = ordered[inner] - low, high - ordered[-1 - inner]
        return Extent(low, high, (np.maximum(below, least), np.maximum(above, least)), resolution)

    def outside(self, draws: Floats) -> Floats:
        """[row]: the share of a target's draws [row, draw, part] that lie beyond it."""
        beyond = (draws < self.low - self.leeway[0]) | (draws > self.high + self.leeway[1])
        return np.asarray(beyond.any(axis=2).mean(axis=1))

    def __str__(self) -> str:
        spans = (f"{low:.4g} to {high:.4g}" for low, high in zip(self.low, self.high, strict=True))
        return " and ".join(spans)


def _resolution(ordered: Floats) -> float:
    steps = np.diff(ordered)
    distinct = steps[steps > 0]
    return float(np.median(distinct)) if 0 < 2 * len(distinct) < len(steps) else 0.0
