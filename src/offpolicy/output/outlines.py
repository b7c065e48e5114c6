"""Each kind of result as tables and sentences, for the terminal and the notebook to lay out."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from offpolicy.diagnostics.weights import Diagnostics
from offpolicy.estimators.direct import MODEL
from offpolicy.evaluation.expectation import Expectation
from offpolicy.evaluation.records import ANY_COLUMN, Comparison, Evaluation, ModelAnswer
from offpolicy.learning.improve import Improvement
from offpolicy.printing.outline import Grid, Item, Line, asides
from offpolicy.printing.words import columns_line, log_size, number, shown, span

_MOST_PAIRS = 15


def _interval_title(level: float, guaranteed: bool = False) -> str:
    return f"{100 * level:g}% interval" + (", guaranteed" if guaranteed else "")


def _verdict(result: Evaluation | Expectation) -> list[Item]:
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
    size = log_size(result.columns, result.episodes, result.steps)
    return f"{size}." if "request" in result.columns else f"{size}, gamma {result.gamma:g}."


def columns_sentence(*results: Evaluation) -> str:
    """Which column played which role, for one target or for several together."""
    used: dict[str, list[str]] = {}
    for result in results:
        for role, names in result.columns.items():
            used[role] = [*dict.fromkeys([*used.get(role, []), *names])]
    unused = set.intersection(*(set(result.unused_columns) for result in results))
    in_order = [name for name in results[0].unused_columns if name in unused]
    any_read = in_order and any(ANY_COLUMN in names for names in used.values())
    named = {role: names for role, names in used.items() if names != [ANY_COLUMN]}
    return columns_line(named, in_order, ", unless by the policy's function" if any_read else "")


def _headline(result: Evaluation, subject: str) -> list[Item]:
    title = _interval_title(result.level, result.guaranteed)
    rows = [
        (subject, number(result.value, result.interval), span(result.interval)),
        ("Logged policy", *shown(result.logged)),
        ("Lift", *shown(result.lift, "+")),
    ]
    if result.model is not None and result.estimator != MODEL.name:
        rows.insert(1, ("  if the model holds", *shown(result.model)))
        rows.append(("  if the model holds", *shown(result.model.lift, "+")))
    return [Grid(("", "value", title), rows, leads=True)]


def _assumed(model: ModelAnswer) -> str:
    """What it assumes, and how far the target goes where the log is thin."""
    return f"{model.assumption} The log is thin for {model.thin:.0%} of the target's decisions."


def _model(result: Evaluation) -> list[Item]:
    if (model := result.model) is None:
        return []
    if result.estimator == MODEL.name:  # The verdict has its reasons.
        return [Line(f"The model assumes: {_assumed(model)}")]
    return [
        Line(f"The {model.kind} model is {model.judgement}. It assumes: {_assumed(model)}"),
        *(Line(reason, "reason") for reason in model.reasons),
    ]


def _each_model(results: Mapping[str, Evaluation]) -> list[Item]:
    models = {name: result.model for name, result in results.items() if result.model}
    if not models:
        return []
    rows = [
        (name, *shown(model), *shown(model.lift, "+"), f"{model.thin:.0%}", model.judgement)
        for name, model in models.items()
    ]
    title = _interval_title(next(iter(results.values())).level)
    assumptions = dict.fromkeys(model.assumption for model in models.values())
    return [
        Grid(
            ("If the model holds", "value", title, "lift", "its interval", "thin", "judged"), rows
        ),
        *(Line(f"It assumes: {each}") for each in assumptions),
        *(Line(f"{name}: {why}", "reason") for name, m in models.items() for why in m.reasons),
    ]


def of_evaluation(result: Evaluation) -> Iterator[list[Item]]:
    yield _headline(result, "Target policy")
    yield [*_verdict(result), Line(result.advice)] if result.advice else _verdict(result)
    yield _model(result)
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
    basis = f"{result.estimator}: {result.basis}"
    signs = [_signs(result.diagnostics)] if result.diagnostics.ess else []
    yield asides(basis, _size(result), columns_sentence(result), *signs, *result.notes)


def _each(kind: str, results: Mapping[Any, Evaluation]) -> list[Item]:
    if not results:
        return []
    rows = [
        (str(name), number(r.value, r.interval), span(r.interval), *shown(r.lift, "+"), r.verdict)
        for name, r in results.items()
    ]
    title = _interval_title(next(iter(results.values())).level)
    return [Grid((kind, "value", title, "lift", "its interval", "verdict"), rows)]


def of_comparison(result: Comparison) -> Iterator[list[Item]]:
    ranked = {name: result[name] for name in result.ranking}
    yield _each("Target", ranked)
    yield [Line(result.statement)]
    yield _each_model(ranked)
    yield [Line(result.model_statement)] if result.model_statement else []
    pairs = [
        (
            f"{d.better} - {d.worse}",
            number(d.value, d.interval, "+"),
            span(d.interval, "+"),
            "yes" if d.told_apart else "by the model" if d.told_apart_by_model else "no",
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
    yield asides(logged, _size(best), columns_sentence(*ranked.values()), *notes)


def of_improvement(result: Improvement) -> Iterator[list[Item]]:
    test = result.evaluation
    yield [Line(result.statement, "reliable" if result.recommended else "plain")]
    if result.changed_states:
        yield _headline(test, "New policy" if result.recommended else "Candidate")
        yield _each("Metric", test.metrics)
        yield _verdict(test)
        yield _model(test)
    details = [
        f"Learned on {result.learning_episodes:,} episodes; it differs from the behavior policy in "
        f"{result.changed_states:,} of {result.states:,} states.",
        f"Held out: {_size(test)}",
        columns_sentence(test),
    ]
    if result.changed_states:
        details.append(_signs(test.diagnostics))
    yield asides(*details, *test.notes)


def of_expectation(result: Expectation) -> Iterator[list[Item]]:
    lows, highs = (np.ravel(end).tolist() for end in result.interval)
    values = [None] * len(lows) if result.value is None else np.ravel(result.value).tolist()
    rows = [
        ("E[f]" if len(lows) == 1 else f"E[f][{i}]", number(value, ends), span(ends))
        for i, (value, ends) in enumerate(zip(values, zip(lows, highs, strict=True), strict=True))
    ]
    yield [Grid(("", "value", _interval_title(result.level)), rows, leads=len(rows) == 1)]
    yield _verdict(result)
    if result.log_value is not None and result.log_interval is not None:
        rows = [
            ("log E[f]", number(result.log_value, result.log_interval), span(result.log_interval))
        ]
        yield (
            [Grid(("", "value", _interval_title(result.level)), rows)]
            if result.out_of_range
            else []
        )
    kind = "self-normalized" if result.self_normalized else "ordinary"
    details = [f"{result.samples:,} samples, {kind}.", f"Of w: {_signs(result.diagnostics)}"]
    if result.term_diagnostics:
        details.append(f"Of |w·f|: {_signs(result.term_diagnostics)}")
    yield asides(*details)
