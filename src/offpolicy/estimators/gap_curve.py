"""The default answer for one continuous action in one step: a model, and a kernel on its residuals.

    mean g0(x) + Ĝ(0) + Σ w K(u / 3h) (y − Ĝ(u)) / Σ w K(u / 3h)

g0 is the context's model, y what that leaves of a reward, and Ĝ the curve of y in the gap u. The
curve carries a slope up to the edge of the logged range, where a kernel alone sees only one side.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from offpolicy.diagnostics.mean_weight import UNSUPPORTED_SHARE
from offpolicy.diagnostics.reach import context_has_leaked, unreached_share
from offpolicy.diagnostics.verdict import Doubt
from offpolicy.estimators.approximation import Review
from offpolicy.estimators.estimator import ResampledSums
from offpolicy.estimators.smoothing import Kernel
from offpolicy.intervals.bootstrap import Bootstrap, Replicates, Unseen
from offpolicy.models.fitted.learned_q import KnownValues
from offpolicy.models.smoothing.curve import Curve
from offpolicy.models.smoothing.gap_sums import GapSums, Gatherer
from offpolicy.models.smoothing.gaps import amounts_of
from offpolicy.models.smoothing.points import Points
from offpolicy.scoring.q_values import QValues
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.sums.accumulator import Accumulator
from offpolicy.support.arrays import Floats

# In units of the gap.
_BANDWIDTHS = np.geomspace(0.01, 1.5, 45)
# A chosen bandwidth leaves this many effective rows, if the log has them.
_ENOUGH_ROWS = 150
# Residuals have no slope or bend left, so they bear a kernel this many times as wide as rewards do.
# At 1, the study's errors are about a fifth larger.
_WIDER_ON_RESIDUALS = 3.0
# The bias is taken to be this many times as uncertain as the curve has it, if that is smooth and if
# it has a break. The shapes' shares are themselves noisy, which the replicates do not show, and a
# break is seldom as simple as those that are tried. Tuned in the price study.
_BIAS_STRETCH = 1.2, 2.6
# A row that was not seen may weigh this many times a typical one at the point that counts most.
_HEAVIEST = 2.0
# With more of the target outside the log than this, there is no value.
_NEARLY_ALL = 0.95
_OWN_RANGES = (
    "The share outside is estimated from the densities, and is too high if they are. It is surer "
    "with the columns that set each row's own range, such as a list price, as --features. Each "
    "must be known before the action."
)
_Q = "the context and the gap"


@dataclass(frozen=True)
class _Fit:
    points: Points
    curve: Curve

    @staticmethod
    def of(sums: GapSums, clustered: bool, is_just_under_round: bool) -> "_Fit | None":
        if (points := Points.of(sums, clustered=clustered)) is None:
            return None
        return _Fit(
            points, Curve.fit(points.gaps, points.values, points.variances, is_just_under_round)
        )

    def best_bandwidth(self) -> float:
        """That at which a kernel on the rewards themselves has the least mean square error."""
        kernels = np.array([self.points.kernel(each) for each in _BANDWIDTHS])
        biases = np.array([self.curve.bias(each) for each in kernels])
        errors = np.square(biases).sum(axis=1) + np.square(kernels) @ self.points.reward_variances
        rows = 1 / (np.square(kernels) @ (1 / self.points.rows))
        errors[rows < min(_ENOUGH_ROWS, rows.max() / 2)] = np.inf
        return float(_BANDWIDTHS[errors.argmin()])

    def weights(self, bandwidth: float) -> Floats:
        """[point]: the curve at 0 and the kernel on its residuals, as one weighted sum."""
        kernel = self.points.kernel(_WIDER_ON_RESIDUALS * bandwidth, tempered=True)
        smoother = self.curve.smoother
        return np.asarray(kernel + smoother[-1] - kernel @ smoother[:-1])

    def possible_bias(self, bandwidth: float) -> float:
        """As a standard deviation. At a break, a narrow kernel also shows what the curve misses."""
        weights, broken = self.weights(bandwidth), self.curve.broken
        by_curve = np.interp(broken, (0, 1), _BIAS_STRETCH) * np.hypot(*self.curve.bias(weights))
        missed = (self.weights(bandwidth / _WIDER_ON_RESIDUALS) - weights) @ self.points.values
        return float(np.hypot(by_curve, broken * missed))


@dataclass(frozen=True)
class CorrectedKernel:
    kernel: Kernel
    gatherer: Gatherer
    inside: Floats
    """As in `GapSums`."""
    unsupported: float
    fit: _Fit | None
    has_own_ranges: bool
    """Some targets lie within the range of the whole log, and outside that of their own row."""
    gives_q: bool
    has_leaked: bool
    drops_features: bool = False
    """A model that had them had leaked."""

    @staticmethod
    def of(
        gatherer: Gatherer,
        sums: GapSums,
        given: float | None,
        *,
        clustered: bool,
        gives_q: bool,
    ) -> "CorrectedKernel":
        fit, scale = _Fit.of(sums, clustered, gatherer.is_just_under_round), gatherer.scale
        bandwidth = given or scale.unit * (fit.best_bandwidth() if fit else scale.exploration)
        kernel = Kernel(np.array([bandwidth]), gatherer.extent, is_given=given is not None)
        unreached = unreached_share(sums, scale.exploration, clustered=clustered)
        supported = float(sums.inside[0].sum()) / sums.count * (1 - unreached)
        unsupported = 0.0 if math.isclose(supported, 1) else 1 - supported
        has_own_ranges = unreached > UNSUPPORTED_SHARE.doubtful
        return CorrectedKernel(
            kernel,
            gatherer,
            sums.inside,
            unsupported,
            fit,
            has_own_ranges,
            gives_q,
            not has_own_ranges and context_has_leaked(sums),
        )

    @property
    def sums(self) -> tuple[Accumulator[Any], ...]:
        return ()

    def applied(self, scored: ScoredLog) -> ScoredLog:
        if self.gives_q:
            predictor = KnownValues(self._q_values(scored)).at
            scored = replace(scored, predictors={_Q: predictor}, q_model=_Q)
        return self.kernel.applied(scored)

    def review(self, sums: ResampledSums) -> Review:
        bootstrap, basis, unsupported = sums.bootstrap, self.kernel.described, self.unsupported
        if self.fit is None or unsupported > _NEARLY_ALL:
            own = Replicates(None, 0 * bootstrap.counts, bootstrap.unseen)
            own_basis = "No logged action is near the target's."
        else:
            own = self._estimate(self.fit, bootstrap)
            own_basis = "It relies on a model of the reward, corrected by sampling its residuals."
            basis += " The interval allows for the bias of smoothing."
        return Review(
            partial(_with_replicates_of, own),
            basis,
            own,
            own_basis,
            unsupported,
            doubts=tuple(self._doubts(own, unsupported)),
            notes=(self.kernel.note, _OWN_RANGES) if self.has_own_ranges else (self.kernel.note,),
            bandwidth=self.kernel.bandwidth,
        )

    def _estimate(self, fit: _Fit, bootstrap: Bootstrap) -> Replicates:
        points, bandwidth = fit.points, self.kernel.bandwidth / self.gatherer.scale.unit
        weights, totals = fit.weights(bandwidth), points.weight.sum(axis=0)
        residuals = points.weighted - fit.curve.mean[:-1] * points.weight
        influence = residuals @ (weights / totals)
        # Rows outside the log are credited as the rest are: the interval is widened from there.
        count, levels = self.inside
        if self.has_own_ranges:
            near = points.kernel(bandwidth) / totals
            count, levels = points.weight @ near, points.levels @ near
        level = levels.sum() / count.sum()
        influence += (levels - level * count) / count.sum()
        influence -= influence.sum() * count / count.sum()
        value = level + weights @ points.values
        center, spread = self.gatherer.center, self.gatherer.spread
        of_steps = (each.error / spread for each in self.gatherer.steps)
        bias = math.hypot(fit.possible_bias(bandwidth), *of_steps)
        # Targets that act alike share their bias, so it cancels in their difference.
        draws = bootstrap.normal_sum("bias", self.gatherer.likeness)
        samples = value + bootstrap.totals(influence) + bias * draws
        heaviest = _HEAVIEST * np.abs(weights / points.rows).max() * self.inside[0].sum()
        unseen = Unseen(
            np.minimum(bootstrap.pseudo_share_of(heaviest), bootstrap.unseen.pseudo), 0.0
        )
        return Replicates(float(center + spread * value), center + spread * samples, unseen)

    def _doubts(self, own: Replicates, unsupported: float) -> Iterator[Doubt]:
        if self.drops_features:
            yield Doubt(
                False,
                "The features tell which action was taken, beyond the behavior's densities, so the "
                "default does without them. Drop any feature that was recorded after the action.",
            )
        if own.value is None:
            yield Doubt(
                True,
                f"{unsupported:.0%} of the target is outside the log's support: the behavior "
                f"policy takes no such action in those rows. Its actions run from "
                f"{self.kernel.extent}. Check the target's units, or log actions around it.",
            )

    def _q_values(self, scored: ScoredLog) -> QValues:
        explained, (logged, target) = self.gatherer.explained(scored), amounts_of(scored)
        if self.fit is None:
            return QValues(explained.at_logged, explained.at_target)
        gaps = (logged - target) / self.gatherer.scale.units(target)
        curve = self.gatherer.spread * self.fit.curve.mean
        at_gaps = np.interp(gaps, self.fit.points.gaps, curve[:-1])
        return QValues(explained.at_logged + at_gaps, explained.at_target + curve[-1])


def _with_replicates_of(own: Replicates, estimate: Replicates) -> Replicates:
    """A textbook formula keeps its value. Where the truth lies is told by the corrected one."""
    if own.value is None:
        return replace(estimate, samples=np.full(len(own.samples), np.inf))
    return replace(own, value=estimate.value)
