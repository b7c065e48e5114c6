"""From the findings of the passes to results."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import ndtri

from offpolicy.estimators.assessment import Assessment
from offpolicy.estimators.auto import Choice, choose, q_is_tainted
from offpolicy.estimators.diagnostics import diagnose
from offpolicy.estimators.extent import hull
from offpolicy.estimators.intervals import Band, Interval, quantile
from offpolicy.estimators.verdict import Doubt, doubts_about, verdict_of
from offpolicy.evaluation.passes import Findings
from offpolicy.evaluation.question import ASSUMPTIONS, CLASSIC, Question
from offpolicy.evaluation.results import Comparison, Difference, Estimate, Evaluation, Inputs
from offpolicy.support.errors import counted


@dataclass(frozen=True)
class Setting:
    """What all cases of one run share."""

    question: Question
    notes: tuple[str, ...]
    estimated: bool
    """The behavior policy is an estimate."""
    skipped: int


class Answer:
    """One target's answer for one metric and segment."""

    def __init__(self, assessment: Assessment, findings: Findings, setting: Setting) -> None:
        self.assessment, self.findings, self.setting = assessment, findings, setting
        self.question, self.summary = setting.question, findings.summary

    @cached_property
    def choice(self) -> Choice:
        return choose(self.assessment)

    def band_of(self, name: str) -> Band:
        return self.choice.band if name == "auto" else self.assessment.band(name)

    @cached_property
    def band(self) -> Band:
        """The headline's. An ordinary estimate of 0 from no weight at all is no answer."""
        name = self.question.headline
        if name in self.assessment.models or self.summary.streams["reward"].by_step[0].any():
            return self.band_of(name)
        return self.assessment.band("wis")

    def minus(self, other: "Answer | None") -> Band:
        """The difference from another target, or from the logged policy."""
        logged = self.assessment.logged
        unlike = self.assessment.unlike(other.assessment if other else None)
        band = self.band.minus(other.band if other else logged, unlike)
        if self.question.headline != "auto":
            return band
        # A model's corrections do not cancel between similar policies, as plain weights do.
        plain = self.choice.plain.minus(other.choice.plain if other else logged, unlike)
        return plain.moved_to(band.value) if plain.width() < 0.85 * band.width() else band

    def interval(self, level: float) -> Interval:
        guarantee = self.findings.guarantee
        return _estimate(
            self.band, level, guarantee.interval(level) if guarantee else None
        ).interval

    def evaluation(
        self, notes: Sequence[str], run: dict[str, Any], inputs: Inputs | None
    ) -> Evaluation:
        question, assessment, endings = self.question, self.assessment, self.summary.endings
        level, headline, guarantee = question.level, question.headline, self.findings.guarantee
        names = question.estimators or ("auto", *CLASSIC, *self._fitted_names())
        estimates = {name: _estimate(self.band_of(name), level) for name in names}
        lift = _estimate(
            self.minus(None), level, guarantee.lift_interval(level) if guarantee else None
        )
        signs = diagnose(assessment.evidence, assessment.outside)
        influential = self.summary.suspects.ranked(self.summary.episodes)
        sampled = self.choice.sampled if headline == "auto" else headline
        doubts = [
            *doubts_about(
                assessment,
                signs,
                influential,
                has_value=self.band.value is not None,
                per_decision=sampled not in ("ois", "wis"),
            )
        ]
        doubts += self._contradictions()
        sensitivity = self._sensitivity(lift) if self.setting.estimated else None
        if self.setting.estimated:
            doubts.append(Doubt(False, _rests_on_estimate(sensitivity)))
        verdict, reasons = verdict_of(doubts)
        return Evaluation(
            value=self.band.value,
            interval=self.interval(level),
            estimator=headline,
            verdict=verdict,
            reasons=reasons,
            episodes=endings.episodes,
            steps=endings.steps,
            gamma=question.gamma,
            level=level,
            estimates=estimates,
            diagnostics=signs,
            logged=_estimate(assessment.logged, level),
            lift=lift,
            basis=self.choice.basis if headline == "auto" else ASSUMPTIONS[headline],
            assumptions={name: ASSUMPTIONS[name] for name in names},
            notes=[
                *self.findings.notes,
                *self.setting.notes,
                *notes,
                *self._notes(estimates[headline]),
            ],
            influential=influential,
            return_range=assessment.allowance.likely,
            guaranteed=guarantee is not None,
            time_limit=endings.time_limit,
            unfinished=endings.unfinished,
            skipped=self.setting.skipped,
            sensitivity=sensitivity,
            run=run,
            inputs=inputs,
        )

    def _contradictions(self) -> Iterator[Doubt]:
        """Where a model or a Q says something that plain sampling rules out."""
        assessment, value, question = self.assessment, self.band.value, self.question
        if (question.features or question.q is not None) and q_is_tainted(assessment):
            yield Doubt(
                question.headline in ("dr", "wdr"),
                "The doubly robust estimate is far from plain sampling, so its Q has seen the "
                "outcome. Drop any feature that was recorded after the action.",
            )
        if question.headline in assessment.models and value is not None:
            low, high = self.choice.plain.stretched(1.5).interval(question.level)
            if not low - 1e-9 * abs(low) <= value <= high + 1e-9 * abs(high):
                yield Doubt(
                    True,
                    f"Importance sampling puts the value between {low:.3g} and {high:.3g}, so the "
                    "state hides something. Add to the state, or use the default estimator.",
                )

    def _fitted_names(self) -> list[str]:
        return [*self.assessment.models, *["dr", "wdr"] * ("residual" in self.summary.streams)]

    def _notes(self, headline: Estimate) -> list[str]:
        endings, notes = self.summary.endings, []
        if endings.time_limit:
            notes.append(
                f"{counted(endings.cut_at_longest, 'episode')} hit a time limit of "
                f"{counted(endings.time_limit, 'step')}; the value is the return up to it."
            )
        if endings.unfinished:
            notes.append(
                f"The log has {counted(endings.unfinished, 'unfinished episode')}. Intervals allow "
                "for the missing tails; the sampling formulas count only the logged rewards."
            )
        if any(model.solution.stopped for model in self.assessment.models.values()):
            notes.append(
                f"The fitted model never ends, so it is stopped at {endings.longest:,} steps."
            )
        if self.question.features and not self.findings.complete:
            notes.append(
                "The features fit no rewards: that needs every action's target probability."
            )
        low, high = self.assessment.allowance.likely
        width = headline.interval[1] - headline.interval[0]
        if not self.assessment.declared and self.band.allowed > 0.2 * width > 0:
            notes.append(
                f"The interval assumes that unseen returns lie between {low:.4g} and {high:.4g}, "
                "going by the log. If they can lie further out, pass --return-range LOW HIGH."
            )
        return notes

    def _sensitivity(self, lift: Estimate) -> float | None:
        """The least Λ such that weights off by up to Λ either way could bring the lift to 0.

        The worst case shrinks the weights on one side of the logged value and swells the rest:
        Λ² = (D + lift) / (D − lift), with D the mean distance from it. The root mean square
        distance is no less, and stands in for D.
        """
        sums, logged = self.summary.episodes, self.assessment.logged.value
        if lift.value is None or logged is None or not (weight := sums.weight.sum()):
            return None
        square = (sums.sizes[1] - 2 * logged * sums.weighted.sum()) / weight + logged**2
        distance, size = math.sqrt(max(square, 0.0)), abs(lift.value)
        return (
            math.sqrt((distance + size) / (distance - size)) if distance > size * 1.000001 else None
        )


def _rests_on_estimate(sensitivity: float | None) -> str:
    strength = ""
    if sensitivity is not None:
        strength = (
            f" A hidden influence would have to put episodes' weights off by a factor of "
            f"{sensitivity:.2f} or more to overturn the lift."
        )
    return (
        "The behavior policy is an estimate, so this rests on the log holding everything that "
        f"drove the decisions.{strength} Ask those who decided what else they saw, or log the "
        "probabilities."
    )


def _estimate(band: Band, level: float, bound: Interval | None = None) -> Estimate:
    low, high = bound or band.interval(level)
    if band.value is None:
        return Estimate(None, (low, high) if low < high else (-math.inf, math.inf))
    return Estimate(band.value, hull(low, high, band.value))


def compared(answers: Mapping[str, Answer], results: dict[str, Evaluation]) -> Comparison:
    values = {name: -math.inf if r.value is None else r.value for name, r in results.items()}
    ranking = sorted(values, key=lambda name: -values[name])
    pairs = list(combinations(ranking, 2))
    level = next(iter(results.values())).level
    bands = [answers[a].minus(answers[b]) for a, b in pairs]
    stretch, differences = _simultaneous(bands, level), []
    for (a, b), band in zip(pairs, bands, strict=True):
        bound = None
        if results[a].guaranteed:
            first, second = (answers[n].interval(1 - (1 - level) / len(ranking)) for n in (a, b))
            bound = first[0] - second[1], first[1] - second[0]
        found = _estimate(band.stretched(stretch), level, bound)
        apart = found.value is not None and found.interval[0] > 0
        differences.append(Difference(a, b, found.value, found.interval, apart))
    return Comparison(ranking, _statement(ranking, differences, level), differences, level, results)


def _simultaneous(bands: Sequence[Band], level: float) -> float:
    """How much wider intervals must be to hold all at once: from the largest t in each resample."""
    varying = [band.samples for band in bands if band.value is not None and band.samples.std() > 0]
    if len(varying) < 2:
        return 1.0
    largest = np.max([np.abs(each - each.mean()) / each.std() for each in varying], axis=0)
    return max(quantile(np.sort(largest), level) / float(ndtri((1 + level) / 2)), 1.0)


def _statement(ranking: Sequence[str], differences: Sequence[Difference], level: float) -> str:
    if not differences:
        return "There is only one target."
    apart, best = sum(each.told_apart for each in differences), ranking[0]
    rivals = [each.worse for each in differences if each.better == best and not each.told_apart]
    count = len(differences)
    allowing = f" at {100 * level:g}%" + f", allowing for {count:,} comparisons" * (count > 1)
    if not apart:
        return f"The log does not tell these targets apart{allowing}."
    lead = f"{best} is better than {'every other target' if count > 1 else ranking[1]}"
    if rivals:
        more = f" and {len(rivals) - 5} more" * (len(rivals) > 5)
        lead = f"{best} ranks first, but is not told apart from {', '.join(rivals[:5])}{more}"
    return f"{lead}{allowing}." + f" {apart:,} of {count:,} pairs are told apart." * (count > 1)
