"""What slots do to one another: the tests, and the bias that each assumption may leave.

The constants were set on the study's design worlds; docs/lists.md has the figures.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.diagnostics.verdict import Doubt, Thresholds
from offpolicy.estimators.list_formulas import Series
from offpolicy.estimators.lists import list_estimator
from offpolicy.evaluation.lists.estimates import ListEstimates
from offpolicy.kernels.lists.moves import BY_APPEAL, REPLACING, TRADING
from offpolicy.scoring.lists.moves import BY_RATIOS
from offpolicy.scoring.lists.names import (
    CASCADE,
    PER_SLOT,
    POSITION_BASED,
    PSEUDO_INVERSE,
    WHOLE_LIST,
)
from offpolicy.sums.lists import REWARD
from offpolicy.support.arrays import divide

# In standard errors. Over three tests, the first doubts one sound log in seventy.
EVIDENCE = Thresholds(2.8, 3.8)
# A test's own standard error can be believed from this many requests in effect.
_LEAST_HITS = 50
# Standard deviations of what no test bounds: of a lift under an assumption that cannot be tested,
# and of a correction that is right only to the first order.
_UNTESTED_SHARE, _HIGHER_ORDER_SHARE = 0.2, 0.35
# Effects are measured at the logged items, and grow with the target's, by up to this factor.
_MOST_GROWTH = 3.0
# A replacement shows a slot's effect by itself, and a trade mixes two. So replacements stand for
# all moves, unless they would each have to count more than this many times.
_MOST_TIMES = 2.5

_WHAT_IS_ASSUMED = {
    CASCADE: "a slot's reward does not depend on the items below it",
    PER_SLOT: "a slot's reward does not depend on the other slots",
    PSEUDO_INVERSE: "the request's reward is a sum over its slots",
}


@dataclass(frozen=True)
class Interplay:
    """Whether the other slots, or those below, move rewards toward the target's or away."""

    estimates: ListEstimates
    assumption: str
    """CASCADE, PER_SLOT or PSEUDO_INVERSE."""
    stream: str = REWARD

    @cached_property
    def effect(self) -> Series:
        """What an estimate under the assumption lacks. 0 where that cannot be measured."""
        lists = self.estimates.lists
        if self._by_moves is None and self._by_whole_lists is None:
            return np.zeros_like(lists.logged())
        found = (each for each in (self._by_moves, self._by_whole_lists) if each is not None)
        return min(found, key=lambda each: each[1:].std())

    @property
    def is_tested(self) -> bool:
        is_moot = self.estimates.lists.sums.longest <= 1
        return is_moot or self._by_moves is not None or self._by_whole_lists is not None

    @property
    def errors(self) -> float:
        """By the sharpest test."""
        tests, moves = [self.effect], self.estimates.lists.sums.moves
        if self.is_tested and moves is not None and (BY_APPEAL, False) in moves.sides:
            below = self.estimates.lists.moved(BY_APPEAL, True, self.stream)
            tests.append(below)
            if self.assumption != CASCADE:
                tests.append(self.estimates.lists.moved(BY_APPEAL, False, self.stream) - below)
        return max(abs(self.estimates.errors(each)) for each in tests)

    @property
    def is_found(self) -> bool:
        return self.errors > EVIDENCE.doubtful or self._dependence > EVIDENCE.doubtful

    @property
    def is_borne_out(self) -> bool:
        return self.is_tested and not self.is_found

    def bias(self, lift: float) -> Series:
        """The effect, with what it may itself be off by. `lift` is that under the assumption."""
        lists, size = self.estimates.lists, 0.0
        if not self.is_tested or self._dependence > EVIDENCE.doubtful:
            size = _UNTESTED_SHARE * lift
        elif self.effect is self._by_moves and self.is_found:
            size = _HIGHER_ORDER_SHARE * float(self.effect[0])
        return self.effect + lists.noise("interplay", size)

    def doubts(self, *, is_corrected: bool) -> Iterator[Doubt]:
        """`is_corrected` is whether the value has the effect added to it."""
        assumed = _WHAT_IS_ASSUMED[self.assumption]
        if self._dependence > EVIDENCE.doubtful:
            yield Doubt(
                self._dependence > EVIDENCE.grave,
                f"The slots were not drawn apart from one another ({self._dependence:.1f} standard "
                "errors), as when no item is shown twice. From slot_prob alone, the pseudo-inverse "
                "is then biased. Log each candidate's score.",
            )
        elif not self.is_tested:
            yield Doubt(
                False,
                f"This assumes that {assumed}, which the log cannot test. Confirm it with a target "
                "nearer to the behavior policy, or in a live trial.",
            )
        elif self.is_found:
            is_grave = self.errors > EVIDENCE.grave and not is_corrected
            remedy = "Use the default estimator, which allows for that."
            if is_corrected:
                remedy = (
                    "The value is corrected for that only to the first order. With a reward for "
                    "each slot, --features lets a model of the whole list do better."
                )
            yield Doubt(
                is_grave,
                f"The log speaks against the assumption that {assumed}: that is worth about "
                f"{self.effect[0]:+.2g} a request ({self.errors:.1f} standard errors). {remedy}",
            )

    @cached_property
    def _by_moves(self) -> Series | None:
        lists = self.estimates.lists
        if (moves := lists.sums.moves) is None:
            return None
        if divide(moves.hits[0] ** 2, moves.hits[1]) < _LEAST_HITS:
            return None
        below = self.assumption == CASCADE
        if (BY_RATIOS, below) in moves.sides:
            return lists.moved(BY_RATIOS, below, self.stream)
        share = float(divide(moves.open_moves[REPLACING], moves.open_moves.sum()))
        times = 1 / max(share, 1 / _MOST_TIMES)
        effect = times * lists.moved(REPLACING, below, self.stream)
        effect += divide(1 - times * share, 1 - share) * lists.moved(TRADING, below, self.stream)
        if lists.sums.reward_range[0] < 0:
            return effect
        growth = divide(lists.normalized(PER_SLOT)[0], lists.logged()[0])
        return effect * np.clip(growth, 1.0, _MOST_GROWTH)

    @cached_property
    def _by_whole_lists(self) -> Series | None:
        lists = self.estimates.lists
        if not self.estimates.is_useful(WHOLE_LIST):
            return None
        whole, own = (lists.normalized(each, self.stream) for each in (WHOLE_LIST, self.assumption))
        return whole - own

    @cached_property
    def _dependence(self) -> float:
        """Of the slots' ratios on one another, where the weights take them as independent."""
        lists = self.estimates.lists
        moves = lists.sums.moves
        if self.assumption != PSEUDO_INVERSE or moves is None or self._by_moves is None:
            return 0.0
        if (BY_RATIOS, False) not in moves.sides:
            return 0.0
        return abs(self.estimates.errors(lists.mean_move(BY_RATIOS)))


def of_named(estimates: ListEstimates, weighting: str) -> tuple[Series | None, list[Doubt]]:
    """The bias that an estimator may have, and the doubts about its assumption."""
    lists = estimates.lists
    if weighting == WHOLE_LIST or lists.sums.longest <= 1:
        return None, []
    interplay = Interplay(estimates, PER_SLOT if weighting == POSITION_BASED else weighting)
    bias = interplay.bias(float(lists.normalized(weighting)[0] - lists.logged()[0]))
    doubts = [*interplay.doubts(is_corrected=False)]
    if weighting != POSITION_BASED:
        return bias, doubts
    gap = lists.normalized(PER_SLOT) - estimates.series(list_estimator(weighting, "weighted"))
    if (errors := abs(estimates.errors(gap))) > EVIDENCE.doubtful:
        reason = (
            f"{PER_SLOT} differs from this by {gap[0]:+.2g} ({errors:.1f} standard errors), so an "
            "item's reward is not the same multiple in every slot. Use the default estimator."
        )
        doubts.append(Doubt(errors > EVIDENCE.grave, reason))
    return bias + gap, doubts
