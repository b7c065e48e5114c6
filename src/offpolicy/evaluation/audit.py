"""An audit: the checks of reading and the tests of probabilities, with no target."""

import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from offpolicy.diagnostics.probabilities.checks import Checked, Name, check
from offpolicy.diagnostics.probabilities.evidence import Evidence, gather
from offpolicy.engines.opening import ENGINES, open_parts
from offpolicy.engines.parts import Parts
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.provenance import columns_used, recipe
from offpolicy.evaluation.segments import segments_to_test
from offpolicy.formats import collect, open_tables
from offpolicy.log.layout import Files, Layout, ReadOptions
from offpolicy.log.log import Log
from offpolicy.policies.forms import columns_wanted, is_estimate, needs_whole_log, parse
from offpolicy.policies.propensities import Policy
from offpolicy.sums.endings import Endings
from offpolicy.support.errors import InputError, one_of

Outcome = Literal["passed", "failed", "not tested"]

# From a part of the log to its evidence; and sentences about how the behavior was understood.
_Gatherer = tuple[Callable[[Log], Any] | None, tuple[str, ...]]

_PROBABILITY_ROLES = ("behavior_prob", "behavior_logp", "treatment_prob", "inverse_prob")
_READING = "The columns' roles, cells, ids, order and endings are clear and consistent."
# For each test, what it asks of the log, and what it needs.
_TESTS: dict[Name, tuple[str, str]] = {
    "actions": ("No action is taken more often than its probabilities allow.", "actions"),
    "calibration": (
        "Likelier actions are taken as much more often as is claimed.",
        "two actions, probabilities above 0.5, every action's probability, or candidates' scores",
    ),
    "candidates": (
        "One over the probability averages no more than the number of candidates.",
        "a candidates column",
    ),
    "states": ("The counts fit in each state.", "actions, and states that recur"),
    "steps": (
        "The counts fit at each step.",
        "episodes of several steps, and at most 2,048 actions",
    ),
    "time": (
        "The counts fit in each period.",
        "actions, and a time in every row: --column time=NAME",
    ),
    "segments": ("The counts fit in each segment.", "--by, with a column known before the action"),
    "rounding": ("Rounding cannot move an estimate by much.", "probabilities"),
}
_LENGTHS = "Lists do not end where they earn."


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    detail: str
    """What it asks of the log, or why it could not be run."""


@dataclass(frozen=True, repr=False)
class Audit:
    """What a log shows against its own probabilities, and against the way it was read."""

    passed: bool
    findings: list[str]
    """Each fault, with its likely cause and what to do. Empty if the log passed."""
    checks: list[Check]
    notes: list[str]
    """How the log was understood, and what could not be tested."""
    episodes: int | None
    """None, like `steps`, if reading refused the log."""
    steps: int | None
    columns: dict[str, list[str]]
    unused_columns: list[str]
    run: dict[str, Any]


@dataclass(frozen=True)
class _Seen:
    episodes: int
    steps: int
    notes: tuple[str, ...]
    evidence: Any
    """`Evidence`, or that of lists. None without a behavior policy."""

    def __add__(self, other: "_Seen") -> "_Seen":
        return _Seen(
            self.episodes + other.episodes,
            self.steps + other.steps,
            tuple(dict.fromkeys(self.notes + other.notes)),
            self.evidence and self.evidence + other.evidence,
        )


def run_audit(source: object, behavior: Any, options: Options, reading: ReadOptions) -> Audit:
    if is_estimate(behavior):
        raise InputError(
            "An estimate is fitted to the log's actions, so they cannot refute it. Leave out "
            "--behavior to run the other checks."
        )
    one_of("engine", reading.engine or "auto", ENGINES)
    named = [options.by] if options.by else []
    reading = replace(reading, wanted=columns_wanted([behavior], named))
    with ExitStack() as cleanup:
        try:
            whole = partial(needs_whole_log, [behavior])
            opening = open_parts(source, reading, needs_whole=whole, whole_clusters=False)
            parts = cleanup.enter_context(opening)
        except InputError as refusal:
            layout = _readable(source, reading, refusal)
            if reading.engine in ("stream", "ray") and whole(layout):
                raise
            return _refused(refusal, layout, behavior, options)
        layout = parts.layout
        if options.by and layout.find(options.by) is None:
            raise layout.missing(f"column {options.by!r} for --by", "Check its spelling.")
        # A policy that cannot be used is the caller's error, and no finding about the log.
        given = None if behavior is None else _gatherer(behavior, parts, options.by)
        try:
            gatherer, notes = given or _own_gatherer(parts, options.by)
            seen = parts.reduce(partial(_look, gatherer), operator.add)
        except InputError as refusal:
            return _refused(refusal, _readable(source, reading, refusal), behavior, options)

    checked, obstacle = _checked(seen.evidence, layout, options.by)
    columns, unused = columns_used(layout, options, {"behavior": behavior})
    return Audit(
        passed=not checked.doubts,
        findings=[doubt.reason for doubt in checked.doubts],
        checks=[Check("reading", "passed", _READING), *_checks(checked, obstacle)],
        notes=[*filter(None, [obstacle]), *checked.notes, *seen.notes, *notes],
        episodes=seen.episodes,
        steps=seen.steps,
        columns=columns,
        unused_columns=unused,
        run=_recipe(layout, behavior, options),
    )


def _gatherer(behavior: Any, parts: Parts, by: str | None) -> _Gatherer:
    if not parts.layout.has_lists:
        policy, notes = parse(behavior, "behavior", parts)
        return partial(_evidence, policy, by), notes
    from offpolicy.evaluation.lists.evidence import gather_evidence
    from offpolicy.policies.lists.forms import parse as parse_for_lists

    of_lists, notes = parse_for_lists(behavior, "behavior", parts)
    return partial(gather_evidence, of_lists, by), notes


def _own_gatherer(parts: Parts, by: str | None) -> _Gatherer:
    has_own = parts.layout.has_slot_rows or parts.layout.columns_of(*_PROBABILITY_ROLES)
    return _gatherer(None, parts, by) if has_own else (None, ())


def _evidence(behavior: Policy, by: str | None, log: Log) -> Evidence:
    return gather(log, behavior.score(log, behavior=True), segments_to_test(log, by))


def _look(gatherer: Callable[[Log], Any] | None, log: Log) -> _Seen:
    # Columns are checked when they are first used.
    _: object = log.sample_weights, log.units
    if log.layout.has_lists:
        lengths = np.diff(log.lists.starts)
    else:
        _ = log.rewards, log.target, log.endings
        lengths = np.diff(log.starts)
    size = Endings.of(lengths, None, log.counts)
    return _Seen(size.episodes, size.steps, log.notes, gatherer and gatherer(log))


def _checked(evidence: Any, layout: Layout, by: str | None) -> tuple[Checked, str | None]:
    """The tests' results, and why no probability could be tested, if none could."""
    if evidence is None:
        advice = "Name them with --column behavior_prob=NAME, or give the policy with --behavior."
        if layout.has_lists:
            advice = "Give the policy by the candidates' scores, as in --behavior softmax:COLUMN."
        return Checked(), f"The log has no probabilities, so none could be tested. {advice}"
    if layout.has_lists:
        return evidence.check(by), None
    obstacle = "Densities have no counts to test. Evaluating a target tests them, by its weights."
    return check(evidence, by), obstacle if evidence.continuous else None


def _checks(checked: Checked, obstacle: str | None) -> Iterator[Check]:
    tests = dict(_TESTS)
    if "lengths" in checked.tested:
        tests["lengths"] = _LENGTHS, ""
    for name, (asks, needs) in tests.items():
        if name in checked.tested:
            yield Check(name, "failed" if name in checked.failed else "passed", asks)
        else:
            yield Check(name, "not tested", f"Needs {'probabilities' if obstacle else needs}.")


def _readable(source: object, reading: ReadOptions, refusal: InputError) -> Layout:
    """The layout of a log that was refused for what its rows mean. Other refusals are raised."""
    if isinstance(source, Log):
        return source.layout
    try:
        tables = open_tables(
            source, format=reading.format, columns=reading.columns, encoding=reading.encoding
        )
        layout = Files.of(tables, reading).layout
        filled = [collect(table, table.frame.select(pl.all().count())) for table in tables]
    except InputError:
        raise refusal from None
    if not any(any(counts.row(0)) for counts in filled):
        raise refusal
    return layout


def _refused(refusal: InputError, layout: Layout, behavior: Any, options: Options) -> Audit:
    columns, unused = columns_used(layout, options, {"behavior": behavior})
    waiting = [Check(name, "not tested", "Needs a log that can be read.") for name in _TESTS]
    return Audit(
        passed=False,
        findings=[str(refusal)],
        checks=[Check("reading", "failed", _READING), *waiting],
        notes=[],
        episodes=None,
        steps=None,
        columns=columns,
        unused_columns=unused,
        run=_recipe(layout, behavior, options),
    )


def _recipe(layout: Layout, behavior: Any, options: Options) -> dict[str, Any]:
    """An audit draws nothing at random, so it has no seed."""
    run = recipe(layout, behavior, options)
    return {name: value for name, value in run.items() if name != "seed"}
