"""The mean reward as a curve in the gap, averaged over the shapes that its noisy points allow.

Each shape is a Gaussian process, smooth or rough, with at most one kink, jump or narrow peak. It
counts by its prior times its marginal likelihood. The priors trade error on smooth rewards against
coverage on others, and were set on the worlds of the price study that were not kept aside.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from offpolicy.support.arrays import Floats

# In units of the gap: over what distance a smooth shape changes, and a rough one; with the priors.
_SMOOTH = {0.25: 0.02, 0.5: 0.06, 1.0: 0.17, 2.0: 0.25, 4.0: 0.25, 8.0: 0.15}
_ROUGH = {1.0: 0.03, 4.0: 0.07}
# How far a shape varies, and how large a break is, in units of the rewards' spread.
_AMPLITUDES = np.array([0.1, 0.3, 1.0, 3.0, 10.0])
_BREAK_SIZES = np.array([0.2, 0.8, 3.0])
# The priors of breaks. A target that was optimized often sits right on one.
_KINK_ANYWHERE = 0.12
# By how far the kink is rounded off, as it is where the target misses it a little in each row.
_KINKS_AT_TARGET = {0.0: 0.03, 0.04: 0.02, 0.08: 0.02, 0.15: 0.02, 0.3: 0.02}
_JUMP_ANYWHERE, _JUMP_AT_TARGET = 0.08, 0.02
# That of a jump just above a target such as 19.99.
_JUMP_AT_ROUND = 0.35
# A jump may come with a change of slope, as when a bid starts to win: so many jumps for each unit.
_TURNS = (-0.5, 0.0, 0.5)
_PEAKS = {0.04: 0.005, 0.1: 0.01, 0.25: 0.02}
_LEVEL_VARIANCE = 10.0


@dataclass(frozen=True)
class Curve:
    """Its points are those that it was fitted to, and last the gap 0."""

    mean: Floats
    covariance: Floats
    smoother: Floats
    """[point, fitted point]: the mean is this times the fitted values. Each line sums to 1."""
    broken: float
    """The probability of a kink, a jump or a peak."""

    @staticmethod
    def fit(gaps: Floats, values: Floats, variances: Floats, is_just_under_round: bool) -> "Curve":
        """From ascending gaps, and values in units of the rewards' spread."""
        points = np.append(gaps, 0.0)
        pooled = (1 / variances) / (1 / variances).sum()
        y = values - pooled @ values
        priors, shapes = map(np.array, zip(*_shapes(points), strict=True))
        break_priors, breaks = map(
            np.array, zip(*_breaks(points, is_just_under_round), strict=True)
        )

        # Each shape alone. The axes are s for shapes, b for breaks, and p and q for points.
        observed = shapes[:, :-1, :-1] + np.diag(variances)
        precision = np.linalg.inv(observed)
        smoother = np.linalg.solve(observed, shapes[:, :-1]).mT
        covariance = shapes - smoother @ shapes[:, :-1]
        evidence = np.log(priors) - (np.linalg.slogdet(observed)[1] + precision @ y @ y) / 2

        # A break is one more term, whose size has a normal prior and so a normal posterior.
        readings = breaks[:, :-1] @ precision  # [s, b, p]
        information = np.maximum((readings * breaks[:, :-1]).sum(axis=2), 0)
        prior_variance = np.square(_BREAK_SIZES)[:, None, None]
        size_variance = 1 / (1 / prior_variance + information)  # [prior size, s, b]
        size = size_variance * (readings @ y)
        gain = (size**2 / size_variance + np.log(size_variance / prior_variance)) / 2
        shares = softmax(evidence[:, None] + np.log(break_priors) + gain)
        unexplained = breaks - breaks[:, :-1] @ smoother.mT  # [s, b, p]

        def by_unexplained(weights: Floats, other: Floats) -> Floats:
            weighted = (shares * weights).sum(axis=0)[..., None] * unexplained
            return np.tensordot(weighted, other, ((0, 1), (0, 1)))

        of_shape = shares.sum(axis=(0, 2))
        blended = np.tensordot(of_shape, smoother, 1) + by_unexplained(size_variance, readings)
        apart = smoother @ y - blended @ y
        cross = np.einsum("sb,sbp->ps", (shares * size).sum(axis=0), unexplained) @ apart
        covariance = np.tensordot(of_shape, covariance, 1) + (apart.T * of_shape) @ apart
        covariance += cross + cross.T + by_unexplained(size_variance + size**2, unexplained)
        blended += np.outer(1 - blended.sum(axis=1), pooled)
        return Curve(blended @ values, covariance, blended, float(shares[:, :, 1:].sum()))

    def bias(self, weights: Floats) -> tuple[float, float]:
        """The mean and standard deviation of what these weights on the points add to the truth."""
        contrast = np.append(weights, -1.0)
        variance = contrast @ self.covariance @ contrast
        return float(contrast @ self.mean), float(np.sqrt(max(variance, 0.0)))


def _shapes(points: Floats) -> Iterator[tuple[float, Floats]]:
    """Priors and covariances: squared exponential, and Matérn's of order 3/2."""
    distances = np.abs(points[:, None] - points)
    kinds = [
        (prior, np.exp(-np.square(distances / length) / 2)) for length, prior in _SMOOTH.items()
    ]
    for length, prior in _ROUGH.items():
        scaled = np.sqrt(3) * distances / length
        kinds.append((prior, (1 + scaled) * np.exp(-scaled)))
    for prior, correlation in kinds:
        for amplitude in _AMPLITUDES:
            yield prior, _LEVEL_VARIANCE + amplitude**2 * correlation


def _breaks(points: Floats, is_just_under_round: bool) -> Iterator[tuple[float, Floats]]:
    """Priors, and each break at the points. The first is none."""
    kinds = [(prior, np.exp(-np.square(points / width) / 2)) for width, prior in _PEAKS.items()]
    gaps = points[:-1]
    for below, above in pairwise(gaps):
        share, away = (above - below) / np.ptp(gaps), points - (below + above) / 2
        kinds.append((_KINK_ANYWHERE * share, np.abs(away) / 2))
        prior, sides = _JUMP_ANYWHERE * share, [away > 0]
        if below < 0 <= above:
            kinds += [(each, np.hypot(points, blur) / 2) for blur, each in _KINKS_AT_TARGET.items()]
            # The target may be on either side of a jump that lies between its nearest neighbors.
            prior, sides = prior + _JUMP_AT_TARGET, [points > below, points >= above]
            if is_just_under_round:
                prior, sides = _JUMP_AT_ROUND, [points >= above]
        jumps = [side - 0.5 + turn * np.abs(away) / 2 for side in sides for turn in _TURNS]
        kinds += [(prior / len(jumps), jump) for jump in jumps]
    yield 1 - sum(prior for prior, _ in kinds), np.zeros(len(points))
    yield from kinds
