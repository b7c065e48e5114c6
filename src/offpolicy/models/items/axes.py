"""Columns of numbers as a few uncorrelated ones."""

from dataclasses import dataclass

import numpy as np

from offpolicy.support.arrays import Floats, divide

# In standard deviations. One wild cell would otherwise decide a fit.
_FARTHEST = 6.0
_NO_VARIANCE = 1e-9


@dataclass(frozen=True)
class Axes:
    """The leading principal components of standardized columns. A gap counts as the mean."""

    mean: Floats
    scale: Floats
    directions: Floats
    """[column, axis]."""

    @staticmethod
    def of(matrix: Floats, most: int) -> "Axes":
        known = ~np.isnan(matrix)
        mean = divide(np.nansum(matrix, axis=0), known.sum(axis=0))
        spread = np.hypot.reduce(np.where(known, matrix - mean, 0.0), axis=0) / len(matrix) ** 0.5
        scale = divide(spread > _NO_VARIANCE * np.abs(mean), spread)
        standard = Axes(mean, scale, np.eye(len(mean)))(matrix)
        variances, directions = np.linalg.eigh(standard.T @ standard / len(matrix))
        kept = np.flatnonzero(variances > _NO_VARIANCE)[::-1][:most]
        return Axes(mean, scale, directions[:, kept])

    def __call__(self, matrix: Floats) -> Floats:
        standard = np.clip((matrix - self.mean) * self.scale, -_FARTHEST, _FARTHEST)
        standard[np.isnan(standard)] = 0.0
        return np.asarray(standard @ self.directions)
