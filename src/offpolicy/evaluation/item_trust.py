"""The default answer for a log with an item role: over groups, as far as the log bears that out.

Three estimates share one model: its own value, that corrected by weights over groups, and that
corrected by items' own ratios. Each is noisier than the last, and assumes less. The value goes from
each toward the next. The interval is that of the ratios, so it holds every bias that they cannot
exclude. The constants were set on the study's worlds that were not kept aside.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from scipy.special import ndtri

from offpolicy.diagnostics import verdict
from offpolicy.diagnostics.mean_weight import UNSUPPORTED_SHARE, mean_weight_doubts
from offpolicy.diagnostics.verdict import Doubt
from offpolicy.diagnostics.weights import Diagnostics
from offpolicy.estimators import item_groups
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

# The model is taken to be as good as this many rows. More trusts it further where groups are rare.
_ROWS_OF_THE_MODEL = 25
# Beyond this many standard errors, a correction by groups counts for more, however few its rows.
_CORRECTION_SHOWN = 2.0
# Before any evidence, the squared bias is taken as this share of the variance over groups. That
# adds at most 6% to the error where there is no bias.
_USUAL_BIAS = 0.5
# Weights that are fitted to the ratios follow only a part of how the target suits each context. The
# bias is then taken as this share of the rewards' noise.
_BIAS_OF_FITTED_WEIGHTS = 0.1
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
    model, shift = item_groups.model_value(sums)[0], item_groups.correction(sums, steady=True)[0]
    if model is None or estimates.target_is_behavior:
        return exact
    variance = float(divide(test.noise, test.ess, math.inf))
    kept = test.ess / (test.ess + _ROWS_OF_THE_MODEL)
    grouped = model + shift * max(kept, _beyond(shift, variance, _CORRECTION_SHOWN**2))
    allowance = replace(exact.allowance, unsupported=None)
    assumed = Band.of(item_groups.mips_dr(sums, steady=True), allowance, sums.bootstrap.stretch)
    trust, objection = _trust(estimates, test, variance)
    leaning = Leaning(
        "item",
        grouped,
        assumed.moved_to(grouped),
        item_groups.OWN_EFFECT_MODELLED,
        float(trust),
        objection,
        [*_against_groups(estimates, test)],
        item_groups.share_with_fewer(sums, _FEW_ROWS),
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


def _beyond(gap: float, variance: float, threshold: float) -> float:
    """The share of a gap that is kept once its squared z passes a threshold (Breiman's garrote)."""
    return 1 - threshold * variance / gap**2 if gap**2 > threshold * variance else 0.0


def _trust(estimates: Estimates, test: BiasTest, variance: float) -> tuple[float, str]:
    """The share of the estimate over groups, and what keeps it below 1."""
    items = estimates.sums.totals[ITEM_SUMS]
    if not 0 < test.error < math.inf or not 0 < variance < math.inf:
        return float(test.error == math.inf), "items' own weights are as steady"
    # A model that has found some of what the target gains from single items has missed as much.
    found = float(divide(items.streams.own_gain.sum(), items.streams.known.sum()))
    usual = _USUAL_BIAS * variance + found**2
    if items.facts.weights == "from the ratios":
        usual += _BIAS_OF_FITTED_WEIGHTS**2 * test.noise
    by_variance = (usual - test.covariance) / (usual + test.error**2)
    # The noisier the ratios, the more a false alarm costs, and the more evidence it takes.
    threshold = 1 + 2 * math.log1p(test.error**2 / max(variance, usual))
    by_test = _beyond(test.gap, test.error**2, threshold)
    objection = "items' own weights are steady enough to count"
    if by_test > by_variance:
        objection = "the target seems to gain or lose by its choice within groups"
    moved = min(max(by_variance, by_test, 0.0), 1.0)
    return 1 - moved * (1 - test.by_items.unseen.missing), objection


def _narrower(estimates: Estimates, test: BiasTest, exact: Choice) -> Band:
    """Of two intervals by items' own ratios. The model's needs every item, and sound features."""
    sums = estimates.sums
    gap, error = imbalance(sums, by_items=True)
    is_whole = not item_groups.unknown_share(sums) and not sums.totals[ITEM_SUMS].facts.is_drawn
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
    if facts.own_effects_z > _ITEMS_DIFFER:
        yield (
            f"Items of one group differ in what they earn ({facts.own_effects_z:.1f} standard "
            "errors), and a model learns only a part of that. Use finer groups, or item_features."
        )
    unknown, thin = (
        item_groups.unknown_share(sums) or 0.0,
        item_groups.share_with_fewer(sums, _FEW_ROWS),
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
    ess, heaviest = _ess(estimates), float(divide(items.heaviest[0], weight))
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


def item_weights(estimates: Estimates, level: float) -> ItemWeights:
    test, facts = BiasTest.of(estimates.sums), estimates.sums.totals[ITEM_SUMS].facts
    return ItemWeights(
        groups=facts.groups,
        exact=item_groups.is_exact(estimates.sums),
        ess=_ess(estimates),
        unknown=item_groups.unknown_share(estimates.sums),
        bias=_bias(test, level),
        biased=abs(test.z) > BIAS_SHOWN,
        items_differ=facts.own_effects_z > _ITEMS_DIFFER,
    )


def _ess(estimates: Estimates) -> float:
    items = estimates.sums.totals[ITEM_SUMS]
    return float(divide(items.streams.weight.sum() ** 2, items.squares.weight))


def _bias(test: BiasTest, level: float) -> Estimate:
    reach = float(ndtri((1 + level) / 2)) * test.error
    return Estimate(
        -test.gap if math.isfinite(reach) else None, (-test.gap - reach, reach - test.gap)
    )
