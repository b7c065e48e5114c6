"""Several targets side by side: their ranking and differences, with their metrics and segments."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, TypeVar

from offpolicy.evaluation.advice import to_tell_lift_from_zero
from offpolicy.evaluation.answer import Answer
from offpolicy.evaluation.cases import Key
from offpolicy.evaluation.records import Comparison, Difference, Evaluation, Label
from offpolicy.intervals.differences import simultaneous_stretch
from offpolicy.support.errors import counted

Nested = TypeVar("Nested", Evaluation, Comparison)

_MOST_NAMED = 5


def compared(answers: Mapping[Key, Answer], results: Mapping[Key, Evaluation]) -> Comparison:
    """That of the whole log and its first metric, with all the others attached."""
    keys: dict[tuple[Label | None, str], list[Key]] = {}
    for key in results:
        keys.setdefault((key.segment, key.metric), []).append(key)
    metrics = [metric for segment, metric in keys if segment is None]
    labels = {segment for segment, _ in keys if segment is not None}

    def of_metric(segment: Label | None, metric: str) -> Comparison:
        own = keys[segment, metric]
        return _ranked({k.target: answers[k] for k in own}, {k.target: results[k] for k in own})

    def of_segment(segment: Label | None) -> Comparison:
        found = {metric: of_metric(segment, metric) for metric in metrics}
        return _nested(found[metrics[0]], "metrics", found if len(found) > 1 else {})

    in_order = sorted(labels, key=lambda label: (isinstance(label, str), label))
    return _nested(of_segment(None), "segments", {label: of_segment(label) for label in in_order})


def _ranked(answers: Mapping[str, Answer], results: dict[str, Evaluation]) -> Comparison:
    values = {name: -math.inf if r.value is None else r.value for name, r in results.items()}
    ranking = sorted(values, key=lambda name: -values[name])
    pairs = list(combinations(ranking, 2))
    level = next(iter(results.values())).level
    if len(results) > 1:
        results = _with_joint_lifts(answers, results, level)
    bands = [answers[better].minus(answers[worse]) for better, worse in pairs]
    stretch, differences = simultaneous_stretch(bands, level), []
    for (better, worse), band in zip(pairs, bands, strict=True):
        bounds = None
        if results[better].guaranteed:
            each_level = 1 - (1 - level) / len(ranking)
            first, second = (answers[name].value(each_level).interval for name in (better, worse))
            bounds = first[0] - second[1], first[1] - second[0]
        found = answers[better].reported(band.stretched(stretch), level, bounds)
        apart = found.value is not None and found.interval[0] > 0
        differences.append(Difference(better, worse, found.value, found.interval, apart))
    statement = _statement(ranking, differences, results, level)
    differences = _with_models(differences, answers, results, level)
    by_model = _model_statement(differences, results)
    return Comparison(ranking, statement, differences, level, results, by_model)


def _with_models(
    differences: Sequence[Difference],
    answers: Mapping[str, Answer],
    results: Mapping[str, Evaluation],
    level: float,
) -> list[Difference]:
    bands = {
        place: band
        for place, pair in enumerate(differences)
        if (results[pair.better].model or results[pair.worse].model)
        and (band := answers[pair.better].model_minus(answers[pair.worse])) is not None
    }
    stretch, found = simultaneous_stretch([*bands.values()], level), [*differences]
    for place, band in bands.items():
        gap = answers[found[place].better].reported(band.stretched(stretch), level)
        apart = gap.value is not None and not gap.interval[0] <= 0 <= gap.interval[1]
        found[place] = replace(found[place], model=gap, told_apart_by_model=apart)
    return found


def _model_statement(
    differences: Sequence[Difference], results: Mapping[str, Evaluation]
) -> str | None:
    if not (pairs := [each for each in differences if each.model is not None]):
        return None
    orders = [
        (pair.better, pair.worse) if pair.model.interval[0] > 0 else (pair.worse, pair.better)
        for pair in pairs
        if pair.model is not None and pair.told_apart_by_model
    ]
    statement = f"The model tells {len(orders):,} of {counted(len(pairs), 'pair')} apart"
    for name, wins in Counter(better for better, _ in orders).items():
        if wins == len(results) - 1:
            statement += f", and puts {name} above the rest"
    doubted = [name for name, each in results.items() if each.model and each.model.reasons]
    doubt = f" It is doubtful for {_some(doubted)}." if doubted else ""
    return f"{statement}, if its assumption holds.{doubt}"


def _with_joint_lifts(
    answers: Mapping[str, Answer], results: Mapping[str, Evaluation], level: float
) -> dict[str, Evaluation]:
    """The best of many lifts is luckier than one alone, so their intervals must hold together."""
    bands = {name: answer.minus(None) for name, answer in answers.items()}
    stretch, joint = simultaneous_stretch([*bands.values()], level), {}
    for name, answer in answers.items():
        lift = answer.lift(bands[name].stretched(stretch), level, among=len(answers))
        advice = to_tell_lift_from_zero(lift, bands[name].lasting, answer.estimates.sums, level)
        joint[name] = replace(
            results[name], lift=lift, advice=advice.sentence, episodes_needed=advice.episodes
        )
    return joint


def _statement(
    ranking: Sequence[str],
    differences: Sequence[Difference],
    results: Mapping[str, Evaluation],
    level: float,
) -> str:
    lacking = [name for name in ranking if results[name].value is None]
    finding = _finding(ranking[0], differences, level)
    if not lacking or not differences:
        return finding
    return f"{finding} There is no value, and so no rank, for {_some(lacking)}."


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _finding(best: str, differences: Sequence[Difference], level: float) -> str:
    if not differences:
        return "There is only one target."
    count = len(differences)
    apart = sum(each.told_apart for each in differences)
    allowing = f" at {100 * level:g}%"
    if count > 1:
        allowing += f", allowing for {count:,} comparisons"
    if not apart:
        return f"The log does not tell these targets apart{allowing}."
    lead = f"{best} is better than {'every other target' if count > 1 else differences[0].worse}"
    if rivals := [
        each.worse for each in differences if each.better == best and not each.told_apart
    ]:
        lead = f"{best} ranks first, but is not told apart from {_some(rivals)}"
    tally = f" {apart:,} of {count:,} pairs are told apart." if count > 1 else ""
    return f"{lead}{allowing}.{tally}"


def _nested(whole: Comparison, field: str, parts: Mapping[Any, Comparison]) -> Comparison:
    """`whole` with its metrics or segments attached, and each target's attached to that target."""
    if not parts:
        return whole

    def attached(result: Nested, pick: Callable[[Comparison], Nested]) -> Nested:
        extra: dict[str, Any] = {field: {label: pick(part) for label, part in parts.items()}}
        return replace(result, **extra)

    results = {
        name: attached(result, operator.itemgetter(name)) for name, result in whole.results.items()
    }
    return attached(replace(whole, results=results), lambda part: part)
