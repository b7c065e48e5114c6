"""The passes over a log, each for all targets, metrics and segments at once."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from offpolicy.engines.parts import Parts
from offpolicy.estimators.case import Case, groups
from offpolicy.estimators.counts import Counts, Tally, block_rows
from offpolicy.estimators.critics import Critic, OwnCritic, Prepared, TabularCritic
from offpolicy.estimators.guarantee import Guarantee
from offpolicy.estimators.learners import TooFewToFit
from offpolicy.estimators.series import Unsettled
from offpolicy.estimators.summary import Needs, Summary, merged, summarize
from offpolicy.estimators.unlogged import Unlogged
from offpolicy.evaluation.question import Question
from offpolicy.evaluation.results import Label
from offpolicy.kernels.model import FOLDS
from offpolicy.log.cells import Locate, as_text
from offpolicy.log.labels import Labels, canonical
from offpolicy.log.log import Block, Log
from offpolicy.policies.scores import Policy
from offpolicy.policies.table import PolicyTable
from offpolicy.support.errors import InputError

Found = TypeVar("Found")

MOST_SEGMENTS = 1000


class ModelLimits(NamedTuple):
    pairs: int
    transitions: int
    work: float
    """Multiplications allowed for solving the model once."""


# `auto` does without a model that would cost far more than the rest; one asked for by name may.
AUTO_LIMITS = ModelLimits(200_000, 5_000_000, 3e8)
NAMED_LIMITS = ModelLimits(5_000_000, 15_000_000, 2e10)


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
        for segment, part in _segments(log, self.question.by):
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
        _check_segments(len({key.segment for key in (*first, *second)} - {None}), self.question.by)
        return merged(first, second)


def fit_models(parts: Parts, job: Job) -> dict[Key, dict[str, TabularCritic]]:
    """The first pass, if any estimator can use a tabular model."""
    question, has_state = job.question, "state" in parts.layout.roles
    named = ["mis"] * question.asks("mis")
    named += ["model"] * (question.asks("model") or (question.asks("dr", "wdr") and not job.critic))
    if named and not has_state:
        advice = "Name it with --column state=NAME; dr and wdr can use --features instead."
        raise parts.layout.missing("state column to fit a model to", advice)
    limits = dict.fromkeys(named, NAMED_LIMITS)
    if question.automatic and has_state and any(p.complete for p in job.targets.values()):
        limits.setdefault("model", AUTO_LIMITS)
    if not limits:
        return {}
    return {
        key: {
            name: critic
            for name, tally in tallies.by_name.items()
            if (critic := _fitted(name, tally, question.gamma, limits[name])) is not None
        }
        for key, tallies in job.run(parts, partial(_count, limits)).items()
    }


@dataclass(frozen=True)
class _Tallies:
    by_name: dict[str, Tally]

    def __add__(self, other: "_Tallies") -> "_Tallies":
        return _Tallies(merged(self.by_name, other.by_name))


def _count(limits: Mapping[str, ModelLimits], job: Job, key: Key, case: Case) -> _Tallies:
    log, tallies = case.log, {}
    for name, limit in limits.items():
        if name == "model" and not (case.target.complete and log.has("action")):
            if limit is NAMED_LIMITS:
                raise incomplete_target()
            continue

        def count(block: Block, name: str = name, limit: ModelLimits = limit) -> Tally:
            chances = case.target.probabilities(block.rows), case.behavior.probabilities(block.rows)
            fold, reward = groups(log, block, case.seed) % FOLDS, case.reward[block.rows]
            counts = Counts.of(log, block, fold, chances, reward, by_ratio=name == "mis")
            return Tally((counts,), limit.pairs, limit.transitions).bounded()

        blocks = case.over_blocks(count, block_rows(log, by_ratio=name == "mis"))
        tallies[name] = next(blocks)
        while tallies[name].parts and (tally := next(blocks, None)) is not None:
            tallies[name] += tally
    return _Tallies(tallies)


def incomplete_target() -> InputError:
    return InputError(
        "A model needs the logged actions and the target's probability of every action, not only "
        "of the logged one. Give the target as a table, or with --target columns:PREFIX."
    )


def _fitted(name: str, tally: Tally, gamma: float, limit: ModelLimits) -> TabularCritic | None:
    try:
        if (counts := tally.total()) is not None:
            if not counts.begun.any():
                return None
            return TabularCritic.of(counts, gamma, limit.work, pooled=name == "mis")
    except Unsettled:
        pass
    if limit is AUTO_LIMITS:
        return None
    raise InputError(
        f"This log is too large for a tabular model: the limits are {limit.pairs:,} pairs of state "
        f"and action, {limit.transitions:,} distinct transitions, and {limit.work:.0e} transitions "
        "times steps. Use coarser states, --features, or a sampling estimator."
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
    return Findings(
        summarize(case, needs, _outside(job.targets[key.target], job.behavior, case.log)),
        case.target.complete,
        case.log.notes,
        Unlogged.of(case),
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


def _segments(log: Log, by: str | None) -> Iterator[tuple[Label | None, Log]]:
    """The whole log, then each segment. An episode belongs where its first row does."""
    yield None, log
    if by is None:
        return
    labels = log.rows.take(log.starts[:-1]).read(log.rows.named(by, "--by"), _with_gaps)
    _check_segments(len(labels.seen), by)
    order = np.argsort(labels.codes, kind="stable")
    bounds = np.cumsum(np.bincount(labels.codes)[labels.present])[:-1]
    for label, episodes in zip(labels.seen, np.split(order, bounds), strict=True):
        yield as_label(label), log.take(episodes)


def _with_gaps(column: pl.Series, locate: Locate) -> Labels:
    if column.null_count() or column.dtype.is_float() or column.dtype == pl.String:
        column = as_text(canonical(column)).fill_null("(empty)")
    return Labels.of(column, locate)


def _check_segments(count: int, by: str | None) -> None:
    if count > MOST_SEGMENTS:
        raise InputError(
            f"--by {by} makes more than {MOST_SEGMENTS:,} segments, which is the limit. "
            "Group its values into fewer."
        )


def as_label(key: Label) -> Label:
    """A whole number as one, whether or not its neighbors in this part of the log are text."""
    is_number = isinstance(key, str) and key.removeprefix("-").isdecimal() and str(int(key)) == key
    return int(key) if is_number else key
