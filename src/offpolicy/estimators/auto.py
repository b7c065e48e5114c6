"""The default answer: the best sampling estimate, moved toward a model that the log bears out."""

import math
from dataclasses import dataclass

import numpy as np

from offpolicy.estimators.assessment import Assessment
from offpolicy.estimators.intervals import Band
from offpolicy.support.arrays import divide

_DESCRIPTIONS = {
    "wis": "weighted importance sampling",
    "wpdis": "weighted per-decision importance sampling",
    "pdis": "ordinary per-decision importance sampling",
    "wdr": "weighted doubly robust sampling",
}


@dataclass(frozen=True)
class Choice:
    band: Band
    """Around the chosen value. The resamples are a sampling estimator's, and assume no model."""
    plain: Band
    """That of `wis` or `wpdis`, which pairs best with the logged value and with similar targets."""
    sampled: str
    basis: str


def choose(assessment: Assessment) -> Choice:
    plain, name = _samplers(assessment)
    band = assessment.band(name)
    basis = _DESCRIPTIONS[name]
    if band.value is None:
        return Choice(band, band, name, "Nothing in the log bears on the target.")
    low, high = band.interval(assessment.level, hold_value=False)
    value = band.value + assessment.unfinished[1]
    if "model" not in assessment.models:
        basis = f"It relies on {basis} alone."
    else:
        trust, objection = _trust(assessment, value, band)
        value += trust * (assessment.models["model"].solution.value - value)
        if trust < 0.005:
            basis = f"It relies on {basis}, not on a model: {objection}."
        elif trust < 0.9:
            basis = (
                f"It relies {trust:.0%} on a tabular model and the rest on {basis}: {objection}."
            )
        else:
            basis = (
                "It relies on a tabular model, since the log shows no sign that the state hides "
                f"anything. The interval is from {basis}, and assumes no model."
            )
    return Choice(band.moved_to(min(max(value, low), high)), assessment.band(plain), name, basis)


def _samplers(assessment: Assessment) -> tuple[str, str]:
    """The plain weighted estimator that suits the rewards, and the best sampling estimator.

    Spreads are themselves noisy, and fall when heavy episodes are missing. So an estimator must
    beat the one that theory favors by a margin.
    """
    summary = assessment.summary

    def spread(name: str) -> float:
        finite = math.isfinite(assessment.band(name).slack[0])
        return float(assessment.draws(name).samples.std()) if finite else math.inf

    # Normalizing each step is biased when rewards come only at ends that differ in time.
    early = summary.extent.paid_early
    plain = "wpdis" if early else "wis"
    if early and assessment.band("wis").width() < 0.75 * assessment.band("wpdis").width():
        plain = "wis"
    if assessment.unlike(None) < 1e-9 and assessment.draws(plain).unseen.missing == 0:
        return plain, plain  # The target is the behavior, and the logged mean is its value.
    best, leeway = plain, 1.15 if early else 1
    steadier = "residual" in summary.streams and spread("wdr") < leeway * spread(plain)
    if steadier and not q_is_tainted(assessment):
        best = "wdr"
    # Ordinary sampling wins where heavy episodes earn nothing, which takes several of them to show.
    ess, whole = assessment.evidence.ess, assessment.draws("pdis").unseen.missing == 0
    margin = 0.85 if ess >= 100 else 0.65 if ess >= 25 else 0.0
    return plain, "pdis" if whole and 0 < spread("pdis") < margin * spread(best) else best


def q_is_tainted(assessment: Assessment) -> bool:
    """Any Q that is fixed before the action leaves the mean alone. Has this one moved it?"""
    if "residual" not in assessment.summary.streams or assessment.evidence.ess < 100:
        return False
    robust, plain = assessment.draws("dr"), assessment.draws("pdis")
    if (
        plain.unseen.missing
        or assessment.outside
        or not math.isfinite(assessment.band("dr").width())
    ):
        return False
    gaps = robust.samples - plain.samples
    return bool(abs(gaps.mean()) > 5 * gaps.std() + 1e-9 * abs(plain.samples.mean()))


def _trust(assessment: Assessment, sampled: float, band: Band) -> tuple[float, str]:
    """The model's share in the answer, and what speaks against it."""
    model, summary = assessment.models["model"], assessment.summary
    solution = model.solution
    if model.chances_vary:
        return 0.0, "probabilities vary within one state and action, so the state hides something"
    if "clues" not in summary.terms:
        return 0.0, "with one step, a model adds nothing to that"
    error = band.width() / 3.92
    model_error = float(assessment.draws("model").samples.std())
    if not error > model_error or assessment.unlike(None) < 1e-9:
        return 0.0, "a model would be no more precise"

    # With Markov states each clue, and the gap between the two estimates, is about standard normal.
    clues, count = summary.terms["clues"], summary.episodes.count
    centered = clues - np.outer(count / count.sum(), clues.sum(axis=0))
    scores = divide(np.abs(clues.sum(axis=0)), np.hypot.reduce(centered, axis=0))
    gap = abs(sampled - solution.value) / max(math.sqrt(error**2 - model_error**2), 0.3 * error)
    surprise = max(float(scores.max()), gap)
    # The more a model has to offer, the more a false alarm costs, and the more doubt it may bear.
    tolerated = min(1 + math.log(error / max(model_error, 1e-9 * error)), 3.5)
    markov = _ramp(surprise, tolerated + 1.5, tolerated)

    # Taking unseen actions as average hides their part of the lift.
    blind = solution.unseen / solution.moved if solution.moved > 0 else 0.0
    hidden_lift = abs(solution.value - assessment.logged_mean) * blind / max(1 - blind, 0.2)
    informed = _ramp(blind, 0.8, 0.5) / (1 + (hidden_lift / error) ** 2)
    if informed < markov:
        return markov * informed, "many of the target's actions are unseen in their states"
    sure = "shows that the state hides" if surprise > 4 else "hints that the state may hide"
    return markov * informed, f"the log {sure} something"


def _ramp(x: float, zero_at: float, one_at: float) -> float:
    return min(max((x - zero_at) / (one_at - zero_at), 0.0), 1.0)
