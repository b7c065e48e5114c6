"""Which cases get approximate weights. Each kind is loaded only for a log that needs it."""

from typing import Protocol

from offpolicy.engines.parts import Parts
from offpolicy.estimators.approximation import Approximation
from offpolicy.evaluation.cases import Cases, Key
from offpolicy.evaluation.plan import Plan


class Approximator(Protocol):
    def fit(self, cases: Cases) -> dict[Key, Approximation]:
        """For those of the cases that need one. It may take passes of its own."""
        ...


def approximator_for(parts: Parts, plan: Plan) -> Approximator | None:
    if plan.smoothed:
        from offpolicy.evaluation.smoothing_pass import SmoothingPass

        return SmoothingPass(parts, plan)
    if plan.weighs_groups:
        from offpolicy.evaluation.item_pass import ItemPass

        return ItemPass(parts, plan)
    return None
