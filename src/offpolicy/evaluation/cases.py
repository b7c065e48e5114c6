"""A case is one segment, reward column and target. This scores each, and runs passes over them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from offpolicy.diagnostics.outside import outside_support
from offpolicy.engines.parts import InMemory, Parts
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.records import Label
from offpolicy.evaluation.remembered import Remembered
from offpolicy.evaluation.segments import Segment, check_segments, segments
from offpolicy.log.log import Log
from offpolicy.policies.forms import calls_function
from offpolicy.policies.propensities import Policy, Propensities
from offpolicy.scoring.scored_log import ScoredLog, rows_of
from offpolicy.sums.accumulator import merged
from offpolicy.sums.episode_sample import EpisodeSample

Sum = TypeVar("Sum")


class Key(NamedTuple):
    segment: Label | None
    metric: str
    target: str


class Case(NamedTuple):
    key: Key
    scored: ScoredLog
    refits: tuple[Propensities, ...] = ()
    """Under other fits of an estimated behavior policy."""
    is_first: bool = False
    """That of the whole log, the first metric and the first target. What all share is its work."""


class Cases(Protocol):
    def sum(self, work: Callable[[Case], Sum]) -> dict[Key, Sum]:
        """One pass: `work` on each case in each part of the log, added up."""
        ...

    def in_sample(self, sample: EpisodeSample) -> Iterator[Case]:
        """Each target's first case, in these episodes alone."""
        ...


def scored_cases(parts: Parts, plan: Plan) -> Iterator[Cases]:
    """All cases, in the sets that go through the passes together.

    In memory, each target is scored once, and dropped before the next. A log in parts is read
    once for each pass, so all targets go together.
    """
    if not isinstance(parts, InMemory):
        yield _Streamed(parts, plan, parts.most_episodes)
        return
    split = _Split.of(parts.log, plan)
    for name in plan.targets:
        cases = [*split.cases(name, parts.most_episodes)]
        cases[0].scored.target.meaning.check()
        yield HeldCases(cases)


def sum_over_parts(
    parts: Parts, task: Callable[[Log], dict[Key, Sum]], by: str | None
) -> dict[Key, Sum]:
    return parts.reduce(task, partial(_merged_within_limit, by))


@dataclass(frozen=True)
class HeldCases:
    cases: Sequence[Case]

    def sum(self, work: Callable[[Case], Sum]) -> dict[Key, Sum]:
        return {case.key: work(case) for case in self.cases}

    def in_sample(self, sample: EpisodeSample) -> Iterator[Case]:
        key, scored, *_ = self.cases[0]
        assert sample.episodes is not None
        yield Case(key, scored if sample.is_whole else scored.take(sample.episodes))


@dataclass(frozen=True)
class _Streamed:
    parts: Parts
    plan: Plan
    most_episodes: int

    def sum(self, work: Callable[[Case], Sum]) -> dict[Key, Sum]:
        task = partial(_on_part, self.plan, self.most_episodes, work)
        return sum_over_parts(self.parts, task, self.plan.options.by)

    def in_sample(self, sample: EpisodeSample) -> Iterator[Case]:
        log, plan = sample.log, self.plan
        behavior = _unremembered(plan.behavior).score(log, behavior=True)
        for name, policy in plan.targets.items():
            target = _unremembered(policy).score(log, behavior=False)
            scored = ScoredLog(log, target, behavior, log.reward, plan.options.gamma)
            yield Case(Key(None, log.reward_names[0], name), scored)


def _unremembered(policy: Policy) -> Policy:
    """What is remembered is by part, and a sample is none."""
    return policy.policy if isinstance(policy, Remembered) else policy


def _on_part(
    plan: Plan, most_episodes: int, work: Callable[[Case], Sum], log: Log
) -> dict[Key, Sum]:
    split = _Split.of(log, plan)
    return {
        case.key: work(case) for name in plan.targets for case in split.cases(name, most_episodes)
    }


def _merged_within_limit(
    by: str | None, first: dict[Key, Sum], second: dict[Key, Sum]
) -> dict[Key, Sum]:
    check_segments(len({key.segment for key in (*first, *second)} - {None}), by)
    return merged(first, second)


@dataclass(frozen=True)
class _Split:
    """What all targets share of one part of a log."""

    plan: Plan
    segments: Sequence[Segment]
    behaviors: Sequence[tuple[Propensities, ...]]
    """For each segment, under the behavior policy and then its refits."""

    @staticmethod
    def of(log: Log, plan: Plan) -> "_Split":
        found = segments(log, plan.options.by)
        fits = [_propensities(each, found, behavior=True) for each in (plan.behavior, *plan.refits)]
        return _Split(plan, found, [*zip(*fits, strict=True)])

    def cases(self, name: str, most_episodes: int) -> Iterable[Case]:
        options, policy = self.plan.options, self.plan.targets[name]
        targets = _propensities(policy, self.segments, behavior=False)
        first = Key(None, self.segments[0].log.reward_names[0], next(iter(self.plan.targets)))
        for segment, target, fits in zip(self.segments, targets, self.behaviors, strict=True):
            unsupported = outside_support(target, fits[0], segment.log)
            for metric, reward in segment.log.rewards.items():
                scored = ScoredLog(
                    segment.log,
                    target,
                    fits[0],
                    reward,
                    options.gamma,
                    options.seed,
                    most_episodes=most_episodes,
                    return_range=options.return_range,
                    unsupported=unsupported,
                )
                key = Key(segment.label, metric, name)
                yield Case(key, scored, fits[1:], is_first=key == first)


def _propensities(
    policy: Policy, split: Sequence[Segment], *, behavior: bool
) -> list[Propensities]:
    """A function sees each row once. For other policies, scoring is as quick as picking rows."""
    whole, is_dear = split[0].log, isinstance(policy, Remembered) or calls_function(policy)
    found = [policy.score(whole, behavior=behavior)]
    for segment in split[1:]:
        if is_dear and segment.episodes is not None:
            found.append(found[0].take(rows_of(whole, segment.episodes)))
        else:
            found.append(policy.score(segment.log, behavior=behavior))
    return found
