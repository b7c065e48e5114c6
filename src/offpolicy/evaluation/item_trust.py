"""The default answer for a log with an item role: over groups, as far as the log bears that out.

Three estimates share one model: its own value, that corrected by weights over groups, and that
corrected by items' own ratios. Each is noisier than the last, and assumes less. The value goes from
each toward the next. The interval is that of the ratios, so it holds every bias that they cannot
exclude. The constants were set on the study's worlds that were not kept aside.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from offpolicy.diagnostics import verdict
from offpolicy.diagnostics.mean_weight import UNSUPPORTED_SHARE, mean_weight_doubts
from offpolicy.diagnostics.verdict import Doubt
from offpolicy.diagnostics.weights import Diagnostics
from offpolicy.estimators import item_groups, item_terms
from offpolicy.estimators.item_bias import BIAS_SHOWN, BiasTest, imbalance
from offpolicy.evaluation.auto import Choice
from offpolicy.evaluation.estimates import Estimates
from offpolicy.evaluation.leaning import FULL_TRUST, NO_TRUST, Leaning
from offpolicy.evaluation.records import Estimate, ItemWeights
from offpolicy.intervals.band import Band
from offpolicy.intervals.bootstrap import TEST_LEVEL
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.items import ITEM_SUMS
from offpolicy.support.arrays import divide

# The model of rewards is taken to be as good as the first of these numbers of rows, and that of the
# behavior's probabilities as the second. More leans on them further where weights are uneven.
_ROWS_OF_THE_MODEL, _ROWS_OF_SMOOTHING = 10, 2000
# Beyond this many standard errors a correction counts, however noisy it is.
_SHOWN = 1.5
# What is restored of items' own effects may be off by this share of it.
_RESTORED_DOUBT = 0.5
# The squared z from which the value leaves groups for items' own weights that are as steady.
_LEAST_THRESHOLD = 1.0
# Before any evidence, the squared bias is taken as this share of the variance over groups. That
# adds at most 6% to the error where there is no bias.
_USUAL_BIAS = 0.5
# In standard errors: items of one group differ; and weights move the mean of the features.
_ITEMS_DIFFER, _IMBALANCE_HINTED, _IMBALANCE_SHOWN = 3.0, 2.0, 4.5
# A group with fewer rows than this is thin. The model is doubtful past these shares of the target's
# decisions that are thin, and that are for items of unknown group.
_FEW_ROWS, _MOST_THIN, _MOST_UNKNOWN = 5, 0.15, 0.02

_LEAK = (
    "The features tell which item was shown, beyond the behavior's probabilities. Drop any that "
    "describes the item, or was recorded after it was shown."
)
_LIST_THEM = "List every item with --items FILE (items=)."


def over_groups(estimates: Estimates, exact: Choice) -> Choice:
    """`exact` is what `auto` would choose without the role."""
    sums, test = estimates.sums, BiasTest.of(estimates.sums)
    model = item_terms.model_value(sums)[0]
    # Ratios are all alike too where no row shows an ε-greedy target's choice.
    if model is None or (estimates.target_is_behavior and not sums.bootstrap.unseen.missing):
        return exact
    unlearned, noise = item_terms.unlearned_gain(sums)
    restored = unlearned * _beyond(unlearned, noise, _SHOWN**2)
    grouped = model + _correction(estimates, test) + restored
    replicates = item_groups.mips_dr(sums, "steady")
    if restored:
        spread = math.hypot(math.sqrt(noise), _RESTORED_DOUBT * restored)
        samples = replicates.samples + restored + spread * sums.bootstrap.normal("restored")
        replicates = replace(replicates, value=grouped, samples=samples)
    assumed = Band.of(
        replicates, replace(exact.allowance, unsupported=None), sums.bootstrap.stretch
    )
    usual = (unlearned - restored) ** 2 + (_RESTORED_DOUBT * restored) ** 2
    trust, objection = _trust(estimates, test, grouped, usual)
    leaning = Leaning(
        "item",
        grouped,
        assumed.moved_to(grouped),
        item_groups.OWN_EFFECT_MODELLED,
        float(trust),
        objection,
        [*_against_groups(estimates, test)],
        item_terms.share_with_fewer(sums, _FEW_ROWS),
    )
    if _has_leaked(estimates, assumed):
        aside = replace(leaning, trust=0.0, doubts=[_LEAK, *leaning.doubts])
        return replace(exact, leaning=aside)

    by_items = grouped if test.by_items.value is None else test.by_items.value
    band = _narrower(estimates, test, exact)
    least, most = exact.allowance.possible_given(None)
    value = min(max(trust * grouped + (1 - trust) * by_items, least), most)
    if band.value is not None:
        band = replace(band, shift=float(trust * _overhang(band, assumed, value - grouped)))
    basis = _basis(estimates, leaning)
    return replace(exact, band=band.moved_to(float(value)), basis=basis, leaning=leaning)


def _correction(estimates: Estimates, test: BiasTest) -> float:
    """What weights over groups add to the model, less what is likely to be their noise."""
    steady, samples = item_terms.correction(estimates.sums, "steady")
    smooth, others = item_terms.correction(estimates.sums, "smooth")
    rough = _kept(steady - smooth, float(np.var(samples - others)), test.noise / _ROWS_OF_SMOOTHING)
    shift = smooth + rough * (steady - smooth)
    return shift * _kept(shift, test.variance, test.noise / _ROWS_OF_THE_MODEL)


def _kept(gap: float, variance: float, usual: float) -> float:
    """The share of a gap that counts, where its square is usually of this size but for noise."""
    return max(float(divide(usual, usual + variance)), _beyond(gap, variance, _SHOWN**2))


def _beyond(gap: float, variance: float, threshold: float) -> float:
    """From 0 until the gap's squared z passes the threshold, and then soon near 1."""
    return 1 - (threshold * variance / gap**2) ** 2 if gap**2 > threshold * variance else 0.0


def _trust(estimates: Estimates, test: BiasTest, grouped: float, usual: float) -> tuple[float, str]:
    """The share of the estimate over groups, and what keeps it below 1.

    `usual` is the squared bias that the model's own effects lead one to expect.
    """
    objection = "items' own weights are steady enough to count"
    if test.by_items.value is None or not test.error or not 0 < test.variance < math.inf:
        return float(test.by_items.value is None), objection
    usual += _USUAL_BIAS * test.variance
    if estimates.sums.totals[ITEM_SUMS].facts.is_rough:
        usual += test.usual_if_rough**2
    by_variance = (usual - test.covariance) / (usual + test.error**2)
    # The noisier the ratios, the more a false alarm costs, and the more evidence it takes.
    threshold = _LEAST_THRESHOLD + 2 * math.log1p(test.error**2 / max(test.variance, usual))
    by_test = _beyond(test.by_items.value - grouped, test.error**2, threshold)
    if by_test > by_variance:
        objection = "the target seems to gain or lose by its choice within groups"
    moved = min(max(by_variance, by_test, 0.0), 1.0)
    return 1 - moved * (1 - test.by_items.unseen.missing), objection


def _narrower(estimates: Estimates, test: BiasTest, exact: Choice) -> Band:
    """Of two intervals by items' own ratios. The model's needs every item, and sound features."""
    sums = estimates.sums
    gap, error = imbalance(sums, by_items=True)
    is_whole = not item_terms.unknown_share(sums) and not sums.totals[ITEM_SUMS].facts.is_drawn
    if not is_whole or abs(gap) > _IMBALANCE_HINTED * error or exact.band.value is None:
        return exact.band
    band = Band.of(test.by_items, exact.allowance, sums.bootstrap.stretch)
    return band if band.width() < exact.band.width() else exact.band


def _overhang(band: Band, assumed: Band, moved: float) -> float:
    """How far the interval over groups, moved as the value was, reaches out of the band's."""
    (low, high), (least, most) = band.interval(TEST_LEVEL), assumed.interval(TEST_LEVEL)
    ends = min(least + moved - low, 0.0), max(most + moved - high, 0.0)
    return 0.0 if all(ends) or not math.isfinite(sum(ends)) else float(sum(ends))


def _has_leaked(estimates: Estimates, assumed: Band) -> bool:
    """Where the log lacks some of the target, weights are uneven over contexts anyway."""
    gap, error = imbalance(estimates.sums, by_items=False)
    return abs(gap) > max(_IMBALANCE_SHOWN * error, assumed.error())


def _basis(estimates: Estimates, leaning: Leaning) -> str:
    groups = f"weights over {estimates.sums.totals[ITEM_SUMS].facts.over}"
    if leaning.trust < NO_TRUST:
        return f"It relies on items' own weights, not on {groups}: {leaning.objection}."
    basis = f"It relies on {groups}, and on a model for how items differ within them."
    if leaning.trust < FULL_TRUST:
        basis = (
            f"It relies {leaning.trust:.0%} on {groups} and the rest on items' own: "
            f"{leaning.objection}."
        )
    return f"{basis} The interval allows for any bias that items' own weights cannot exclude."


def _against_groups(estimates: Estimates, test: BiasTest) -> Iterator[str]:
    sums, facts = estimates.sums, estimates.sums.totals[ITEM_SUMS].facts
    if abs(test.z) > BIAS_SHOWN:
        yield (
            f"Items' own weights put the value {abs(test.gap):.3g} "
            f"{'higher' if test.gap > 0 else 'lower'} ({abs(test.z):.1f} standard errors), so it "
            "matters which item of a group the target picks, or for whom. Use finer groups, or "
            "add --features."
        )
    if facts.weights == "from the ratios" and estimates.episodes.ess < verdict.ESS.grave:
        yield (
            "The target gives only the logged item's probability, so few rows tell which groups it "
            "favors. Give its choice in every row, or its probability of every item."
        )
    if facts.own_effects_z > _ITEMS_DIFFER:
        yield (
            f"Items of one group differ in what they earn ({facts.own_effects_z:.1f} standard "
            "errors), and a model learns only a part of that. Use finer groups, or item_features."
        )
    unknown, thin = (
        item_terms.unknown_share(sums) or 0.0,
        item_terms.share_with_fewer(sums, _FEW_ROWS),
    )
    if unknown > _MOST_UNKNOWN:
        yield (
            f"{unknown:.0%} of the target's decisions are for items that the log never shows, "
            "whose groups are unknown. They are taken to earn as its other choices do. "
            + _LIST_THEM
        )
    if thin - unknown > _MOST_THIN:
        yield f"The log has few rows, or none, like {thin - unknown:.0%} of the target's decisions."


def named_doubts(estimates: Estimates, band: Band, signs: Diagnostics) -> Iterator[Doubt]:
    """For an estimator over groups as the headline."""
    sums, test = estimates.sums, BiasTest.of(estimates.sums)
    items, bootstrap, rows = sums.totals[ITEM_SUMS], sums.bootstrap, sums.totals[ENDINGS].episodes
    if band.value is None:
        yield Doubt(
            True, f"The log shows none of the target's groups, as far as known. {_LIST_THEM}"
        )
        return
    weight = float(items.streams.weight.sum())
    ess, heaviest = items.ess, float(divide(items.heaviest[0], weight))
    own = replace(signs, ess=ess, max_weight_share=heaviest, pareto_k=None, unsupported=None)
    needed = verdict.ESS.doubtful * rows / max(ess, 1)
    yield from verdict.weight_doubts(own, rows, needed, (), "episode", "use fewer groups")
    yield from mean_weight_doubts(sums.totals, own, 0.0, bootstrap.units, bootstrap.test_stretch)
    yield from verdict.cluster_doubts(own, bootstrap.units)
    is_refuted = abs(test.z) > BIAS_SHOWN or items.facts.own_effects_z > _ITEMS_DIFFER
    is_grave = is_refuted or band.missing > UNSUPPORTED_SHARE.grave
    yield from (Doubt(is_grave, reason) for reason in _against_groups(estimates, test))
    if _has_leaked(estimates, band):
        yield Doubt(True, _LEAK)
    low, high = _bias(test, TEST_LEVEL).interval
    bound = "No row shows an item that the target would pick, so nothing tests that."
    if math.isfinite(test.error):
        bound = f"The log cannot exclude a bias between {low:.3g} and {high:.3g}."
    yield Doubt(
        False,
        f"This interval holds only if items of one group earn alike. {bound} The default estimator "
        "allows for it.",
    )


def untested_doubts(weights: ItemWeights, leaning: Leaning) -> Iterator[Doubt]:
    """Beside doubts about items' own weights: why those matter to a value that hardly uses them."""
    if leaning.trust >= FULL_TRUST and weights.bias.value is not None:
        yield Doubt(
            False,
            f"Over groups, the effective sample size is {weights.ess:,.0f}. But only items' own "
            "weights can test whether it matters which item of a group the target picks, so the "
            "interval is theirs. If you know that it does not, go by the model's.",
        )


def item_weights(estimates: Estimates, level: float) -> ItemWeights:
    test, facts = BiasTest.of(estimates.sums), estimates.sums.totals[ITEM_SUMS].facts
    return ItemWeights(
        groups=facts.groups,
        exact=item_terms.is_exact(estimates.sums),
        ess=estimates.sums.totals[ITEM_SUMS].ess,
        unknown=item_terms.unknown_share(estimates.sums),
        bias=_bias(test, level),
        biased=abs(test.z) > BIAS_SHOWN,
        items_differ=facts.own_effects_z > _ITEMS_DIFFER,
    )


def _bias(test: BiasTest, level: float) -> Estimate:
    reach = float(ndtri((1 + level) / 2)) * test.error
    return Estimate(
        -test.gap if math.isfinite(reach) else None, (-test.gap - reach, reach - test.gap)
    )
