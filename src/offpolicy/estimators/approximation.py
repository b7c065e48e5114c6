"""Weights that stand in for exact ratios, as a kernel's do: steadier, at the price of a bias."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from offpolicy.diagnostics.verdict import Doubt
from offpolicy.estimators.estimator import ResampledSums
from offpolicy.intervals.bootstrap import Replicates
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.sums.accumulator import Accumulator


@dataclass(frozen=True)
class Review:
    """What an approximation makes of itself, once the main pass is over."""

    with_bias: Callable[[Replicates], Replicates]
    """Any sampling estimate, with replicates that also vary as its bias may. Lifts and
    differences are made of those, so they allow for it too."""
    basis: str
    """A sentence to follow the headline's own."""
    own: Replicates | None = None
    """The default answer, if `auto` is not to choose one. `unsupported` is then all that is
    known of support: the approximate weights need not have a mean of 1."""
    own_basis: str = ""
    unsupported: float | None = None
    """The share of the target that it finds to be outside the log."""
    doubts: tuple[Doubt, ...] = ()
    notes: tuple[str, ...] = ()
    bandwidth: float | None = None


class Approximation(Protocol):
    """For one case. It can be sent to another process."""

    @property
    def sums(self) -> tuple[Accumulator[Any], ...]:
        """What the main pass is to gather for its review."""
        ...

    def applied(self, scored: ScoredLog) -> ScoredLog:
        """With other propensities or another weighting, and perhaps a Q to fall back on."""
        ...

    def review(self, sums: ResampledSums) -> Review | None:
        """None if it has left the ratios exact."""
        ...
