"""The sums of a linear fit without each fold, and the fits of the reward that follow from them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from offpolicy.models.cross_fitting import FOLDS
from offpolicy.models.fitted.bases import PIECE_ROWS, column_sums, penalized
from offpolicy.models.fitted.transitions import Transitions
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.threads import spans

# In rows. The reward at the horizon has few of its own, and is shrunk toward that of other steps.
_PENALTY_AT_HORIZON = 10.0


class RewardFit(NamedTuple):
    inverse: Array
    """(Φᵀ W Φ + λ)⁻¹."""
    coefficients: Floats


@dataclass(frozen=True)
class _Sums:
    """Φᵀ W Φ and Φᵀ W r, without each fold."""

    grams: Floats
    moments: Floats

    @staticmethod
    def of(columns: Array, weights: Floats, transitions: Transitions) -> "_Sums":
        in_fit = transitions.fold[:, None] != np.arange(FOLDS)
        moments = column_sums(columns, (weights * transitions.reward)[:, None] * in_fit)
        return _Sums(products_without_each_fold(columns, None, weights, transitions), moments.T)

    def fit(self, fold: int, penalty: float, toward: Floats) -> RewardFit:
        inverse = np.linalg.inv(penalized(self.grams[fold], penalty))
        left = self.moments[fold] - self.grams[fold] @ toward
        return RewardFit(inverse, toward + inverse @ left)


@dataclass(frozen=True)
class RewardFits:
    """They depend on the target only if the rows' weights do."""

    before_horizon: _Sums
    at_horizon: _Sums | None
    _solved: dict[tuple[int, float], tuple[RewardFit, RewardFit]] = field(default_factory=dict)

    @staticmethod
    def of(columns: Array, weights: Floats, transitions: Transitions) -> "RewardFits":
        before = _Sums.of(columns, weights * transitions.stands_for, transitions)
        if transitions.horizon is None:
            return RewardFits(before, None)
        return RewardFits(before, _Sums.of(columns, weights * transitions.at_horizon, transitions))

    def without(self, fold: int, penalty: float) -> tuple[RewardFit, RewardFit]:
        """Of the reward before the horizon, and of that at it."""
        if (fold, penalty) not in self._solved:
            zeros = np.zeros(self.before_horizon.moments.shape[1])
            before = last = self.before_horizon.fit(fold, penalty, zeros)
            if self.at_horizon is not None:
                last = self.at_horizon.fit(fold, _PENALTY_AT_HORIZON, before.coefficients)
            self._solved[fold, penalty] = before, last
        return self._solved[fold, penalty]


def products_without_each_fold(
    columns: Array, means: Array | None, weights: Floats, transitions: Transitions
) -> Floats:
    """[fold, column, column]: Σ w φ φᵀ, or with `means` Σ w φ φ′ᵀ, over the other folds' rows."""
    sums = np.zeros((FOLDS, columns.shape[1], columns.shape[1]))
    for total, rows in zip(sums, transitions.held_out, strict=True):
        rows = rows[weights[rows] > 0]
        for piece in (rows[span] for span in spans(len(rows), PIECE_ROWS)):
            own, weight = columns[piece], weights[piece, None].astype(np.float32)
            own *= np.sqrt(weight) if means is None else weight
            total += own.T @ (own if means is None else means[piece + 1])
    return np.asarray(sums.sum(axis=0) - sums)
