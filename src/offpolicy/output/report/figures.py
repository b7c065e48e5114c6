"""Which plots a report shows, each with a caption that says how to read it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from markupsafe import Markup

from offpolicy.evaluation.records import Comparison, Evaluation
from offpolicy.output.plots import intervals, paths, weights
from offpolicy.output.replay import Replay
from offpolicy.output.report.drawing import as_svg
from offpolicy.printing.words import percent, unit
from offpolicy.support.errors import counted

_HEIGHT = 2.9


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    svg: Markup


@dataclass(frozen=True)
class Figures:
    answer: Picture
    estimates: Picture
    parts: Picture | None
    """Differences between targets, or an evaluation's segments."""
    evidence: list[Picture]
    """None of these can be drawn without the log's rows."""


def of(result: Evaluation | Comparison) -> Figures:
    reference = "The dashed line is what the logged policy earned."
    parts = None
    if isinstance(result, Comparison):
        lead, count = result[result.ranking[0]], len(result.ranking)
        answer = _rows(
            intervals.comparison, result, count + 1, "The policies, best first", reference
        )
        if pairs := len(result.differences):
            caption = "Two policies are told apart where their interval clears 0."
            parts = _rows(intervals.differences, result, pairs, "Differences", caption)
    else:
        lead = result
        answer = _rows(intervals.answer, result, 3, f"Reward per {unit(result.columns)}", reference)
        if count := len(result.segments):
            caption = "Right of 0, the target earns more. Each interval holds by itself."
            parts = _rows(intervals.segments, result, count, "Lift by segment", caption)
    caption = (
        "The answer is at the top. The others should overlap it; an arrow marks an interval that "
        "runs out of view."
    )
    estimates = Picture(
        "Do the estimators agree?", caption, as_svg(partial(intervals.estimates, lead), _HEIGHT)
    )
    return Figures(answer, estimates, parts, [*_evidence(Replay(lead))] if lead.inputs else [])


def _rows(plot: Callable[..., Any], result: object, rows: int, title: str, caption: str) -> Picture:
    return Picture(title, caption, as_svg(partial(plot, result), intervals.height_for(rows)))


def _evidence(replay: Replay) -> Iterator[Picture]:
    def picture(plot: Callable[..., Any], title: str, caption: str) -> Picture:
        return Picture(title, caption, as_svg(partial(plot, replay), _HEIGHT))

    result, signs = replay.result, replay.result.diagnostics
    alone = "" if replay.estimator == result.estimator else f" This uses {replay.estimator} alone."
    if signs.ess > 0:
        yield picture(
            paths.convergence,
            "Has the estimate settled?",
            "It should steady as episodes accumulate, inside a narrowing interval. A jump marks "
            f"one heavy episode.{alone}",
        )
    sampled = ""
    if replay.mixed_part < 1:
        sampled = (
            f" It is drawn from a random {percent(replay.mixed_part)} of the episodes, "
            "which gives wider intervals than the whole log and may leave out rare ones."
        )
    yield picture(
        paths.mixing,
        "Would a smaller change be easier to judge?",
        "The target is at the left and the logged policy at the right. Between them are policies "
        f"that follow one or the other at random at each step.{alone}{sampled}",
    )
    if signs.max_weight_share is not None:
        yield picture(
            weights.weights,
            "How uneven are the weights?",
            "An episode's weight is how many times likelier it is under the target. Where the "
            "line stands over next to no gray, few episodes carry the answer.",
        )
        yield picture(
            weights.concentration,
            "Do a few episodes decide it?",
            f"The heaviest of {counted(result.episodes, 'episode')} holds "
            f"{percent(signs.max_weight_share)} of all weight. The nearer the dashed line, the "
            "better.",
        )
    if result.steps > result.episodes:
        yield picture(
            weights.ess_by_step,
            "How far into an episode does the evidence reach?",
            "How many episodes the log is worth, step by step. Rewards that come after the line "
            "falls below the dotted one are hard to judge by sampling.",
        )
