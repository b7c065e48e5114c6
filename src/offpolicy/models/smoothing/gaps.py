"""A row's gap: how far its logged action lies above the target's, in units that suit the log."""

import math
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.scoring.kernel import draws_of
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.support.arrays import Floats

# The share of values in each tail that has no say in a scale.
_TAIL = 0.01
# Actions are close within this share of the logged range. More waves and rows measure that better.
_CLOSE, _WAVES, _SKETCHED_ROWS = 0.01, 24, 2000
# A normal density's entropy, less the logarithm of its standard deviation.
_NORMAL_ENTROPY = math.log(2 * math.pi * math.e) / 2


@dataclass(frozen=True)
class GapScale:
    """Where prices are varied by a percentage, the unit grows with the target's price."""

    unit: float
    """The root mean square gap at a typical target, in the action's own units."""
    typical: float = 1.0
    power: float = 0.0
    """The unit goes with this power of the target's action, from 0 to 1."""
    bulk: tuple[float, float] = (1.0, 1.0)
    """Beyond these actions it stays as it is."""
    exploration: float = 1.0
    """How widely the behavior varies a row's action, as a standard deviation in units."""

    @staticmethod
    def of(scored: ScoredLog) -> "GapScale":
        logged, target = amounts_of(scored)
        spreads = -scored.behavior.logarithms(slice(None))
        low, typical, high = np.quantile(target, [_TAIL, 0.5, 1 - _TAIL]).tolist()
        scale = GapScale(1.0)
        if 0 < low < high:
            sizes = np.log(target.clip(low, high) / typical)
            power = np.cov(sizes, spreads)[0, 1] / sizes.var()
            scale = GapScale(1.0, typical, float(np.clip(power, 0, 1)), (low, high))
        scale = replace(scale, unit=typical_size((logged - target) / scale.units(target)))
        entropy = float(np.mean(spreads - np.log(scale.units(target))))
        return replace(scale, exploration=math.exp(min(entropy - _NORMAL_ENTROPY, 0.0)))

    def units(self, target: Floats) -> Floats:
        """[row]."""
        if not self.power:
            return np.full(len(target), self.unit)
        return np.asarray(self.unit * (target.clip(*self.bulk) / self.typical) ** self.power)


def amounts_of(scored: ScoredLog) -> tuple[Floats, Floats]:
    """Each row's logged action and the target's, where both are one number."""
    return scored.log.action_vectors[:, 0], draws_of(scored.target)[:, 0, 0]


def sketch(target: Floats, span: float) -> Floats:
    """Random waves, summed over some rows, as a unit vector. The product of two targets' is about
    the share of those rows in which their actions are close. `span` is that of the logged ones."""
    rng, some = np.random.default_rng(0), target[:_SKETCHED_ROWS, None] / (_CLOSE * span or 1.0)
    phases = rng.uniform(0, 2 * np.pi, (len(some), _WAVES))
    waves = np.cos(some * rng.normal(size=phases.shape) + phases).sum(axis=0)
    return np.asarray(waves / np.linalg.norm(waves))


def typical_size(gaps: Floats) -> float:
    """Their root mean square, but for outliers; 1 if all are 0."""
    sizes = np.abs(gaps)
    most = np.quantile(sizes, 1 - _TAIL) or sizes.max()
    return float(most * np.sqrt(np.square(np.minimum(sizes / most, 1)).mean())) if most else 1.0
