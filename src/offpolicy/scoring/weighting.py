"""From two policies' probabilities to each row's ratio. A weight is a product of ratios."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.kernels.scaled import from_logs, logarithms
from offpolicy.policies.propensities import Propensities
from offpolicy.support.arrays import Floats, Index, Ints, frozen

_NO_LEVELS = frozen([], np.int64)


class Ratios(NamedTuple):
    """Each row's ratio is mantissa × 2^(256 × level). `levels` is empty where all would be 0."""

    mantissas: Floats
    levels: Ints


Weighting = Callable[[Propensities, Propensities, Index], Ratios]
"""From the target, the behavior and some rows to their ratios.

The kernels need ratios that are never negative. The diagnostics take a ratio's mean, given its
episode's past, to be 1 wherever the behavior covers the target.
"""


def probability_ratios(target: Propensities, behavior: Propensities, rows: Index) -> Ratios:
    """ρ = π(a|s) / b(a|s)."""
    if target.in_logs or behavior.in_logs:
        return _from_logarithms(target.logarithms(rows) - behavior.logarithms(rows))
    quotient = np.divide(target.logged(rows), behavior.logged(rows), dtype=np.float64)
    return Ratios(frozen(quotient), _NO_LEVELS)


def no_ratios(target: Propensities, behavior: Propensities, rows: Index) -> Ratios:
    """0 in every row: where a policy's probabilities are unknown, no row stands for the target."""
    return Ratios(frozen(np.zeros(len(target.logged(rows)))), _NO_LEVELS)


@dataclass(frozen=True)
class Mixture:
    """m + (1 − m) ρ: of the policy that follows the behavior at a share m of its steps."""

    share: float

    def __call__(self, target: Propensities, behavior: Propensities, rows: Index) -> Ratios:
        ratios = probability_ratios(target, behavior, rows)
        if not len(ratios.levels):
            return Ratios(frozen(self.share + (1 - self.share) * ratios.mantissas), _NO_LEVELS)
        of_target = logarithms(*ratios) + _logarithm(1 - self.share)
        return _from_logarithms(np.logaddexp(of_target, _logarithm(self.share)))


def _from_logarithms(log_ratios: Floats) -> Ratios:
    mantissas, levels = from_logs(log_ratios)
    return Ratios(frozen(mantissas), frozen(levels, np.int64))


def _logarithm(share: float) -> float:
    return math.log(share) if share else -math.inf
