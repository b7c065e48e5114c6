"""The main pass over a log of lists: the sums of every segment, metric and target."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from offpolicy.diagnostics.influence import INFLUENCE
from offpolicy.engines.parts import Parts
from offpolicy.evaluation.cases import Key
from offpolicy.evaluation.lists.evidence import Claims, ListEvidence, request_segments
from offpolicy.evaluation.lists.fit_pass import Fit
from offpolicy.evaluation.lists.plan import ListPlan
from offpolicy.evaluation.segments import Segment, check_segments
from offpolicy.log.log import Log
from offpolicy.models.lists.model import FACTORED
from offpolicy.models.lists.neighbors import ABOVE, ALL, OWN
from offpolicy.policies.lists.forms import OnRequests
from offpolicy.policies.lists.requests import Requests, over_requests
from offpolicy.policies.propensities import Unlogged
from offpolicy.scoring.lists.moves import moves
from offpolicy.scoring.lists.names import (
    CASCADE,
    PER_SLOT,
    POSITION_BASED,
    PSEUDO_INVERSE,
    WHOLE_LIST,
)
from offpolicy.scoring.lists.scored import ScoredLists
from offpolicy.scoring.lists.weightings import WEIGHTINGS
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.sums.accumulator import Totals, merged
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.episodes import EPISODES
from offpolicy.sums.extremes import EXTREMES
from offpolicy.sums.lists import ONES, REWARD, ListSums, Summer, across
from offpolicy.sums.returns import RETURNS
from offpolicy.sums.steps import REWARDS
from offpolicy.support.arrays import divide

# For each weighting, the model that sees no more of a list than it assumes to matter.
VIEWS = {
    WHOLE_LIST: ALL,
    CASCADE: ABOVE,
    PER_SLOT: OWN,
    POSITION_BASED: FACTORED,
    PSEUDO_INVERSE: OWN,
}
_OF_WEIGHTS = (REWARDS, EPISODES, INFLUENCE)
_AS_LOGGED = (REWARDS, EPISODES, ENDINGS, RETURNS, EXTREMES)


@dataclass(frozen=True)
class Gathered:
    cases: Mapping[Key, ListSums]
    evidence: ListEvidence
    notes: tuple[str, ...]

    def __add__(self, other: "Gathered") -> "Gathered":
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Gathered(merged(self.cases, other.cases), self.evidence + other.evidence, notes)


def gather(parts: Parts, plan: ListPlan, fits: Mapping[tuple[str, str], Fit]) -> Gathered:
    work = _Work(plan, fits, parts.most_episodes)
    return parts.reduce(work.on_part, work.merge)


@dataclass(frozen=True)
class _Work:
    plan: ListPlan
    fits: Mapping[tuple[str, str], Fit]
    most_requests: int

    def on_part(self, log: Log) -> Gathered:
        segments = request_segments(log, self.plan.options.by)
        return reduce(operator.add, map(self._on_segment, segments))

    def merge(self, first: Gathered, second: Gathered) -> Gathered:
        both = first + second
        check_segments(len({key.segment for key in both.cases} - {None}), self.plan.options.by)
        return both

    def _on_segment(self, segment: Segment) -> Gathered:
        log, plan = segment.log, self.plan
        targets = {name: target.score(log) for name, target in plan.targets.items()}
        work = partial(self._on_block, segment, targets, plan.behavior.score(log))
        cases: dict[Key, ListSums] = {}
        claims = []
        for sums, own in over_requests(log, work):
            cases = merged(cases, sums)
            claims.append(own)
        return Gathered(cases, ListEvidence.of(segment, claims, plan.options.by), log.notes)

    def _on_block(
        self,
        segment: Segment,
        targets: Mapping[str, OnRequests],
        logging: OnRequests,
        requests: Requests,
    ) -> tuple[dict[Key, ListSums], Claims]:
        log, options, behavior = segment.log, self.plan.options, logging(requests)
        claims, summer = Claims.of(requests, behavior), Summer(requests, self._unscored(log))
        ones = np.ones(len(requests.lengths))
        as_logged = {
            metric: summer.as_one_step(ones, across(requests.rewards(metric)), _AS_LOGGED)
            for metric in log.reward_names
        }
        found = {}
        for name, target in targets.items():
            by_position = any(self.fits[name, metric].factors for metric in as_logged)
            scored = ScoredLists(requests, target(requests), behavior, options.seed, by_position)
            for metric, totals in as_logged.items():
                key = Key(segment.label, metric, name)
                found[key] = self._sums(key, scored, summer, totals)
        return found, claims

    def _sums(self, key: Key, scored: ScoredLists, summer: Summer, as_logged: Totals) -> ListSums:
        requests, fit = scored.requests, self.fits[key.target, key.metric]
        is_outcome = key.metric in requests.log.layout.outcomes
        factors = None if fit.factors is None else fit.factors.factors
        names = self.plan.weightings[key.target, key.metric]
        names = tuple(each for each in names if each != POSITION_BASED or fit.factors)
        rewards = requests.rewards(key.metric)
        filled = np.ones(rewards.shape) if is_outcome else requests.filled.astype(np.float64)
        streams, predicted = {ONES: filled, REWARD: rewards}, {}
        if fit.model is not None:
            views = sorted({OWN, ALL, *(VIEWS[each] for each in names)})
            predicted = fit.model.predict(scored, views, factors)
            streams |= {view: rewards - each.logged for view, each in predicted.items()}
        weighted = {}
        for name in names:
            weights = WEIGHTINGS[name](scored, factors)
            weighted[name] = weights and summer.weighted(weights, streams, _OF_WEIGHTS)
        found = moves(scored, is_outcome) if self.plan.tests_slots else None
        tested = {name: each for name, each in streams.items() if name in (ONES, REWARD, OWN, ALL)}
        counts = divide(requests.weights, requests.each_weight, 1.0)
        return ListSums(
            as_logged,
            summer.by_slot(streams),
            summer.by_length({**streams, ONES: np.ones((len(rewards), 1))}),
            summer.by_slot({view: each.target for view, each in predicted.items()}),
            weighted,
            found and summer.moves(found, tested),
            summer.outside(scored),
            (float(rewards.min()), float(rewards.max())),
            round(float(requests.lengths @ counts)),
            int(requests.block.starts[-1] - requests.lengths.sum()),
            int(requests.lengths.max()),
        )

    def _unscored(self, log: Log) -> ScoredLog:
        options, unknown = self.plan.options, Unlogged().score(log, behavior=True)
        return ScoredLog(
            log,
            unknown,
            unknown,
            np.zeros(0),
            options.gamma,
            options.seed,
            most_episodes=self.most_requests,
            return_range=options.return_range,
        )
