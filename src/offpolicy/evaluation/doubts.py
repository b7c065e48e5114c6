"""Every doubt about a policy's estimated value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from offpolicy.diagnostics import verdict
from offpolicy.diagnostics.influence import Influential
from offpolicy.diagnostics.later_actions import LATER_EFFECT
from offpolicy.diagnostics.mean_weight import mean_weight_doubts
from offpolicy.diagnostics.verdict import Doubt
from offpolicy.diagnostics.weights import Diagnostics
from offpolicy.estimators.estimator import Estimator, ResampledSums
from offpolicy.evaluation.advice import episodes_for_enough_ess
from offpolicy.evaluation.answer import Answer, reported
from offpolicy.evaluation.auto import plain_sampler
from offpolicy.evaluation.options import Options
from offpolicy.intervals.allowance import ANYTHING
from offpolicy.intervals.band import Band
from offpolicy.intervals.bootstrap import TEST_LEVEL, Replicates
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.returns import RETURNS, Interval, is_constant
from offpolicy.sums.steps import REWARDS
from offpolicy.sums.weight_classes import COUNT, LOGGED, WEIGHT_CLASSES
from offpolicy.support.arrays import divide
from offpolicy.support.errors import counted

# Weights that grow heavy only after the rewards that count do a per-decision estimate no harm. That
# is so if its pseudo-episode has less than the first share of the weight, and less than the second
# share of what it has among whole episodes. Tuned on the study's discounted world.
_HARMLESS_SHARE, _HARMLESS_FRACTION = 0.005, 0.25
# A model is contradicted if it lies outside sampling's interval, stretched this much: about three
# standard errors, so that a sound model is seldom accused.
_CONTRADICTION_STRETCH = 1.5
# In standard errors, for about one false alarm in a thousand over all the classes of weight. A
# mean needs episodes in this many groups to have a standard error.
_BEYOND_MEAN_RANGE, _GROUPS_TO_TEST = 4, 30
# A bound on means helps where the heaviest weight is this many times the mean, and the mean reward
# lies within this share of an end of its range.
_UNEVEN_WEIGHT, _RARE_REWARD = 10, 0.1
_ROUNDING = 1e-9

_FOR_HEAVY_RETURNS = (
    "Cap the reward at what you could bear to count, or judge by one that is bounded, such as "
    "whether there was a purchase."
)

_MODEL_ALONE = Doubt(
    True,
    "No logged episode follows the target to its end, so only a model gives a value, and the "
    "interval that assumes none says next to nothing. To check the model by sampling, log a policy "
    "nearer to the target, or make the target less certain.",
)
WITHOUT_RATIOS = Doubt(
    True,
    "Without both policies' probabilities, only a model can give a value, and the interval that "
    "assumes none says next to nothing. If the actions are labels, --behavior estimate lets "
    "sampling check the model.",
)


def fitted_headline_doubts(answer: Answer) -> Iterator[Doubt]:
    assert answer.leaning is not None
    yield from (Doubt(True, reason) for reason in answer.leaning.doubts)
    yield Doubt(
        False,
        "This interval holds only if the model does, which no log can prove. The default "
        "estimator gives one that assumes no model.",
    )


def sampling_doubts(
    answer: Answer,
    signs: Diagnostics,
    influential: Sequence[Influential],
    options: Options,
    noun: str,
) -> Iterator[Doubt]:
    """From the weights, the rewards, the clusters and the endings."""
    estimates, sums = answer.estimates, answer.estimates.sums
    if estimates.own is not None and estimates.own.value is None:
        return  # The review says why.
    if answer.band.value is None:
        yield _no_estimate(sums)
        return
    if answer.leaning is not None and estimates.has_only_prefixes:
        yield _MODEL_ALONE
        return
    endings, bootstrap = sums.totals[ENDINGS], sums.bootstrap
    whole = bootstrap.unseen
    unseen = whole if answer.estimator.weighs_whole_episodes else sums.unseen_per_decision
    harmless = unseen.pseudo.mean() < min(_HARMLESS_SHARE, _HARMLESS_FRACTION * whole.pseudo.mean())
    if not harmless:
        length = endings.steps / endings.episodes
        move = verdict.advice_to_move(signs.ess, endings.episodes, length)
        needed = episodes_for_enough_ess(sums)
        yield from verdict.weight_doubts(signs, endings.episodes, needed, influential, noun, move)
    missing = unseen.missing if harmless and estimates.own is None else signs.missing_share
    yield from mean_weight_doubts(
        sums.totals, signs, missing, bootstrap.units, bootstrap.test_stretch
    )
    tails = replace(estimates.heavy_tails, terms=()) if harmless else estimates.heavy_tails
    yield from tails.doubts(noun, "returns", _FOR_HEAVY_RETURNS)
    if answer.allowance.unbounded and is_constant(answer.allowance.likely):
        yield Doubt(
            True,
            f"Every logged return is {answer.allowance.likely[0]:g}, so the log cannot show what "
            "else is possible. Say what an episode can earn with --return-range LOW HIGH.",
        )
    elif not harmless and signs.ess >= verdict.ESS.grave:
        bounded = options.return_range is not None
        yield from verdict.carrier_doubts(signs, endings.episodes, noun, bounded)
    yield from verdict.cluster_doubts(signs, bootstrap.units)
    yield from verdict.unfinished_doubts(endings.unfinished, answer.allowance.unfinished.share)


def model_doubts(answer: Answer, options: Options) -> Iterator[Doubt]:
    """Where the log contradicts a model, a Q, or what the headline assumes."""
    estimates, value, headline = answer.estimates, answer.band.value, options.headline
    named = isinstance(headline, Estimator)
    uses_q = answer.estimator.uses_q or not named
    if uses_q and estimates.q_has_leaked:
        yield Doubt(
            named,
            "Q tells which action was taken, beyond the behavior's probabilities, so it has seen "
            "the outcome. Drop any feature that was recorded after the action.",
        )
    if named and estimates.own is not None and value is not None:
        yield from _bias_doubts(answer, estimates.own, value, options)
    z = estimates.later_effect.z
    if named and not answer.estimator.weighs_whole_episodes and z > LATER_EFFECT.doubtful:
        yield Doubt(
            z > LATER_EFFECT.grave,
            f"Later actions seem to affect earlier rewards ({z:.1f} standard errors), as when the "
            f"slots of one page are logged as steps. {headline.name} assumes that they do not. Use "
            "wis, or the default estimator.",
        )
    if answer.estimator.model is None or value is None:
        return
    plain = estimates.bands[plain_sampler(estimates).name].stretched(_CONTRADICTION_STRETCH)
    low, high = reported(plain, options.level).interval
    if not low - _ROUNDING * abs(low) <= value <= high + _ROUNDING * abs(high):
        yield Doubt(
            True,
            f"Importance sampling puts the value between {low:.3g} and {high:.3g}, so the "
            "state hides something. Add to the state, or use the default estimator.",
        )


def _bias_doubts(
    answer: Answer, own: Replicates, value: float, options: Options
) -> Iterator[Doubt]:
    """A textbook formula on approximate weights, against the answer that corrects for them."""
    band = Band.of(own, answer.allowance, answer.estimates.sums.bootstrap.stretch)
    low, high = band.stretched(_CONTRADICTION_STRETCH).interval(TEST_LEVEL)
    if own.value is not None and not low <= value <= high:
        yield Doubt(
            False,
            f"{options.headline.name} seems to be off by {value - own.value:+.2g}, as its weights "
            "are approximate. The interval allows for that. The default estimator corrects it.",
        )


def mean_range_doubts(answer: Answer, mean_range: Interval) -> list[Doubt]:
    """Where the log says otherwise than the user's bound on mean rewards."""
    of_classes = [*_classes_beyond(answer.estimates.sums, mean_range)]
    return of_classes or [*_estimate_beyond(answer.band, mean_range)]


def _estimate_beyond(band: Band, mean_range: Interval) -> Iterator[Doubt]:
    """An interval that is cut to a bound which the estimate passes is narrow, and may be wrong."""
    least, most = mean_range
    low, high = replace(band, possible=ANYTHING).interval(TEST_LEVEL)
    center = float(np.median(band.samples))
    if math.isfinite(high - low) and not least - _ROUNDING <= center <= most + _ROUNDING:
        contradicted = low > most or high < least
        yield Doubt(
            contradicted,
            f"The log {'contradicts' if contradicted else 'casts doubt on'} --mean-range: it puts "
            f"the target's value between {low:.3g} and {high:.3g}. Widen that range, or leave it "
            "out.",
        )


def _classes_beyond(sums: ResampledSums, mean_range: Interval) -> Iterator[Doubt]:
    """Whether the episodes of any weight and above earn more, or less, than the user said."""
    classes = sums.totals[WEIGHT_CLASSES][:, :, ::-1].cumsum(axis=2)
    if sums.totals[ENDINGS].longest > 1:  # Their weights depend on how they went.
        classes = classes[:, :, -1:]
    count, earned = classes[COUNT], classes[LOGGED]
    for bound, side in zip(mean_range, (-1, 1), strict=True):
        excess = side * (earned - bound * count)
        total = excess.sum(axis=0)
        centered = excess - count * divide(total, count.sum(axis=0))
        z = divide(total, sums.bootstrap.test_stretch * np.hypot.reduce(centered, axis=0))
        z *= np.count_nonzero(count, axis=0) >= min(_GROUPS_TO_TEST, sums.bootstrap.units)
        if z.max() > _BEYOND_MEAN_RANGE:
            mean = earned[:, z.argmax()].sum() / count[:, z.argmax()].sum()
            yield Doubt(
                True,
                f"The log contradicts --mean-range: some actions earn {mean:.3g} on average. "
                "Widen that range, or leave it out.",
            )


def with_mean_range_advice(
    doubts: list[Doubt], answer: Answer, signs: Diagnostics, options: Options
) -> list[Doubt]:
    """The same doubts. The first suggests a bound on mean rewards, where that would help."""
    totals = answer.estimates.sums.totals
    if not doubts or options.mean_range or totals[ENDINGS].longest > 1 or answer.band.value is None:
        return doubts
    returns = totals[RETURNS]
    low, high = returns.range
    rarity = min(returns.moments.mean - low, high - returns.moments.mean)
    uneven = (signs.max_weight_share or 0.0) * totals[ENDINGS].episodes > _UNEVEN_WEIGHT
    if not (uneven and rarity < _RARE_REWARD * (high - low)):
        return doubts
    advice = (
        " If you know bounds on any action's mean reward, such as a click rate of at most 5%, "
        "--mean-range 0 0.05 (mean_range=) narrows the interval."
    )
    return [doubts[0]._replace(reason=doubts[0].reason + advice), *doubts[1:]]


def _no_estimate(sums: ResampledSums) -> Doubt:
    if matched := sums.totals[REWARDS].by_step.steps_with_weight:
        return Doubt(
            True,
            f"No logged episode follows the target for more than {counted(matched, 'step')}, so "
            "there is no estimate. Log a policy nearer to it, or make the target less certain.",
        )
    return Doubt(
        True,
        "No logged episode does what the target would do, so there is no estimate. Check that "
        "the target spells actions as the log does, or log a policy that tries its actions. If "
        "they are amounts, such as prices, and the probabilities are densities, pass --density.",
    )


def sensitivity(answer: Answer, lift: float | None) -> float | None:
    """The least Λ such that weights off by up to Λ either way could bring the lift to 0.

    The worst case shrinks the weights on one side of the logged value and swells the rest:
    Λ² = (D + lift) / (D − lift), with D the mean distance from it. The root mean square
    distance is no less, and takes the place of D.
    """
    sums, logged = answer.estimates.episodes, answer.estimates.logged.value
    weight = sums.weight.sum()
    if lift is None or logged is None or not weight:
        return None
    square = (sums.weighted_squares - 2 * logged * sums.weighted.sum()) / weight + logged**2
    distance, size = math.sqrt(max(square, 0.0)), abs(lift)
    if not distance > size * (1 + 1e-6):  # Every return is on one side: no weights would do.
        return None
    return math.sqrt((distance + size) / (distance - size))


def estimated_behavior_doubt(factor: float | None) -> Doubt:
    strength = ""
    if factor is not None:
        strength = (
            f" A hidden influence would have to put episodes' weights off by a factor of "
            f"{factor:.2f} or more to overturn the lift."
        )
    return Doubt(
        False,
        "The behavior policy is an estimate, so this rests on the log holding everything that "
        f"drove the decisions.{strength} Ask those who decided what else they saw, or log the "
        "probabilities.",
    )
