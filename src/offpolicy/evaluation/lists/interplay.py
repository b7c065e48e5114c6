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
from offpolicy.kernels.lists.moves import BY_APPEAL, BY_ORDER, NEAR_TARGET, REPLACING, TRADING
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

# In standard errors. Over five tests, the first doubts about one sound log in forty.
EVIDENCE = Thresholds(2.8, 3.8)
# A test's own standard error can be believed from this many requests in effect.
_LEAST_HITS = 50
# Standard deviations of what no test bounds: of a lift under an assumption that cannot be tested,
# and of a correction that is right only to the first order.
_UNTESTED_SHARE, _HIGHER_ORDER_SHARE = 0.2, 0.35
# Moves have skewed weights, and fall a little short of the bias. Without this, weak effects are
# covered in about 92% of logs.
_MOVES_STRETCH = 1.15
# A test is too weak if this many standard errors pass this share of the lift. A lift counts as at
# least the last share of the logged value.
_NOTICED_ERRORS, _MISSED_SHARE, _LEAST_LIFT = 2.0, 0.5, 0.1
# Effects are measured at the logged items, and grow with the target's, by up to this factor.
_MOST_GROWTH = 3.0
# A replacement shows a slot's effect by itself, and a trade mixes two. So replacements stand for
# all moves, unless they would each have to count more than this many times.
_MOST_TIMES = 2.5

ASSUMED = {
    CASCADE: "a slot's reward does not depend on the items below it",
    PER_SLOT: "slots do not affect one another",
    PSEUDO_INVERSE: "a request's reward is a sum over its slots",
}


@dataclass(frozen=True)
class Interplay:
    """Whether the other slots, or those below, move rewards toward the target's or away."""

    estimates: ListEstimates
    assumption: str
    """CASCADE, PER_SLOT or PSEUDO_INVERSE."""
    stream: str = REWARD

    @property
    def effect(self) -> Series:
        """What an estimate under the assumption lacks. 0 where that cannot be measured."""
        found = self._by_moves if self._is_first_order else self._against_whole_lists
        return np.zeros_like(self.estimates.lists.logged()) if found is None else found

    @property
    def is_tested(self) -> bool:
        is_moot = self.estimates.lists.sums.longest <= 1
        return is_moot or self._is_first_order or self._against_whole_lists is not None

    @cached_property
    def errors(self) -> float:
        """By the sharpest test."""
        tests = [self.effect]
        for kind in (NEAR_TARGET, BY_ORDER) if self._has_appeal else ():
            tests.append(self.estimates.lists.moved(kind, self._only_below, self.stream))
        return max(*(abs(self.estimates.errors(each)) for each in tests), *self._by_appeal)

    @property
    def finding(self) -> str:
        """A sentence on what the tests found."""
        of_above, of_below = self._by_appeal
        fact = "Slots affect one another"
        if of_below > EVIDENCE.doubtful:
            fact = "A slot's reward depends on the items below it too, as when items compete"
        elif of_above > EVIDENCE.doubtful:
            fact = "A slot's reward depends on the items above it, as in a cascade"
        return f"{fact} ({self.errors:.1f} standard errors)."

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
        elif self._is_first_order and self.is_found:
            size = _HIGHER_ORDER_SHARE * float(self.effect[0])
        effect = self.effect
        if self._is_first_order:
            effect = effect[0] + _MOVES_STRETCH * (effect - effect[0])
        return effect + lists.noise("interplay", size)

    def doubts(self, *, is_corrected: bool) -> Iterator[Doubt]:
        """`is_corrected` is whether the value has the effect added to it."""
        assumed = ASSUMED[self.assumption]
        if self._dependence > EVIDENCE.doubtful:
            yield Doubt(
                self._dependence > EVIDENCE.grave,
                f"The slots were not drawn apart from one another ({self._dependence:.1f} standard "
                "errors), as when no item is shown twice. From slot_prob alone, the pseudo-inverse "
                "is then biased. Log each candidate's score.",
            )
        elif self.is_found and is_corrected:
            yield Doubt(
                False,
                f"{self.finding} The value is corrected for that only roughly. With a reward for "
                "each slot, --features lets a model of the whole list do better.",
            )
        elif self.is_found:
            yield Doubt(
                self.errors > EVIDENCE.grave,
                f"{self.finding} This estimator assumes that {assumed}. Use the default one.",
            )
        elif not self.is_tested:
            yield Doubt(
                False,
                f"This assumes that {assumed}, which the log cannot test well. Confirm it with a "
                "target nearer to the behavior policy, or in a live trial.",
            )
        elif self._is_blunt:
            yield Doubt(
                False,
                f"This assumes that {assumed}. The log's test of that is too weak to exclude an "
                f"effect of {_NOTICED_ERRORS * self.effect[1:].std():.2g} a request. For a sharper "
                "one, log a row and a score for every candidate.",
            )

    @property
    def _is_blunt(self) -> bool:
        """Whether the only test, that by ratios, could miss much of the lift."""
        lists = self.estimates.lists
        if not self._is_first_order or self._has_appeal:
            return False
        logged = lists.logged()[0]
        lift = max(abs(lists.normalized(self.assumption)[0] - logged), _LEAST_LIFT * abs(logged))
        return bool(_NOTICED_ERRORS * self.effect[1:].std() > _MISSED_SHARE * lift)

    @property
    def _has_appeal(self) -> bool:
        return self.estimates.lists.has_moves(BY_APPEAL)

    @property
    def _only_below(self) -> bool:
        return self.assumption == CASCADE

    @cached_property
    def _is_first_order(self) -> bool:
        """Whether moves measure the effect, and more exactly than whole lists do."""
        moves, whole = self._by_moves, self._against_whole_lists
        return moves is not None and (whole is None or moves[1:].std() < whole[1:].std())

    @cached_property
    def _by_appeal(self) -> tuple[float, float]:
        """In standard errors, the effect of the items above, and of those below."""
        if not self._has_appeal:
            return 0.0, 0.0
        lists, errors = self.estimates.lists, self.estimates.errors
        others, below = (lists.moved(BY_APPEAL, each, self.stream) for each in (False, True))
        above = 0.0 if self._only_below else abs(errors(others - below))
        return above, abs(errors(below))

    @cached_property
    def _by_moves(self) -> Series | None:
        lists = self.estimates.lists
        if (moves := lists.sums.moves) is None:
            return None
        if divide(moves.hits[0] ** 2, moves.hits[1]) < _LEAST_HITS:
            return None
        below = self._only_below
        if lists.has_moves(BY_RATIOS):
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
    def _against_whole_lists(self) -> Series | None:
        lists = self.estimates.lists
        if not self.estimates.is_useful(WHOLE_LIST):
            return None
        whole, own = (lists.steadied(each, self.stream) for each in (WHOLE_LIST, self.assumption))
        return whole - own

    @cached_property
    def _dependence(self) -> float:
        """Of the slots' ratios on one another, where the weights take them as independent."""
        lists = self.estimates.lists
        is_measured = lists.has_moves(BY_RATIOS) and self._by_moves is not None
        if self.assumption != PSEUDO_INVERSE or not is_measured:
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
