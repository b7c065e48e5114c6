"""The first screen, in plain words: the answer, how far to trust it, and what to do next."""

from dataclasses import dataclass, replace

from offpolicy.diagnostics.verdict import Verdict
from offpolicy.estimators.catalog import AUTO
from offpolicy.evaluation.records import Comparison, Evaluation
from offpolicy.learning.improve import Improvement
from offpolicy.printing.words import number, shortened, span, unit
from offpolicy.support.errors import counted

_MOST_STEPS = 6
_LONGEST_NAME = 60
_MEANINGS: dict[Verdict, str] = {
    "reliable": "The log passes every check, so the interval can be taken as stated.",
    "uncertain": "The interval is a fair guide, but the log leaves some doubt.",
    "unreliable": "Do not act on these numbers.",
}
_TRIAL = "Check that the assumptions below hold, then confirm it in a small live trial."
_MORE = "collect more episodes: four times as many make the interval about half as wide."


@dataclass(frozen=True)
class Gist:
    headline: str
    detail: str
    verdict: Verdict
    meaning: str
    next_steps: list[str]


def of(result: Evaluation | Comparison | Improvement) -> Gist:
    if isinstance(result, Comparison):
        return _of_comparison(result)
    return _of_evaluation(result) if isinstance(result, Evaluation) else _of_improvement(result)


def _of_evaluation(result: Evaluation, subject: str = "the target policy") -> Gist:
    headline, advice = _finding(result, subject)
    size = counted(result.episodes, unit(result.columns))
    if result.value is None:
        detail = f"Of {size} in the log, none does what {subject} would do."
    else:
        lead = "At face value it" if result.verdict == "unreliable" else "It"
        detail = (
            f"{lead} would earn {number(result.value, result.interval)} per "
            f"{unit(result.columns)}, where the logged policy earned "
            f"{number(result.logged.value, result.logged.interval)} over {size}."
        )
    steps = result.reasons or [advice]
    if result.model is not None and result.verdict != "reliable" and result.estimator == AUTO.name:
        detail += (
            f" A model of the log, which is {result.model.judgement}, puts the target at "
            f"{span(result.model.interval)}."
        )
    if result.advice:
        steps = [*steps, result.advice]
    return Gist(headline, detail, result.verdict, _MEANINGS[result.verdict], steps)


def _finding(result: Evaluation, subject: str) -> tuple[str, str]:
    """The headline, and the advice that follows if nothing is in doubt."""
    low, high = result.lift.interval
    if result.value is None or result.verdict == "unreliable":
        return f"This log cannot say what {subject} would earn", ""
    surely = " probably" if result.verdict == "uncertain" else ""
    would = f"{subject.capitalize()} would{surely} earn"
    rounding = 1e-9 * abs(result.value)
    if low > rounding:
        return f"{would} more than the logged one", f"The log supports switching. {_TRIAL}"
    if high < -rounding:
        return f"{would} less than the logged one", "If more is better, keep the logged policy."
    bounds = span((low, high), "+")
    advice = f"The difference could be anything from {bounds}."
    if high - low <= rounding:
        advice = "The two act alike on this log, so there is nothing to choose between them."
    return f"The log shows no clear difference between {subject} and the logged one", advice


def _of_comparison(result: Comparison) -> Gist:
    """The verdict is that of the first target, on which the headline rests."""
    best, name = result[result.ranking[0]], shortened(result.ranking[0], _LONGEST_NAME)
    if len(result.ranking) == 1:
        return _of_evaluation(best)
    pairs = [pair for pair in result.differences if pair.better == result.ranking[0]]
    advice = f"To tell the leaders apart, {_MORE}"
    if best.verdict == "unreliable":
        headline = "This log cannot say which policy is best"
    elif all(pair.told_apart for pair in pairs):
        surely = " probably" if any(each.reasons for each in result.results.values()) else ""
        headline = f"{name} is{surely} the best of the {len(result.ranking):,} policies"
        advice = _against_logged(best, name)
    elif any(pair.told_apart for pair in result.differences):
        headline = f"{name} ranks first, but is not shown to be the best"
    else:
        headline = "The log does not tell these policies apart"

    doubts = [
        f"{shortened(each, _LONGEST_NAME)} is {result[each].verdict}. {reason}"
        for each in result.ranking
        for reason in result[each].reasons[: None if result[each] is best else 1]
    ]
    steps = doubts if best.reasons else [advice, *doubts]
    if len(steps) > _MOST_STEPS:
        steps[_MOST_STEPS - 1 :] = ["The ranking below gives every verdict and its reasons."]
    meaning = f"This is for {name}. {_MEANINGS[best.verdict]}"
    return Gist(headline, result.statement, best.verdict, meaning, steps)


def _against_logged(best: Evaluation, name: str) -> str:
    if best.lift.interval[0] > 0:
        return f"{name} also beats the logged policy. {_TRIAL}"
    if best.lift.interval[1] < 0:
        return "Even the best earns less than the logged policy. If more is better, keep that."
    return f"{name} is not shown to beat the logged policy. {best.advice or ''}".rstrip()


def _of_improvement(result: Improvement) -> Gist:
    tested = _of_evaluation(result.evaluation, "the new policy")
    if result.recommended:
        steps = [*result.evaluation.reasons, f"The log supports switching. {_TRIAL}"]
        headline = "A better policy was found"
    else:
        keep = "Keep the logged policy. A larger or more varied log may yet show a better one."
        steps, headline = [keep, *result.evaluation.reasons], "No policy was shown to be better"
    return replace(tested, headline=headline, detail=result.statement, next_steps=steps)
