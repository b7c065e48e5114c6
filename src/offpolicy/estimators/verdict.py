"""Whether to trust an estimate, with a reason and a next step for every doubt."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from offpolicy.estimators.assessment import Assessment
from offpolicy.estimators.diagnostics import Diagnostics
from offpolicy.estimators.influence import Influential
from offpolicy.estimators.pareto import threshold
from offpolicy.support.errors import counted

Verdict = Literal["reliable", "uncertain", "unreliable"]

ENOUGH_ESS, TOO_LITTLE_ESS = 100, 20
_ENOUGH_CARRIERS, _TOO_FEW_CARRIERS = 20, 5
_ENOUGH_CLUSTERS, _TOO_FEW_CLUSTERS = 15, 5


class Doubt(NamedTuple):
    grave: bool
    reason: str


def verdict_of(doubts: Iterable[Doubt]) -> tuple[Verdict, list[str]]:
    """The verdict, and the reasons with the grave ones first."""
    ordered = sorted(doubts, key=lambda doubt: not doubt.grave)
    verdict: Verdict = (
        "reliable" if not ordered else "unreliable" if ordered[0].grave else "uncertain"
    )
    return verdict, [doubt.reason for doubt in ordered]


def doubts_about(
    assessment: Assessment,
    signs: Diagnostics,
    influential: Sequence[Influential],
    *,
    has_value: bool,
    per_decision: bool,
) -> Iterator[Doubt]:
    if not has_value:
        yield Doubt(
            True,
            "No logged episode does what the target would do, so there is no estimate. Check that "
            "the target spells actions as the log does, or log a policy that tries its actions.",
        )
        return
    endings, resample = assessment.summary.endings, assessment.evidence.resample
    # Weights that grow heavy only after the rewards that count do a per-decision estimate no harm.
    unseen = assessment.evidence.stages[1] if per_decision else resample.unseen
    harmless = unseen.phantom.mean() < min(0.005, resample.unseen.phantom.mean() / 4)
    if not harmless:
        advice = _nearer(signs.ess, endings.episodes, endings.steps / endings.episodes)
        yield from weight_doubts(signs, endings.episodes, influential, "episode", advice)
    yield from _support_doubts(
        assessment, signs, unseen.missing if harmless else signs.missing_share
    )
    low, high = assessment.allowance.likely
    if low == high:
        yield Doubt(
            True,
            f"Every logged return is {low:g}, so the log cannot show what else is possible and the "
            "interval has no width. Say what an episode can earn with --return-range LOW HIGH.",
        )
    elif not harmless and signs.ess >= TOO_LITTLE_ESS:
        yield from carrier_doubts(signs, endings.episodes, "episode", bool(assessment.declared))
    if resample.units < min(_ENOUGH_CLUSTERS, signs.ess / 2):
        yield Doubt(
            resample.units < _TOO_FEW_CLUSTERS,
            f"The log has in effect only {resample.units:.0f} independent clusters. Log more "
            "clusters; more episodes from the same ones will not help.",
        )
    if (share := assessment.unfinished[0]) > 0.01:
        yield Doubt(
            share > 0.25,
            f"The log has {counted(endings.unfinished, 'unfinished episode')} ({share:.0%} of the "
            "weight), whose tails may hold anything. Add the remaining steps, or cut every "
            "episode at one length and mark it truncated.",
        )


def weight_doubts(
    signs: Diagnostics, count: int, influential: Sequence[Influential], noun: str, advice: str
) -> Iterator[Doubt]:
    if signs.ess < ENOUGH_ESS * (1 - 1e-9):
        needed = _rounded_up(count * ENOUGH_ESS / max(signs.ess, 1))
        yield Doubt(
            signs.ess < TOO_LITTLE_ESS,
            f"The effective sample size is {signs.ess:.3g}, from {counted(count, noun)}. "
            f"Collect at least {needed:,} {noun}s in all{advice}.",
        )
    share = signs.max_weight_share or 0.0
    if share > max(0.08, 3 / count):
        heaviest = max(influential, key=lambda each: each.weight_share, default=None)
        known = heaviest is not None and math.isclose(heaviest.weight_share, share, rel_tol=1e-6)
        place = f" ({heaviest.place})" if heaviest and known else ""
        yield Doubt(
            share > 0.25,
            f"One {noun}{place} holds {share:.0%} of all weight. Check that its probabilities "
            f"are right; if they are, more such {noun}s are needed.",
        )
    # Alone, k also condemns weights that are bounded and plentiful.
    if (
        signs.pareto_k is not None
        and signs.pareto_k > threshold(count)
        and signs.ess < min(300, count / 2)
    ):
        yield Doubt(
            False,
            f"The weights have a heavy tail (Pareto k {signs.pareto_k:.2f}), so heavier {noun}s "
            f"than any seen are likely. Collect more {noun}s, from nearer the target if you can.",
        )


def carrier_doubts(signs: Diagnostics, count: int, noun: str, bounded: bool) -> Iterator[Doubt]:
    if signs.reward_ess < min(_ENOUGH_CARRIERS, signs.ess / 2):
        needed = _rounded_up(count * _ENOUGH_CARRIERS / max(signs.reward_ess, 1))
        yield Doubt(
            signs.reward_ess < _TOO_FEW_CARRIERS and not bounded,
            f"In effect only {signs.reward_ess:.2g} {noun}s carry the reward. Collect at least "
            f"{needed:,} {noun}s in all, or judge by an outcome that is more common.",
        )


def _support_doubts(assessment: Assessment, signs: Diagnostics, missing: float) -> Iterator[Doubt]:
    allowed = "The interval lets that share earn anything in the return range."
    if (outside := signs.unsupported or 0.0) > 0.005:
        yield Doubt(
            outside > 0.25,
            f"{_percent(outside)} of the target is outside the log's support: it takes actions "
            f"that the behavior policy does not. {allowed} Log those actions, or drop them.",
        )
    # A small shortfall is worth a word only if it is certain.
    certain = math.isclose(missing, 1 - signs.mean_weight)
    if missing > max(0.005 if certain else 0.03, 1.5 * outside):
        yield Doubt(
            missing > 0.25,
            f"The mean weight is {signs.mean_weight:.3g}, not 1: about {_percent(missing)} of the "
            f"target is outside the log, in actions that it shows rarely or never (no support). "
            f"{allowed} Log those actions, or move the target toward the behavior policy.",
        )
    sums, resample = assessment.summary.episodes, assessment.evidence.resample
    share = sums.count / sums.count.sum()
    error = float(np.linalg.norm(assessment.weights - share)) * resample.stretch
    if signs.mean_weight > 1.01 and 1 - 1 / signs.mean_weight > 4 * error and resample.units > 5:
        yield Doubt(
            signs.mean_weight > 1.1,
            f"The mean weight is {signs.mean_weight:.3g}, above 1 beyond chance. Check that the "
            "probabilities are those of the logged actions, and that no rows were filtered out.",
        )


def _nearer(ess: float, episodes: int, length: float) -> str:
    """Mixing in a share α of the target makes each step's χ² divergence α² times as large."""
    if episodes <= 2 * ENOUGH_ESS or not 1 <= ess < ENOUGH_ESS:
        return ""
    now, goal = (math.expm1(math.log(episodes / size) / length) for size in (ess, ENOUGH_ESS))
    away = min(5 * math.ceil(20 * (1 - math.sqrt(goal / now))), 95)
    return f", or move the target at least {away}% of the way toward the behavior policy"


def _rounded_up(count: float) -> int:
    unit = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / unit) * unit)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.02 else f"{share:.1%}"
