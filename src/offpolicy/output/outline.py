"""A result as tables and sentences, for the terminal and the notebook to lay out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from offpolicy.estimators.diagnostics import Diagnostics
from offpolicy.evaluation.results import Comparison, Evaluation
from offpolicy.learning.control import Control
from offpolicy.learning.improve import Improvement
from offpolicy.output.words import number, shown, span
from offpolicy.support.errors import counted

_MOST_PAIRS = 15
_CURVE_ROWS = 10


@dataclass(frozen=True)
class Grid:
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    leads: bool = False
    """Its first row is the answer."""


@dataclass(frozen=True)
class Line:
    text: str
    role: str = "plain"
    """"plain", "aside", "reason", or a verdict."""


Item = Grid | Line


def outline(result: Any) -> list[list[Item]]:
    """Sections of a result."""
    if isinstance(result, Evaluation):
        sections = _evaluation(result)
    elif isinstance(result, Comparison):
        sections = _comparison(result)
    elif isinstance(result, Improvement):
        sections = _improvement(result)
    elif isinstance(result, Control):
        sections = _control(result)
    else:
        sections = _expectation(result)
    return [section for section in sections if section]


def _interval_title(level: float, guaranteed: bool = False) -> str:
    return f"{100 * level:g}% interval" + ", guaranteed" * guaranteed


def _verdict(result: Any) -> list[Item]:
    reasons = [Line(reason, "reason") for reason in result.reasons]
    return [Line(f"Verdict: {result.verdict}", result.verdict), *reasons]


def _signs(signs: Diagnostics) -> str:
    share = "none" if signs.max_weight_share is None else f"{signs.max_weight_share:.1%}"
    k = "cannot tell" if signs.pareto_k is None else f"{signs.pareto_k:.2f}"
    return (
        f"Effective sample size {signs.ess:,.{0 if signs.ess >= 100 else 2}f}, mean weight "
        f"{signs.mean_weight:.3g}, heaviest {share}, Pareto k {k}."
    )


def _size(result: Evaluation) -> str:
    sizes = counted(result.episodes, "episode"), counted(result.steps, "step")
    return f"{sizes[0]}, {sizes[1]}, gamma {result.gamma:g}."


def _headline(result: Evaluation, subject: str) -> list[Item]:
    title = _interval_title(result.level, result.guaranteed)
    rows = [
        (subject, number(result.value, result.interval), span(result.interval)),
        ("Logged policy", *shown(result.logged)),
        ("Lift", *shown(result.lift, "+")),
    ]
    return [Grid(("", "value", title), rows, leads=True)]


def _evaluation(result: Evaluation) -> Iterator[list[Item]]:
    yield _headline(result, "Target policy")
    yield _verdict(result)
    if result.verdict != "reliable" and result.influential:
        heavy = [
            (e.place, f"{e.weight_share:.1%}", number(e.episode_return), number(e.without))
            for e in result.influential
        ]
        yield [Grid(("Most influential", "weight", "return", "wis without these"), heavy)]
    estimates = [(name, *shown(estimate)) for name, estimate in result.estimates.items()]
    yield [Grid(("Estimator", "value", _interval_title(result.level)), estimates)]
    yield _each("Metric", result.metrics)
    yield _each("Segment", result.segments)
    asides = [f"{result.estimator}: {result.basis}", _size(result), _signs(result.diagnostics)]
    yield [Line(text, "aside") for text in (*asides, *result.notes)]


def _each(kind: str, results: Mapping[Any, Evaluation]) -> list[Item]:
    if not results:
        return []
    rows = [
        (str(name), number(r.value, r.interval), span(r.interval), *shown(r.lift, "+"), r.verdict)
        for name, r in results.items()
    ]
    title = _interval_title(next(iter(results.values())).level)
    return [Grid((kind, "value", title, "lift", "its interval", "verdict"), rows)]


def _comparison(result: Comparison) -> Iterator[list[Item]]:
    ranked = {name: result[name] for name in result.ranking}
    yield _each("Target", ranked)
    yield [Line(result.statement)]
    pairs = [
        (
            f"{d.better} - {d.worse}",
            number(d.value, d.interval, "+"),
            span(d.interval, "+"),
            "yes" if d.told_apart else "no",
        )
        for d in result.differences[:_MOST_PAIRS]
    ]
    yield [Grid(("Difference", "value", "joint interval", "told apart"), pairs)] if pairs else []
    yield [Line(f"{name}: {why}", "reason") for name, r in ranked.items() for why in r.reasons]
    for kind, parts in (("Metric", result.metrics), ("Segment", result.segments)):
        for label, part in parts.items():
            yield [
                *_each(f"{kind} {label}", {n: part[n] for n in part.ranking}),
                Line(part.statement),
            ]
    best = ranked[result.ranking[0]]
    logged = "The logged policy earned {} ({}).".format(*shown(best.logged))
    notes = dict.fromkeys(note for each in ranked.values() for note in each.notes)
    yield [Line(text, "aside") for text in (logged, _size(best), *notes)]


def _improvement(result: Improvement) -> Iterator[list[Item]]:
    test = result.evaluation
    yield [Line(result.statement, "reliable" if result.recommended else "plain")]
    if result.changed_states:
        yield _headline(test, "New policy" if result.recommended else "Candidate")
        yield _each("Metric", test.metrics)
        yield _verdict(test)
    asides = [
        f"Learned on {result.learning_episodes:,} episodes; it differs from the behavior policy in "
        f"{result.changed_states:,} of {result.states:,} states.",
        f"Held out: {_size(test)}",
        *[_signs(test.diagnostics)] * bool(result.changed_states),
    ]
    yield [Line(text, "aside") for text in (*asides, *test.notes)]


def _control(result: Control) -> Iterator[list[Item]]:
    curve = result.curve.with_columns(count=pl.col("episodes").diff().fill_null(pl.col("episodes")))
    part = pl.int_range(pl.len()) * _CURVE_ROWS // pl.len()
    means = (pl.col("mean_return", "greedy_value") * pl.col("count")).sum() / pl.sum("count")
    coarse = curve.group_by(part=part, maintain_order=True).agg(pl.last("episodes"), means)
    rows = [(f"{count:,}", *map(number, values)) for _, count, *values in coarse.iter_rows()]
    yield [Grid(("Episodes", "behavior's mean return", "greedy value by Q"), rows)]
    visited = result.q.drop_nulls("value")["state"].n_unique()
    asides = [
        f"{result.env}, method {result.method}, epsilon {result.epsilon:g}, gamma "
        f"{result.gamma:g}: {result.episodes:,} episodes, {result.steps:,} steps.",
        f"{visited:,} of {result.q['state'].n_unique():,} states have an estimate; in any others "
        "the policy is uniform.",
    ]
    if result.truncated:
        asides.append(f"{result.truncated:,} episodes were cut off, and completed from Q.")
    yield [Line(text, "aside") for text in asides]


def _expectation(result: Any) -> Iterator[list[Item]]:
    lows, highs = (np.ravel(end).tolist() for end in result.interval)
    values = [None] * len(lows) if result.value is None else np.ravel(result.value).tolist()
    rows = [
        ("E[f]" if len(lows) == 1 else f"E[f][{i}]", number(value, ends), span(ends))
        for i, (value, ends) in enumerate(zip(values, zip(lows, highs, strict=True), strict=True))
    ]
    yield [Grid(("", "value", _interval_title(result.level)), rows, leads=len(rows) == 1)]
    yield _verdict(result)
    kind = "self-normalized" if result.self_normalized else "ordinary"
    asides = [f"{result.samples:,} samples, {kind}.", f"Of w: {_signs(result.diagnostics)}"]
    if result.term_diagnostics:
        asides.append(f"Of |w·f|: {_signs(result.term_diagnostics)}")
    yield [Line(text, "aside") for text in asides]
