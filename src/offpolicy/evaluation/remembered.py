"""A policy function's answers for the parts of a log, kept from one pass to the next."""

import pickle
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from offpolicy.engines.parts import Parts
from offpolicy.engines.sharded import Sharded
from offpolicy.engines.stores import Store
from offpolicy.evaluation.plan import Plan
from offpolicy.log.log import Log
from offpolicy.log.probabilities import ProbabilityColumn
from offpolicy.policies.forms import calls_function
from offpolicy.policies.propensities import Policy, Propensities
from offpolicy.support.arrays import Floats


@contextmanager
def remembering(plan: Plan, parts: Parts, *, twice: bool) -> Iterator[Plan]:
    """The plan, with functions that are asked only once even if the log is read `twice`."""
    policies = plan.behavior, *plan.targets.values()
    if not (twice and isinstance(parts, Sharded) and any(map(calls_function, policies))):
        yield plan
        return
    with parts.scheduler.store() as store:
        behavior, *targets = (
            Remembered(policy, store, number) if calls_function(policy) else policy
            for number, policy in enumerate(policies)
        )
        yield replace(
            plan, behavior=behavior, targets=dict(zip(plan.targets, targets, strict=True))
        )


@dataclass(frozen=True)
class Remembered:
    policy: Policy
    store: Store
    number: int

    @property
    def complete(self) -> bool:
        return self.policy.complete

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        # Every pass cuts the log into the same parts, and no two begin with the same row.
        position = int(log.rows.positions(log.starts[:1])[0])
        key = self.number, position, None if log.ids is None else log.ids[0], log.steps
        score = cache(partial(self.policy.score, log, behavior=behavior))
        logged, distribution, meaning, has_draws, has_density = self._kept(key, score, _essentials)
        draws = cache(partial(self._kept, (*key, "draws"), score, _draws))
        if not has_density:
            draws()  # They are the function's whole answer, which must not be asked for again.
        return replace(
            Propensities.of(logged, distribution),
            meaning=meaning,
            draws=draws if has_draws else None,
            has_density=has_density,
        )

    def _kept(
        self, key: Hashable, score: Callable[[], Propensities], of: Callable[[Propensities], Any]
    ) -> Any:
        if (kept := self.store.get(key)) is not None:
            return pickle.loads(kept)  # This run wrote it, in private.
        self.store.put(key, pickle.dumps(found := of(score())))
        return found


def _essentials(scored: Propensities) -> tuple[Any, ...]:
    logged = ProbabilityColumn(scored.logged(slice(None)), scored.in_logs)
    distribution = None if scored.distribution is None else scored.distribution()
    return logged, distribution, scored.meaning, scored.draws is not None, scored.has_density


def _draws(scored: Propensities) -> Floats:
    assert scored.draws is not None
    return scored.draws()
