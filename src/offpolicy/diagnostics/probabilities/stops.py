"""Whether lists were cut where a user clicked. A list's length must not follow from its items."""

from dataclasses import dataclass

import numpy as np

from offpolicy.diagnostics.probabilities.checks import Checked
from offpolicy.diagnostics.verdict import Doubt
from offpolicy.policies.lists.requests import Requests
from offpolicy.support.arrays import Floats, divide, padded

# Slots that others follow must be expected to earn this many times, and earn under this share of
# that. Short lists may well do better than long ones, but seldom by so much.
_LEAST_EXPECTED, _SHARE_OF_EXPECTED = 15, 0.2


@dataclass(frozen=True)
class Stops:
    counts: Floats
    """[all slots or those that earned, all of them or those that others follow, slot]."""

    @staticmethod
    def of(requests: Requests) -> "Stops":
        metric, filled = requests.log.reward_names[0], requests.filled
        if metric in requests.log.layout.outcomes:
            return Stops(np.zeros((2, 2, 1)))
        earned = requests.rewards(metric) != 0
        followed = np.arange(filled.shape[1]) + 1 < requests.lengths[:, None]
        cells = [[filled, followed], [earned, earned & followed]]
        return Stops(
            np.array([[np.einsum("rk->k", each, dtype=float) for each in two] for two in cells])
        )

    def __add__(self, other: "Stops") -> "Stops":
        slots = max(self.counts.shape[2], other.counts.shape[2])
        return Stops(padded(self.counts, slots) + padded(other.counts, slots))

    def check(self) -> Checked:
        (slots, followed), (earned, earned_followed) = self.counts
        expected = followed @ divide(earned, slots)
        if expected < _LEAST_EXPECTED or earned_followed.sum() >= _SHARE_OF_EXPECTED * expected:
            return Checked(("lengths",))
        reason = (
            f"Lists end where they earn: {earned_followed.sum():,.0f} rewards have a slot after "
            f"them, where about {expected:,.0f} would. If only the slots seen are logged, "
            "add the rest of each list. If a request has one reward, name it as the outcome."
        )
        return Checked(("lengths",), ("lengths",), (Doubt(True, reason),))
