"""From a case's sums to each list estimator's value and interval."""

from dataclasses import dataclass, field, replace

import numpy as np

from offpolicy.diagnostics.verdict import ESS
from offpolicy.estimators.estimator import ResampledSums
from offpolicy.estimators.importance import WIS
from offpolicy.estimators.list_formulas import ResampledLists, Series
from offpolicy.estimators.lists import ListEstimator
from offpolicy.evaluation.estimates import Estimates, estimate
from offpolicy.evaluation.lists.fit_pass import Fit
from offpolicy.evaluation.lists.main_pass import VIEWS
from offpolicy.evaluation.main_pass import CaseSums
from offpolicy.evaluation.options import Options
from offpolicy.intervals.allowance import Allowance
from offpolicy.intervals.band import Band
from offpolicy.intervals.bootstrap import Replicates, Unseen
from offpolicy.policies.meaning import PROBABILITIES
from offpolicy.scoring.lists.names import POSITION_BASED, WHOLE_LIST
from offpolicy.sums.accumulator import Totals
from offpolicy.sums.episodes import EPISODES, EpisodeSums
from offpolicy.sums.lists import ONES, REWARD, ListSums
from offpolicy.sums.returns import RETURNS
from offpolicy.support.arrays import divide


def one_step_case(totals: Totals, notes: tuple[str, ...] = ()) -> CaseSums:
    return CaseSums(totals, (), (), True, PROBABILITIES, notes)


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
        return self.lists.has(weighting) and self.episodes(weighting).ess >= ESS.doubtful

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
        if not own.by_slot:
            return bootstrap.unseen
        of_one_slot = divide(np.ptp(sums.reward_range), np.ptp(sums.as_logged[RETURNS].range), 1.0)
        pseudo = bootstrap.pseudo_share_of(own.heaviest * min(float(of_one_slot), 1.0))
        unfilled = sums.as_logged[EPISODES].count[:, None] - sums.plain[ONES]
        sizes = np.abs(sums.plain[REWARD]).sum(axis=0)
        missing = bootstrap.missing(own.streams[ONES] + unfilled) @ divide(sizes, sizes.sum())
        pooled = bootstrap.unseen
        return Unseen(np.maximum(pseudo, pooled.pseudo), max(float(missing), pooled.missing))
