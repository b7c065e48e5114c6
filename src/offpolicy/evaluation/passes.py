"""The main pass over a log, for all targets, metrics and segments at once."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from offpolicy.engines.parts import Parts
from offpolicy.estimators.case import Case
from offpolicy.estimators.critics import Critic, OwnCritic, Prepared, TabularCritic
from offpolicy.estimators.guarantee import Guarantee
from offpolicy.estimators.learners import TooFewToFit
from offpolicy.estimators.summary import Needs, Summary, merged, summarize
from offpolicy.estimators.unlogged import Unlogged
from offpolicy.evaluation.question import Question
from offpolicy.evaluation.results import Label
from offpolicy.evaluation.segments import check_segments, segments
from offpolicy.log.log import Log
from offpolicy.policies.scores import Policy
from offpolicy.policies.table import PolicyTable
from offpolicy.support.errors import InputError

Found = TypeVar("Found")


class Key(NamedTuple):
    segment: Label | None
    metric: str
    target: str


@dataclass(frozen=True)
class Findings:
    """One case's summary, and what only some questions need beside it."""

    summary: Summary
    complete: bool
    """Whether the target gave every action's probability."""
    notes: tuple[str, ...]
    unlogged: Unlogged | None
    refits: tuple[Summary, ...] = ()
    guarantee: Guarantee | None = None

    def __add__(self, other: "Findings") -> "Findings":
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        unlogged = self.unlogged + other.unlogged if self.unlogged and other.unlogged else None
        return Findings(self.summary + other.summary, self.complete, notes, unlogged)


@dataclass(frozen=True)
class Job:
    """All that a worker needs to do its share of a pass."""

    question: Question
    targets: Mapping[str, Policy]
    behavior: Policy
    refits: tuple[Policy, ...] = ()
    """Other fits of an estimated behavior policy."""
    critic: OwnCritic | None = None
    """The user's Q or learner, in place of the tabular model's."""
    models: Mapping[Key, Mapping[str, TabularCritic]] = field(default_factory=dict)

    def over_cases(self, work: Callable[["Job", Key, Case], Found], log: Log) -> dict[Key, Found]:
        found = {}
        for segment, part in segments(log, self.question.by):
            behavior = self.behavior.score(part, behavior=True)
            for name, policy in self.targets.items():
                target = policy.score(part, behavior=False)
                for metric, reward in part.rewards.items():
                    case = Case(
                        part, target, behavior, reward, self.question.gamma, self.question.seed
                    )
                    key = Key(segment, metric, name)
                    found[key] = work(self, key, case)
        return found

    def run(self, parts: Parts, work: Callable[["Job", Key, Case], Found]) -> dict[Key, Found]:
        return parts.reduce(partial(self.over_cases, work), self._merged)

    def _merged(self, first: dict[Key, Found], second: dict[Key, Found]) -> dict[Key, Found]:
        check_segments(len({key.segment for key in (*first, *second)} - {None}), self.question.by)
        return merged(first, second)


def incomplete_target() -> InputError:
    return InputError(
        "A model needs the logged actions and the target's probability of every action, not only "
        "of the logged one. Give the target as a table, or with --target columns:PREFIX."
    )


def find(parts: Parts, job: Job) -> dict[Key, Findings]:
    """The main pass."""
    return job.run(parts, partial(_find, math.ceil(3 * math.sqrt(parts.most_episodes)) + 1))


def _find(heaviest: int, job: Job, key: Key, case: Case) -> Findings:
    question, models = job.question, job.models.get(key, {})
    critic: Critic | None = None
    if question.automatic or question.asks("dr", "wdr"):
        critic = models.get("model")
        if job.critic and (case.target.complete or not job.critic.needs_every_action):
            # A segment too small to fit anything to is judged by sampling alone.
            optional = key.segment is not None and not question.asks("dr", "wdr")
            with suppress(*[TooFewToFit] * optional):
                critic = Prepared(job.critic.on(case))
        elif job.critic and (question.asks("dr", "wdr") or question.q is not None):
            raise incomplete_target()
    aware = question.asks("discounted_ois", "discounted_wis")
    needs = Needs(heaviest, aware, critic, models, question.return_range)
    refits = (replace(case, behavior=each.score(case.log, behavior=True)) for each in job.refits)
    declared = question.return_range if question.guaranteed else None
    outside = _outside(job.targets[key.target], job.behavior, case.log)
    return Findings(
        summarize(case, needs, outside),
        case.target.complete,
        case.log.notes,
        None if outside else Unlogged.of(case),
        tuple(summarize(refit, replace(needs, models={})) for refit in refits),
        None if declared is None else Guarantee.of(case, declared),
    )


def find_as_logged(parts: Parts, job: Job) -> dict[Key, Summary]:
    """A pass with every ratio 1, to complete the logged value where episodes are unfinished."""
    any_target = next(iter(job.targets.values()))
    return replace(job, targets={"": any_target}, models={}).run(parts, _as_logged)


def _as_logged(job: Job, key: Key, case: Case) -> Summary:
    return summarize(replace(case, target=case.behavior), Needs(heaviest=1))


def _outside(target: Policy, behavior: Policy, log: Log) -> Callable[[slice], np.ndarray] | None:
    if not (isinstance(target, PolicyTable) and isinstance(behavior, PolicyTable)):
        return None
    share = target.outside(behavior, log)
    if len(share) == 1:
        return lambda rows: np.full(rows.stop - rows.start, share[0])
    return lambda rows: share[log.states.codes[rows]]
