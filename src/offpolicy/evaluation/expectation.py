"""Plain importance sampling: E_p[f] = E_q[(p / q) f]. Samples are episodes of one step."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from offpolicy.diagnostics import pareto
from offpolicy.diagnostics.heavy_tails import HeavyTails
from offpolicy.diagnostics.support import missing_share
from offpolicy.diagnostics.verdict import (
    ESS,
    Doubt,
    Verdict,
    carrier_doubts,
    verdict_of,
    weight_doubts,
)
from offpolicy.diagnostics.weights import Diagnostics, diagnose
from offpolicy.estimators.importance import weighted_mean
from offpolicy.evaluation.answer import reported
from offpolicy.intervals.allowance import Allowance
from offpolicy.intervals.band import Band
from offpolicy.intervals.bootstrap import Bootstrap, Unseen
from offpolicy.kernels.codes import hashed_groups
from offpolicy.scoring.groups import GROUPS
from offpolicy.sums.episodes import EpisodeSums
from offpolicy.sums.extremes import Extremes
from offpolicy.sums.returns import Interval, Moments, hull, is_constant
from offpolicy.sums.steps import Outcomes
from offpolicy.support.arrays import Floats, frozen
from offpolicy.support.errors import one_of
from offpolicy.support.threads import in_threads, spans

# A mean weight is off 1 if by this many standard errors and this much more. Fewer would accuse
# sound densities whose weights are skewed.
_SCALE_ERRORS, _SCALE_ROUNDING = 5, 0.01
# A proposal that covers less of p than this is aimed at a rare event, and means to leave p out.
_RARE_EVENT = 0.01
# A tail seldom hides more of p than this. More is left out by design, or by a density's constant.
_MOST_IN_A_TAIL = 0.25

_OUT_OF_RANGE = (
    "The value is beyond the range of a float. Read its logarithm from log_value and log_interval, "
    "or pass self_normalize=True if the densities are not normalized."
)


@dataclass(frozen=True, repr=False)
class Expectation:
    """For a vector f, `value` and the interval's ends are arrays, and the verdict is the worst."""

    value: Any
    """None where no sample has weight."""
    interval: tuple[Any, Any]
    verdict: Verdict
    reasons: list[str]
    diagnostics: Diagnostics
    """Of the weights w."""
    term_diagnostics: Diagnostics | None
    """Of the terms |w·f|, by which an ordinary estimate is judged; for a vector, the poorest."""
    self_normalized: bool
    samples: int
    level: float
    log_value: float | None = None
    """Of a positive estimate of one number. It holds values beyond the range of a float."""
    log_interval: Interval | None = None
    out_of_range: bool = False
    """The value is beyond the range of a float, and shows as 0 or as infinite."""


def estimate_expectation(
    f: Floats,
    log_weights: Floats,
    self_normalize: bool,
    smooth: str | None,
    declared: Interval | None,
    level: float,
    seed: int,
) -> Expectation:
    weights, log_scale = relative_weights(log_weights)
    smoothed = None if smooth is None else _smoothed(weights, smooth)
    estimator = _Estimator(log_scale, self_normalize, declared, level, seed)
    columns = f.reshape(len(f), -1).T
    judged = [estimator.judged(column, weights, smoothed) for column in columns]
    worst = max(judged, key=lambda each: (sum(d.grave for d in each.doubts), len(each.doubts)))
    if self_normalize:
        signs, doubts = judged[0].signs, worst.doubts
    else:
        signs = estimator.signs(_summed(weights, columns[0], seed))
        doubts = [*worst.doubts, *_scale_doubts(signs, len(f))]

    def shaped(numbers: list[float]) -> Any:
        return numbers[0] if f.ndim == 1 else np.reshape(numbers, f.shape[1:])

    low, high = (shaped([each.interval[end] for each in judged]) for end in (0, 1))
    return Expectation(
        shaped([each.value for each in judged]) if weights.any() else None,
        (low, high),
        *verdict_of(doubts),
        signs,
        None if self_normalize else worst.signs,
        self_normalize,
        len(f),
        level,
        *(judged[0].logarithms if f.ndim == 1 else (None, None)),
        out_of_range=any(each.out_of_range for each in judged),
    )


def relative_weights(log_weights: Floats) -> tuple[Floats, float]:
    """The weights over the largest, and its logarithm."""
    top = float(log_weights.max())
    top = top if top > -np.inf else 0.0
    return np.exp(log_weights - top), top


@dataclass(frozen=True)
class _Judged:
    value: float
    interval: Interval
    signs: Diagnostics
    doubts: list[Doubt]
    logarithms: tuple[float | None, Interval | None]
    out_of_range: bool


@dataclass(frozen=True)
class _Sums:
    episodes: EpisodeSums
    moments: Moments
    extremes: Extremes
    range: Interval

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(
            self.episodes + other.episodes,
            self.moments + other.moments,
            self.extremes + other.extremes,
            hull(*self.range, *other.range),
        )


@dataclass(frozen=True)
class _Estimator:
    log_scale: float
    self_normalize: bool
    declared: Interval | None
    level: float
    seed: int

    def judged(self, f: Floats, weights: Floats, smoothed: Floats | None) -> _Judged:
        """The expectation of one number. Smoothing is biased, so the raw weights judge it."""
        raw = self._judged(f, weights)
        if smoothed is None:
            return raw
        smooth = self._judged(f, smoothed)
        ends = *raw.interval, *smooth.interval
        return replace(raw, value=smooth.value, interval=hull(*ends), logarithms=(None, None))

    def signs(self, sums: _Sums) -> Diagnostics:
        signs = diagnose(sums.episodes, sums.range)
        return replace(signs, mean_weight=float(_rescaled(signs.mean_weight, self.log_scale)))

    def _judged(self, f: Floats, weights: Floats) -> _Judged:
        # An ordinary estimate is a plain mean of the terms w·f, and is judged as one.
        terms = f if self.self_normalize else weights * f
        sums = _summed(weights if self.self_normalize else None, terms, self.seed)
        allowance, tails = self._allowance(sums)
        bootstrap = Bootstrap(sums.episodes, self.level, self.seed)
        # The weights are relative to the largest, so their shortfall here means nothing.
        unseen = Unseen(bootstrap.unseen.pseudo, 0.0)
        mean = replace(weighted_mean(sums.episodes, bootstrap), unseen=unseen)
        band = Band.of(mean, allowance, bootstrap.stretch)
        if not self.self_normalize:
            band = self._with_missing_share(band, f, weights, tails)
        found = reported(band, self.level)
        unscaled = np.array([found.value or 0.0, *found.interval])
        log_scale = 0.0 if self.self_normalize else self.log_scale
        value, low, high = map(float, _rescaled(unscaled, log_scale) if log_scale else unscaled)
        out_of_range = bool(unscaled[0]) and abs(value) in (0.0, math.inf)
        if out_of_range:  # Rounded outward, so that the interval still holds the value.
            low, high = math.nextafter(low, -math.inf), math.nextafter(high, math.inf)
        if not self.self_normalize:
            sums = _summed(np.abs(terms), terms, self.seed)
        signs = replace(
            self.signs(sums), return_pareto_k=tails.return_shape, term_pareto_k=tails.term_shape
        )
        doubts = self._doubts(signs, allowance, tails, len(f))
        if out_of_range:
            doubts.append(Doubt(True, _OUT_OF_RANGE))
        logarithms = _logarithms(unscaled, log_scale)
        return _Judged(value, (low, high), signs, doubts, logarithms, out_of_range)

    def _with_missing_share(
        self, band: Band, f: Floats, weights: Floats, tails: HeavyTails
    ) -> Band:
        """Where the terms have a heavy tail, what the weights lack of 1 lies past its last sample.

        With light tails, q may well leave out a part of p where f is 0.
        """
        down, up = tails.reach()
        if not (down or up):
            return band
        error = weights.std() / math.sqrt(len(weights))
        mean, error = _rescaled([weights.mean(), error], self.log_scale)
        if not 1 - _MOST_IN_A_TAIL < mean < 1:
            return band
        # In the units of the weights, as the band is.
        missing = float(missing_share(mean, error)) / math.exp(self.log_scale)
        terms = weights * f
        least = min(float(f[terms.argmin()]), 0.0) if down else 0.0
        most = max(float(f[terms.argmax()]), 0.0) if up else 0.0
        return replace(
            band, slack=(band.slack[0] + missing * least, band.slack[1] + missing * most)
        )

    def _allowance(self, sums: _Sums) -> tuple[Allowance, HeavyTails]:
        if self.self_normalize and self.declared:
            return Allowance.declared(self.declared), HeavyTails()
        if not self.self_normalize and is_constant(sums.range) and sums.range[0]:
            # A perfect proposal, as far as is seen. An unseen term may still be 0, or twice that.
            return Allowance.declared(hull(0.0, 2 * sums.range[0])), HeavyTails()
        spread, moments = sums.range, sums.moments
        if self.self_normalize:
            tails = HeavyTails.of(
                sums.extremes, sums.episodes, spread, moments, equal_lengths=True, normalized=False
            )
        else:
            tails = HeavyTails.of_products(sums.extremes, sums.episodes.episodes, spread, moments)
        allowance = Allowance.like_logged(spread, moments, spread, moments.mean)
        return replace(allowance, tails=tails.reach()), tails

    def _doubts(
        self, signs: Diagnostics, allowance: Allowance, tails: HeavyTails, count: int
    ) -> list[Doubt]:
        if signs.ess == 0 or allowance.unbounded:
            advice = "Sample from a q that puts its mass where p·|f| is large."
            return [Doubt(True, f"No sample shows where p has mass or f varies. {advice}")]
        move = "move q toward p" if self.self_normalize else "move q toward p·|f|"
        needed = count * ESS.doubtful / max(signs.ess, 1)
        quantity = "values of f" if self.self_normalize else "terms w·f"
        doubts = [
            *weight_doubts(signs, count, needed, (), "sample", move),
            *tails.doubts("sample", quantity, "Sample from a q with heavier tails than p·|f|."),
        ]
        if self.self_normalize and signs.reward_ess:
            doubts += carrier_doubts(signs, count, "sample", bool(self.declared))
        return doubts


def _summed(weights: Floats | None, values: Floats, seed: int) -> _Sums:
    def of_span(span: slice) -> _Sums:
        ones = np.ones(span.stop - span.start)
        own = ones if weights is None else weights[span]
        outcomes = Outcomes(np.array([own, values[span]]), np.zeros(len(ones), np.int64))
        group = hashed_groups(np.arange(span.start, span.stop), seed, GROUPS)
        sums, returns = (
            EpisodeSums.of(outcomes, frozen(ones), group, len(values))[0],
            outcomes.returns,
        )
        spread = float(returns.min()), float(returns.max())
        return _Sums(sums, Moments.of(returns), Extremes.of(own, returns, 0), spread)

    return reduce(operator.add, in_threads(of_span, spans(len(values))))


def _logarithms(unscaled: Floats, log_scale: float) -> tuple[float | None, Interval | None]:
    """Of an estimate and its interval's ends, given in units of exp(log_scale)."""
    if not unscaled[0] > 0:
        return None, None
    with np.errstate(divide="ignore"):
        value, low, high = map(float, np.log(np.maximum(unscaled, 0.0)) + log_scale)
    return value, (low, high)


def _scale_doubts(signs: Diagnostics, count: int) -> Iterator[Doubt]:
    """With normalized densities the mean weight is the share of p that q covers."""
    mean = signs.mean_weight
    error = math.sqrt(max(1 / max(signs.ess, 1) - 1 / count, 0))
    measurable = signs.ess >= ESS.doubtful and mean > _RARE_EVENT
    is_off = measurable and abs(1 - 1 / mean) > _SCALE_ERRORS * error + _SCALE_ROUNDING
    if not (is_off or mean == math.inf):
        return
    cause = "" if mean > 1 else ", or q misses part of p, which is harmless only if f is 0 there"
    yield Doubt(
        mean > 1,
        f"The mean weight is {mean:.3g}, not 1: a density is not normalized{cause}. For "
        "unnormalized densities, pass self_normalize=True.",
    )


def _rescaled(numbers: ArrayLike, log_scale: float) -> Floats:
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(np.sign(numbers) * np.exp(np.log(np.abs(numbers)) + log_scale))


def _smoothed(weights: Floats, smooth: str) -> Floats:
    if one_of("smooth", smooth, ("pareto", "truncate")) == "pareto":
        return pareto.smoothed(weights)
    return np.asarray(np.minimum(weights, np.sqrt(len(weights)) * weights.mean()))
