"""Kernel weights for a target that names its continuous actions, and the bias that they bring."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.diagnostics.verdict import Doubt
from offpolicy.estimators.approximation import Review
from offpolicy.estimators.doubly_robust import RESIDUALS, WDR, wdr
from offpolicy.estimators.estimator import ResampledSums
from offpolicy.estimators.importance import wpdis
from offpolicy.intervals.bootstrap import Replicates
from offpolicy.models.smoothing.extent import Extent
from offpolicy.scoring.kernel import draws_of, smoothed
from offpolicy.scoring.scored_log import ScoredBlock, ScoredLog
from offpolicy.sums.accumulator import Accumulator, Totals
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.steps import REWARDS, StepSums, sum_stream
from offpolicy.support.arrays import Floats

# The bias is judged by how far the estimate moves under a kernel this many times as wide. Where the
# reward has a kink, that is (this − 1) times the bias, and where it is smooth more.
_WIDER = math.sqrt(2)

_UNCORRECTED = Doubt(
    False,
    "With several steps, parts or draws, the kernel is too wide for the log to show all of its "
    "bias. Check that a smaller --bandwidth gives the same answer, or evaluate the target with "
    "noise added, by its density.",
)


@dataclass(frozen=True)
class Kernel:
    """The textbook weights. They serve for any number of steps, parts and draws."""

    bandwidths: Floats
    """[part]."""
    extent: Extent
    is_given: bool

    @property
    def sums(self) -> tuple[Accumulator[Any], ...]:
        return (self._under_wider,)

    def applied(self, scored: ScoredLog) -> ScoredLog:
        draws = draws_of(scored.target)
        return replace(
            scored,
            target=smoothed(scored.target, scored.log, self.bandwidths),
            unsupported=lambda rows: self.extent.outside(draws[rows]),
        )

    def review(self, sums: ResampledSums) -> Review:
        with_bias, own = _allowing_for_bias(sums, sums.totals[self._under_wider]), None
        # In episodes, `auto` weighs the model's own value. In one step, it would pass over Q.
        if RESIDUALS in sums.totals and sums.totals[ENDINGS].longest == 1:
            own = with_bias(wdr(sums))
        return Review(
            with_bias,
            f"{self.described} The interval allows for the bias that a wider one shows.",
            own,
            f"It relies on {WDR.title} alone.",
            doubts=(_UNCORRECTED,),
            notes=(self.note,),
            bandwidth=self.bandwidth,
        )

    @property
    def bandwidth(self) -> float:
        """Their geometric mean."""
        first = float(self.bandwidths[0])
        return first * float(np.exp(np.log(self.bandwidths / first).mean()))

    @property
    def described(self) -> str:
        widths = " and ".join(dict.fromkeys(f"{each:.3g}" for each in self.bandwidths))
        source = "as given" if self.is_given else "chosen from the log"
        return f"The target is smoothed by a Gaussian kernel of bandwidth {widths}, {source}."

    @property
    def note(self) -> str:
        return f"The logged actions run from {self.extent}."

    @property
    def _under_wider(self) -> Accumulator[StepSums]:
        return Accumulator("rewards under a wider kernel", self._rewards_under_wider)

    def _rewards_under_wider(self, block: ScoredBlock) -> StepSums:
        scored = block.scored
        target = smoothed(scored.target, scored.log, _WIDER * self.bandwidths)
        ratio, levels = scored.weighting(target, scored.behavior, block.rows)
        return sum_stream(replace(block, ratio=ratio, levels=levels), block.reward)[0]


def _allowing_for_bias(sums: ResampledSums, wider: StepSums) -> Callable[[Replicates], Replicates]:
    """An interval is to hold three answers: its own, that of `wpdis`, and that less all its bias.

    Each gives a third of the replicates. A model's residuals would show too little of the bias.
    """
    narrow, wide = wpdis(sums), wpdis(replace(sums, totals=Totals({REWARDS.name: wider})))
    if narrow.value is None or wide.value is None:
        return lambda estimate: estimate
    corrected = narrow.samples - (wide.samples - narrow.samples) / (_WIDER - 1)
    turn = np.arange(len(corrected)) % 3
    return lambda own: replace(
        own, samples=np.choose(turn, (own.samples, narrow.samples, corrected))
    )
