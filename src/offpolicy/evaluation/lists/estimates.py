"""From a case's sums to each list estimator's value and interval."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from offpolicy.diagnostics.verdict import ESS, Doubt, Thresholds
from offpolicy.estimators.estimator import ResampledSums
from offpolicy.estimators.importance import WIS
from offpolicy.estimators.list_formulas import ResampledLists, Series
from offpolicy.estimators.lists import ListEstimator
from offpolicy.evaluation.estimates import Estimates, estimate
from offpolicy.evaluation.leaning import Leaning
from offpolicy.evaluation.lists.fit_pass import Fit
from offpolicy.evaluation.lists.main_pass import VIEWS
from offpolicy.evaluation.main_pass import CaseSums
from offpolicy.evaluation.options import Options
from offpolicy.intervals.allowance import Allowance
from offpolicy.intervals.band import Band
from offpolicy.intervals.bootstrap import Replicates, Unseen
from offpolicy.policies.meaning import PROBABILITIES
from offpolicy.scoring.lists.names import PER_SLOT, POSITION_BASED, PSEUDO_INVERSE, WHOLE_LIST
from offpolicy.sums.accumulator import Totals
from offpolicy.sums.episodes import EPISODES, EpisodeSums
from offpolicy.sums.lists import ONES, REWARD, SQUARES, ListSums
from offpolicy.sums.returns import RETURNS
from offpolicy.support.arrays import Floats, divide

# A slot, or a length, is reached from this effective sample size, or this share of its requests.
_LEAST_ESS, _LEAST_ESS_SHARE = 50, 0.1
# Shares of the reward that may lie beyond that.
_UNREACHED = Thresholds(0.03, 0.25)


@dataclass(frozen=True)
class ListChoice:
    """An answer, before it is judged."""

    band: Band
    weighting: str
    """That on which the interval rests, and by which it is judged."""
    basis: str
    doubts: tuple[Doubt, ...] = ()
    plain: Band | None = None
    """Without a model, which pairs best with the logged value and with similar targets."""
    leaning: Leaning | None = None


def one_step_case(totals: Totals) -> CaseSums:
    return CaseSums(totals, (), (), True, PROBABILITIES, ())


@dataclass(frozen=True)
class ListEstimates:
    """One target's, for one metric and segment."""

    lists: ResampledLists
    as_logged: Estimates
    """Of the requests as a one-step log with weights of 1: the logged value, and its allowance."""
    fit: Fit
    options: Options
    _pooled: dict[str, ResampledSums] = field(default_factory=dict)

    @staticmethod
    def of(sums: ListSums, fit: Fit, options: Options) -> "ListEstimates":
        plain = replace(options, estimators=(WIS,))
        as_logged = estimate(one_step_case(sums.as_logged), {}, None, plain)
        return ListEstimates(
            ResampledLists(sums, as_logged.sums.bootstrap), as_logged, fit, options
        )

    def series(self, estimator: ListEstimator) -> Series:
        lists, weighting = self.lists, estimator.weighting
        if estimator.form == "doubly robust":
            found = lists.direct(VIEWS[weighting]) + lists.ordinary(weighting, VIEWS[weighting])
        elif estimator.form == "weighted":
            found = lists.normalized(weighting)
        else:
            found = lists.ordinary(weighting)
        if weighting == POSITION_BASED and self.fit.factors is not None:
            return found + lists.influence(self.fit.factors.influence)
        return found

    def named_band(self, estimator: ListEstimator, bias: Series | None = None) -> Band:
        """With a `bias`, the interval is that of the estimate without it."""
        series, weighting = self.series(estimator), estimator.weighting
        corrected = series if bias is None else series + bias
        band = self.band(corrected, weighting, ordinary=estimator.form == "ordinary")
        return band.moved_to(float(series[0]) if self.has_weight(weighting) else None)

    def band(self, series: Series, weighting: str, *, ordinary: bool = False) -> Band:
        """For an estimate that rests on these weights."""
        value = float(series[0]) if self.has_weight(weighting) else None
        replicates = Replicates(value, series[1:], self._unseen(weighting), ordinary)
        return Band.of(replicates, self.allowance(weighting), self.lists.bootstrap.stretch)

    def errors(self, series: Series) -> float:
        """How many standard errors from 0 it is."""
        return float(divide(series[0], self.lists.bootstrap.test_stretch * series[1:].std()))

    def has_weight(self, weighting: str) -> bool:
        return bool(self.episodes(weighting).weight.sum() > 0)

    def is_useful(self, weighting: str) -> bool:
        """Whether enough requests stand for the target under these weights."""
        if not self.lists.has(weighting) or self.episodes(weighting).ess < ESS.doubtful:
            return False
        return self._unreached_share(weighting) <= _UNREACHED.doubtful

    def reach_doubts(self, weighting: str) -> Iterator[Doubt]:
        """What the pooled weights' own diagnostics would miss."""
        if self.episodes(weighting).ess >= ESS.doubtful and not self.is_useful(weighting):
            share = self._unreached_share(weighting)
            what = "later slots" if self.lists.weighted(weighting).by_slot else "longer lists"
            yield Doubt(
                share > _UNREACHED.grave,
                f"Too few requests match the target in the {what}, which earn {share:.0%} of the "
                "reward. Collect more, or log a policy nearer to the target.",
            )

    def lacks_support(self, weighting: str) -> bool:
        return bool(self.allowance(weighting).unsupported or self._unseen(weighting).missing)

    @property
    def slot_weighting(self) -> str | None:
        """The one that takes a slot at a time."""
        return next((each for each in (PER_SLOT, PSEUDO_INVERSE) if self.lists.has(each)), None)

    def _unreached_share(self, weighting: str) -> float:
        """Of the reward: that in the slots, or lengths, where few requests stand for the target."""
        reach, (counts, shares) = self.lists.weighted(weighting).reach, self._parts(weighting)
        ess = divide(np.maximum(reach[ONES].sum(axis=0), 0) ** 2, reach[SQUARES].sum(axis=0))
        requests = counts.sum(axis=0) / self.as_logged.episodes.largest_sample_weight
        return float(shares[ess < np.minimum(_LEAST_ESS, _LEAST_ESS_SHARE * requests)].sum())

    def _parts(self, weighting: str) -> tuple[Floats, Floats]:
        """For each slot, or else length: its requests by group, and its share of the reward."""
        sums = self.lists.sums
        plain = sums.plain if self.lists.weighted(weighting).by_slot else sums.by_length
        sizes = np.abs(plain[REWARD]).sum(axis=0)
        return plain[ONES], divide(sizes, sizes.sum())

    def episodes(self, weighting: str) -> EpisodeSums:
        return self.lists.weighted(weighting).pooled[EPISODES]

    def pooled(self, weighting: str) -> ResampledSums:
        """The requests as a one-step log under these weights."""
        if weighting not in self._pooled:
            own, options = self.lists.weighted(weighting).pooled, self.options
            totals = Totals({**self.lists.sums.as_logged.by_name, **own.by_name})
            self._pooled[weighting] = ResampledSums.of(totals, {}, 1.0, options.level, options.seed)
        return self._pooled[weighting]

    def allowance(self, weighting: str) -> Allowance:
        sums, allowance = self.lists.sums, self.as_logged.allowances[None]
        if sums.outside is None:
            return allowance
        of_requests, of_slots = sums.outside / sums.as_logged[EPISODES].count.sum()
        share = of_requests if weighting == WHOLE_LIST else of_slots
        return replace(allowance, unsupported=float(share))

    def _unseen(self, weighting: str) -> Unseen:
        """Pooling hides how heavy one slot can be, and a slot in which nothing matches."""
        sums, own = self.lists.sums, self.lists.weighted(weighting)
        bootstrap = self.pooled(weighting).bootstrap
        if sums.longest <= 1:
            return bootstrap.unseen
        (counts, shares), pooled = self._parts(weighting), bootstrap.unseen
        requests = sums.as_logged[EPISODES].count[:, None]
        # With weights of 1 outside a part, its shortfall comes as a share of all requests.
        of_all = bootstrap.missing(own.reach[ONES] + requests - counts)
        shortfalls = divide(of_all * requests.sum(), counts.sum(axis=0))
        missing = max(float(np.minimum(shortfalls, 1.0) @ shares), pooled.missing)
        if not own.by_slot:
            return Unseen(pooled.pseudo, missing)
        of_one_slot = divide(np.ptp(sums.reward_range), np.ptp(sums.as_logged[RETURNS].range), 1.0)
        pseudo = bootstrap.pseudo_share_of(own.heaviest * min(float(of_one_slot), 1.0))
        return Unseen(np.maximum(pseudo, pooled.pseudo), missing)
