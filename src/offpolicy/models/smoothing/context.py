"""What a row's context says of its reward. Taking that out leaves the gap's own effect, less noisy.

With x the target's action, the state and the features, and u the gap, the model is

    g0(x) + u g1(x) + u² g2(x) + (a curve in u alone)

where g1 and g2 have a mean of 0. The curve is fitted again to the whole log, with more care. So an
error here adds noise, and the bias of smoothing is that of one curve, which can be judged.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from offpolicy.log.log import Log
from offpolicy.models.clocks import Clocks
from offpolicy.models.cross_fitting import Fold, FoldMap, folds_of_groups, over_folds
from offpolicy.models.features import FeatureCode
from offpolicy.models.fitted.decisions import StateCode
from offpolicy.models.learners import Inputs, Predict, regress
from offpolicy.models.row_weights import row_weights
from offpolicy.models.smoothing.gaps import GapScale, amounts_of
from offpolicy.models.smoothing.round_steps import RoundSteps, fit_round_steps, periods_within
from offpolicy.scoring.groups import groups
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.threads import one_blas_thread, spans

# The target's action enters by a cubic, and straight pieces between these quantiles of it.
_KNOTS = np.array([0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995])
# The cubic's columns are this large beside the pieces, so the penalty falls mostly on those.
_CUBIC_SIZE = 3.0
_GAP_KNOTS = np.linspace(-2.5, 2.5, 11)
# Gaps count as no larger than this. Rows count in the fit by a Gaussian kernel this wide.
_FARTHEST_GAP, _REACH = 2.5, 1.5
# Ridge penalties, in rows, among which generalized cross-validation chooses.
_PENALTIES = np.geomspace(0.1, 1e5, 13)
# Only so many columns get slopes of their own, since time goes with the square of their number.
_MOST_SLOPES = 64
# Trees fitted to fewer rows than this add more noise than they explain.
_LEAST_ROWS_FOR_TREES = 500
_ROWS_AT_ONCE = 16_384


class Explained(NamedTuple):
    """Each field is [row], by a fit that did not see the row."""

    at_target: Floats
    """g0(x)."""
    at_logged: Floats
    """g0(x) + u g1(x) + u² g2(x)."""
    usual_gap: Floats
    """The gap that x leads one to expect: on which side of the target the behavior mostly acts."""


@dataclass(frozen=True)
class _Basis:
    states: StateCode
    knots: Floats
    center: Floats | float = 0.0

    def columns(self, states: Array, target: Floats) -> Floats:
        """[row, column], with a mean of 0."""
        # A target that is clipped piles up at its bounds, in rows unlike those just inside them.
        piles = target <= self.knots[0], target >= self.knots[-1]
        return np.asarray(
            np.column_stack([_curves(target, self.knots), *piles, states]) - self.center
        )


@dataclass(frozen=True)
class _FoldFit:
    intercepts: Floats
    slopes: Floats
    """[column, 4]: of g0, g1, g2 and the usual gap, as are the intercepts."""
    rest: Predict | None = None
    """What a learner adds to g0."""


@dataclass(frozen=True)
class ContextModel:
    scale: GapScale
    basis: _Basis
    folds: FoldMap
    fits: tuple[_FoldFit, ...]

    @staticmethod
    def fit(
        scored: ScoredLog, scale: GapScale, features: tuple[str, ...], learner: Any, seed: int
    ) -> "ContextModel":
        """Without features it needs no learner.

        Raises:
            TooFewToFit
        """
        log, (logged, target) = scored.log, amounts_of(scored)
        gaps = ((logged - target) / scale.units(target)).clip(-_FARTHEST_GAP, _FARTHEST_GAP)
        group, weights = groups(log, log.block(), seed), row_weights(log)
        folds = folds_of_groups(group, weights * np.exp(-np.square(gaps / _REACH) / 2), seed)
        code = StateCode.of(log, FeatureCode.of(log, features), Clocks())
        states, knots = code.states(log), np.unique(np.quantile(target, _KNOTS))
        center = np.average(_Basis(code, knots).columns(states, target), axis=0, weights=weights)
        basis = _Basis(code, knots, center)
        columns, reward = basis.columns(states, target), np.asarray(scored.reward, np.float64)
        # A classifier cannot fit residuals.
        learner = None if hasattr(learner, "predict_proba") else learner
        learns = bool(features) and (learner is not None or log.steps >= _LEAST_ROWS_FOR_TREES)

        def fit_fold(fold: Fold) -> _FoldFit:
            rows = np.flatnonzero(fold.train)
            fit, left = _linear(columns[rows], gaps[rows], reward[rows], fold.sample_weight)
            if not learns:
                return fit
            inputs = _inputs(code, log, states, target).take(rows)
            return replace(fit, rest=regress(learner, fold, inputs, left))

        with one_blas_thread():
            fits = tuple(over_folds(fit_fold, folds, learner))
        return ContextModel(scale, basis, FoldMap.of_groups(group, seed), fits)

    def round_steps(self, sample: ScoredLog) -> tuple[RoundSteps, ...]:
        log, (logged, target) = sample.log, amounts_of(sample)
        units = self.scale.units(target)
        gaps = ((logged - target) / units).clip(-_FARTHEST_GAP, _FARTHEST_GAP)
        spread = self.scale.exploration * float(np.median(units))
        if not (periods := periods_within(logged, spread)):
            return ()
        left = sample.reward - self.explained(sample).at_logged
        smooth = np.column_stack([_curves(gaps, _GAP_KNOTS[::2]), logged - logged.mean()])
        group = groups(log, log.block(), self.folds.seed)
        return fit_round_steps(periods, logged, target, left, smooth, row_weights(log), group)

    def usual_sizes(self, sample: ScoredLog, shares: Floats) -> list[float]:
        """Quantiles of the usual gap's size."""
        linear = replace(self, fits=tuple(replace(fit, rest=None) for fit in self.fits))
        sizes = np.abs(linear.explained(sample).usual_gap)
        return [float(each) for each in np.quantile(sizes, shares)]

    def explained(self, scored: ScoredLog) -> Explained:
        log, (logged, target) = scored.log, amounts_of(scored)
        states, fold = self.basis.states.states(log), self.folds.of_rows(log)
        inputs, terms = _inputs(self.basis.states, log, states, target), np.empty((log.steps, 4))
        for number, fit in enumerate(self.fits):
            own = np.flatnonzero(fold == number)
            for rows in (own[piece] for piece in spans(len(own), _ROWS_AT_ONCE)):
                columns = self.basis.columns(states[rows], target[rows])
                terms[rows] = fit.intercepts + columns @ fit.slopes
            if fit.rest is not None and len(own):
                terms[own, 0] += fit.rest(inputs.take(own))
        level, slope, bend, usual_gap = terms.T
        gaps = ((logged - target) / self.scale.units(target)).clip(-_FARTHEST_GAP, _FARTHEST_GAP)
        return Explained(level, level + gaps * (slope + gaps * bend), usual_gap)


def _linear(
    columns: Floats, gaps: Floats, reward: Floats, weights: Floats
) -> tuple[_FoldFit, Floats]:
    """The fit, and its residuals."""
    width, sloped = columns.shape[1], columns[:, :_MOST_SLOPES]
    by_gap = sloped * gaps[:, None]
    curve = _curves(gaps, _GAP_KNOTS) - _curves(np.zeros(1), _GAP_KNOTS)
    design = np.hstack([columns, by_gap, by_gap * gaps[:, None], curve])
    level, found = _ridge(design, reward, weights)
    slopes = np.zeros((width, 4))
    slopes[:, 0] = found[:width]
    slopes[:_MOST_SLOPES, 1:3] = found[width : -curve.shape[1]].reshape(2, -1).T
    usual_gap, slopes[:, 3] = _ridge(columns, gaps, weights)
    return _FoldFit(np.array([level, 0, 0, usual_gap]), slopes), reward - level - design @ found


def _ridge(design: Floats, y: Floats, weights: Floats) -> tuple[float, Floats]:
    """The intercept, which has no penalty, and the slopes."""
    center, mean = weights @ design / weights.sum(), weights @ y / weights.sum()
    roots = np.sqrt(weights)
    scaled = (design - center) * roots[:, None]
    sizes, axes = np.linalg.eigh(scaled.T @ scaled)
    sizes, y = sizes.clip(0), roots * (y - mean)
    along = axes.T @ (scaled.T @ y)
    shrunk = 1 / (sizes + _PENALTIES[:, None])
    left = y @ y - (shrunk * (2 - shrunk * sizes)) @ np.square(along)
    freedom = np.maximum(weights.sum() ** 2 / (weights @ weights) - shrunk @ sizes, 1.0)
    slopes = axes @ (shrunk[np.argmin(left / np.square(freedom))] * along)
    return float(mean - center @ slopes), slopes


def _curves(values: Floats, knots: Floats) -> Floats:
    """[row, column]: a ramp between each two knots, and powers. All are level beyond the ends."""
    ramps = ((values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    z = (2 * (values - knots[0]) / (np.ptp(knots) or 1.0) - 1).clip(-1, 1)
    return np.column_stack([ramps, *(_CUBIC_SIZE * each for each in (z, z * z, z * z * z))])


def _inputs(code: StateCode, log: Log, states: Array, target: Floats) -> Inputs:
    """For a learner, `action` is the target's."""

    def frame() -> pl.DataFrame:
        return code.features.frame(log).with_columns(action=pl.Series(target))

    most = float(np.finfo(np.float32).max)
    return Inputs(np.column_stack([states, target.clip(-most, most).astype(np.float32)]), frame)
