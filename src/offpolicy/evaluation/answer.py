"""The headline among a case's estimates, and its differences from other policies."""

import math
from dataclasses import dataclass, replace

from offpolicy.estimators.estimator import Estimator
from offpolicy.estimators.importance import WIS
from offpolicy.evaluation.auto import Choice, choose, plain_sampler
from offpolicy.evaluation.estimates import Estimates, allowance_of
from offpolicy.evaluation.fitted_trust import fitted_leaning
from offpolicy.evaluation.leaning import Leaning
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.records import Estimate
from offpolicy.intervals.allowance import Allowance
from offpolicy.intervals.band import Band
from offpolicy.intervals.betting import Guarantee
from offpolicy.intervals.differences import unshared_part
from offpolicy.intervals.monitoring import monitoring_stretch
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.outcomes import OUTCOMES, joined
from offpolicy.sums.returns import Interval, hull

# A model's corrections do not cancel between similar policies, as plain weights do. `auto` takes
# the plain difference where it is this much narrower; nearer 1, noise would make the choice.
_PLAIN_DIFFERENCE_MARGIN = 0.85


@dataclass(frozen=True)
class Answer:
    estimates: Estimates
    band: Band
    """The headline's."""
    estimator: Estimator
    """The one whose replicates those are."""
    allowance: Allowance
    basis: str
    paired: tuple[Band, ...]
    """For differences, with unfinished tails completed: the headline's, and `auto`'s plain one."""
    choice: Choice | None
    """What `auto` chose, if it was asked for."""
    guarantee: Guarantee | None
    stretch: float
    """How much wider than usual every interval is to be, for repeated looks."""
    leaning: Leaning | None
    """The model that the headline is, or that it weighed."""

    def reported(self, band: Band, level: float, bounds: Interval | None = None) -> Estimate:
        return reported(band.stretched(self.stretch), level, bounds)

    def value(self, level: float) -> Estimate:
        bounds = self.guarantee.interval(level) if self.guarantee else None
        return self.reported(self.band, level, bounds)

    def lift(self, difference: Band, level: float, among: int = 1) -> Estimate:
        """From `minus(None)`. A guarantee then holds together with those of `among` targets."""
        each_level = 1 - (1 - level) / among
        bounds = self.guarantee.lift_interval(each_level) if self.guarantee else None
        return self.reported(difference, level, bounds)

    def minus(self, other: "Answer | None") -> Band:
        """The difference from another target, or from the logged policy."""
        theirs = (self.estimates.logged,) if other is None else other.paired
        unshared = self._unshared(other)
        band = self.paired[0].minus(theirs[0], unshared)
        if len(self.paired) == 1:
            return band
        plain = self.paired[-1].minus(theirs[-1], unshared)
        narrower = plain.width() < _PLAIN_DIFFERENCE_MARGIN * band.width()
        return plain.moved_to(band.value) if narrower else band

    def model_minus(self, other: "Answer | None") -> Band | None:
        """As `minus`, by the models alone. None unless both sides have one."""
        if self.leaning is None:
            return None
        if other is None:
            return self.leaning.band.minus(self.estimates.logged, self._unshared(None))
        if other.leaning is None:
            return None
        return self.leaning.band.minus(other.leaning.band, self._unshared(other))

    def _unshared(self, other: "Answer | None") -> float:
        sides = (self,) if other is None else (self, other)
        if not all(each.estimates.episodes.weight.any() for each in sides):
            return 1.0  # Without weights, nothing shows how alike the policies are.
        return unshared_part(
            self.estimates.episodes,
            None if other is None else other.estimates.episodes,
            self.estimates.sums.bootstrap.cluster_excess,
            heavy_terms=any(each.estimates.heavy_tails.has_heavy_terms for each in sides),
        )


def answer(estimates: Estimates, options: Options) -> Answer:
    totals, headline = estimates.sums.totals, options.headline
    choice = choose(estimates, options) if options.automatic else None
    if choice is not None and estimates.weighs_groups:
        from offpolicy.evaluation.item_trust import over_groups

        choice = over_groups(estimates, choice)
    if isinstance(headline, Estimator):
        estimator, basis = headline, headline.assumption
        allowance = allowance_of(headline, estimates.allowances, estimates.q_model)
        band, paired = _by_name(estimates, headline)
        leaning = _by_itself(estimates) if headline.uses_features else None
    else:
        assert choice is not None
        estimator, basis, allowance = choice.sampler, choice.basis, choice.allowance
        band, paired = choice.band, (choice.band, choice.plain)
        leaning = choice.leaning
    guarantee = None
    if options.guaranteed and options.return_range:
        outcomes, time_limit = joined(totals[OUTCOMES]), totals[ENDINGS].time_limit
        guarantee = Guarantee.of(outcomes, options.return_range, time_limit)
    stretch = (
        monitoring_stretch(totals[ENDINGS].episodes, options.level) if options.monitor else 1.0
    )
    return Answer(
        estimates, band, estimator, allowance, basis, paired, choice, guarantee, stretch, leaning
    )


def reported(band: Band, level: float, bounds: Interval | None = None) -> Estimate:
    """A value with its interval, or with these bounds instead. Either is widened to hold it."""
    low, high = bounds or band.interval(level)
    if band.value is None:
        return Estimate(None, (low, high) if low < high else (-math.inf, math.inf))
    return Estimate(band.value, hull(low, high, band.value))


def _by_itself(estimates: Estimates) -> Leaning:
    """The fitted model as the headline, judged as `auto` would judge it."""
    sampled = estimates.bands[plain_sampler(estimates).name]
    return replace(fitted_leaning(estimates, sampled), trust=1.0)


def _by_name(estimates: Estimates, estimator: Estimator) -> tuple[Band, tuple[Band, ...]]:
    band = estimates.bands[estimator.name]
    if estimator.is_direct:
        return band, (band.with_tails_included(),)
    # What the formula makes of matching starts is no answer.
    if estimates.has_only_prefixes and not estimator.uses_item_groups:
        band = estimates.bands[WIS.name]
    completed = None if band.value is None else band.value + band.unfinished.worth
    return band, (band.moved_to(completed),)
