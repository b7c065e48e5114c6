"""The default answer: the best sampling estimate, moved toward a model that the log bears out.

Every constant here trades error where a model or estimator suits the log against error where it
does not. They were tuned on other draws of the study's worlds; docs/methods.md has the equations.
"""

import math
from dataclasses import dataclass, replace

from offpolicy.estimators.direct import MODEL
from offpolicy.estimators.doubly_robust import WDR
from offpolicy.estimators.estimator import Estimator
from offpolicy.estimators.importance import PDIS, WIS, WPDIS
from offpolicy.evaluation import model_pass
from offpolicy.evaluation.estimates import FEATURES, Estimates
from offpolicy.evaluation.fitted_trust import fitted_leaning
from offpolicy.evaluation.later_actions import needs_whole_episodes, possible_shift
from offpolicy.evaluation.leaning import FULL_TRUST, Leaning
from offpolicy.evaluation.model_trust import tabular_leaning
from offpolicy.evaluation.options import Options
from offpolicy.intervals.allowance import Allowance
from offpolicy.intervals.band import Band
from offpolicy.intervals.clipping import clipped
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.returns import RETURNS
from offpolicy.sums.weight_classes import WEIGHT_CLASSES

# Spreads are themselves noisy, and fall when heavy episodes are missing. So an estimator must beat
# the one that theory favors by a margin. Each is its largest spread, over that one's.
_WIS_OVER_WPDIS = 0.75
_WDR_OVER_WPDIS = 1.15
# Ordinary sampling wins where heavy episodes earn nothing, which takes several of them to show: the
# margin for each least effective sample size.
_PDIS_OVER_BEST = {100: 0.85, 25: 0.65}

# Where later actions call for `wis`, it is chosen on the data that it is made of, which costs about
# a point of coverage.
_CHOSEN_STRETCH = 1.05

# The trust from which a model answers alone, where sampling cannot. That in a fitted one falls
# below it where its features are shown to hide something.
_ENOUGH_ALONE = {"tabular": FULL_TRUST, "fitted": 0.5}


@dataclass(frozen=True)
class Choice:
    band: Band
    """Around the chosen value. The replicates are a sampling estimator's, and assume no model."""
    plain: Band
    """That of `wis` or `wpdis`, which pairs best with the logged value and with similar targets."""
    sampler: Estimator
    allowance: Allowance
    basis: str
    leaning: Leaning | None = None
    """On the model that it trusts most, if only a little or not at all."""


def choose(estimates: Estimates, options: Options) -> Choice:
    model = estimates.sums.models.get(MODEL.name)
    # One that is there only because it was asked for by name must not change this choice.
    if model is not None and not model.is_within(model_pass.AUTO_LIMITS):
        model = None
    informed_by = FEATURES if estimates.sums.fitted else None
    allowance = estimates.allowances[informed_by if model is None else MODEL.name]
    if estimates.review is not None and (own := estimates.own) is not None:
        band = Band.of(own, allowance, estimates.sums.bootstrap.stretch)
        return Choice(band, band, WDR, allowance, estimates.review.own_basis)
    if (choice := _by_clipping(estimates, allowance, options)) is not None:
        return choice
    if needs_whole_episodes(estimates, model):
        band = _completed(estimates, WIS, estimates.allowances[None]).stretched(_CHOSEN_STRETCH)
        basis = f"It relies on {WIS.title} alone, since later actions affect earlier rewards."
        aside = _most_trusted(estimates, [], band)
        aside = aside and replace(aside, trust=0.0)
        return Choice(band, band, WIS, estimates.allowances[None], basis, aside)

    plain, table = plain_sampler(estimates), None if model is None else options.tabular
    has_q = WDR.name in estimates.bands and (model is not None or estimates.q_model != MODEL.name)
    sampler = _best_sampler(estimates, plain, has_q)
    band = _completed(estimates, sampler, allowance)
    plain_band = band if plain == sampler else _completed(estimates, plain, allowance)
    if estimates.has_only_prefixes or band.value is None:
        return _without_sampling(estimates, table, plain_band, plain, allowance)
    value, basis = band.value, f"It relies on {sampler.title} alone."
    leanings = [] if table is None else [tabular_leaning(estimates, table, value, band)]
    if leaning := _most_trusted(estimates, leanings, band):
        value += leaning.trust * (leaning.value - value)
        basis = leaning.basis(sampler.title)
    shift = possible_shift(estimates, model)
    band, plain_band = _allowing(band, sampler, shift), _allowing(plain_band, plain, shift)
    low, high = band.interval(options.level)
    band = band.moved_to(min(max(value, low), high))
    return Choice(band, plain_band, sampler, allowance, basis, leaning)


def _most_trusted(estimates: Estimates, tabular: list[Leaning], sampled: Band) -> Leaning | None:
    """A table that is trusted in full goes first: it assumes nothing of how states are alike."""
    if estimates.sums.fitted is None or any(each.trust >= FULL_TRUST for each in tabular):
        return next(iter(tabular), None)
    fitted = fitted_leaning(estimates, sampled)
    return max([fitted, *tabular], key=lambda each: each.trust)


def _completed(estimates: Estimates, sampler: Estimator, allowance: Allowance) -> Band:
    """A sampler's band, with the tails of unfinished episodes completed."""
    band = Band.of(estimates.replicates[sampler.name], allowance, estimates.sums.bootstrap.stretch)
    return band if band.value is None else band.moved_to(band.value + allowance.unfinished.worth)


def _allowing(band: Band, sampler: Estimator, shift: float) -> Band:
    """Only a per-decision estimate can lack what later actions did to earlier rewards."""
    return band if sampler.weighs_whole_episodes else replace(band, shift=shift)


def _by_clipping(estimates: Estimates, allowance: Allowance, options: Options) -> Choice | None:
    """A bound on each action's mean holds for what is clipped away only if there is one step."""
    sums, totals = estimates.sums, estimates.sums.totals
    if not options.mean_range or totals[ENDINGS].longest > 1 or not estimates.episodes.weight.any():
        return None
    found = clipped(
        totals[WEIGHT_CLASSES],
        estimates.episodes,
        totals[RETURNS].moments,
        sums.bootstrap,
        allowance,
        options.mean_range,
        options.level,
    )
    if found is None:
        return None
    low, high = options.mean_range
    basis = (
        f"It relies on importance sampling with weights clipped at {found.clip:.3g}. The interval "
        f"lets the {found.band.missing:.1%} that is clipped away earn from {low:g} to {high:g}."
    )
    return Choice(found.band, found.band, WIS, allowance, basis)


def _without_sampling(
    estimates: Estimates,
    table: Estimator | None,
    prefixes: Band,
    sampler: Estimator,
    allowance: Allowance,
) -> Choice:
    """No episode follows the target to its end. The return of a matching start is no value."""
    band, leanings = _completed(estimates, WIS, allowance), []
    if table is not None and prefixes.value is not None:
        value = estimates.sums.models[MODEL.name].solution.value
        leanings = [tabular_leaning(estimates, table, value, band)]
    leaning = _most_trusted(estimates, leanings, band)
    if leaning is None or leaning.trust < _ENOUGH_ALONE[leaning.kind]:
        basis = "No episode follows the target to its end."
        if leaning is not None and leaning.kind == "fitted":
            basis = f"Sampling gives no value, and the model is set aside: {leaning.objection}."
        return Choice(band, band, WIS, allowance, basis, leaning and replace(leaning, trust=0.0))
    band = band.moved_to(leaning.value)
    basis = f"It relies on {leaning.name} alone: no logged episode stands for the target."
    return Choice(band, band, sampler, allowance, basis, replace(leaning, trust=1.0))


def plain_sampler(estimates: Estimates) -> Estimator:
    """The weighted estimator that suits the rewards."""
    # Normalizing each step is biased when rewards come only at ends that differ in time.
    if not estimates.sums.totals[RETURNS].paid_early:
        return WIS
    bands = estimates.bands
    return WIS if bands[WIS.name].width() < _WIS_OVER_WPDIS * bands[WPDIS.name].width() else WPDIS


def _best_sampler(estimates: Estimates, plain: Estimator, has_q: bool) -> Estimator:
    def spread(estimator: Estimator) -> float:
        if not math.isfinite(estimates.bands[estimator.name].slack[0]):
            return math.inf
        return estimates.replicates[estimator.name].spread

    def lacks_nothing(estimator: Estimator) -> bool:
        return estimates.replicates[estimator.name].unseen.missing == 0

    if estimates.target_is_behavior and lacks_nothing(plain):
        return plain  # The logged mean is its value.
    best = plain
    leeway = _WDR_OVER_WPDIS if estimates.sums.totals[RETURNS].paid_early else 1.0
    steadier = has_q and spread(WDR) < leeway * spread(plain)
    if steadier and not estimates.q_has_leaked:
        best = WDR
    ess = estimates.episodes.ess
    margin = max((each for least, each in _PDIS_OVER_BEST.items() if ess >= least), default=0.0)
    if lacks_nothing(PDIS) and 0 < spread(PDIS) < margin * spread(best):
        best = PDIS
    return best
