"""A classifier's probabilities, made to fit the rows that it did not see."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from offpolicy.support.arrays import Floats, Ints, sum_by

# This share of an action's frequency is added to its probability, so that none is 0.
_FLOOR = 1e-3
# How far calibration may sharpen the classifier, or lean on the actions' frequencies.
_LARGEST_SCALE = 3.0


@dataclass(frozen=True)
class Calibration:
    """softmax(a · log p + b · log of the action's overall share), with the likeliest a and b."""

    share: Floats
    scales: Floats

    @staticmethod
    def fit(raw: Floats, action: Ints, weights: Floats) -> "Calibration":
        weights = weights / weights.sum()
        share = sum_by(action, weights)
        terms, taken = _terms(raw, share), (np.arange(len(action)), action)

        def mean(by_row: Floats) -> float:
            return float((weights * by_row).sum())

        def loss(scales: Floats) -> tuple[float, Floats]:
            p = _combined(terms, scales)
            slopes = [mean((p * term).sum(axis=1) - term[taken]) for term in terms]
            return -mean(np.log(p[taken] + 1e-300)), np.array(slopes)

        bounds = [(0.0, _LARGEST_SCALE), (-_LARGEST_SCALE, _LARGEST_SCALE)]
        return Calibration(share, minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=bounds).x)

    def applied(self, raw: Floats) -> Floats:
        """Both are [row, action]."""
        return _combined(_terms(raw, self.share), self.scales)


def _terms(raw: Floats, share: Floats) -> tuple[Floats, Floats]:
    return np.log(raw + _FLOOR * share), np.broadcast_to(np.log(share), raw.shape)


def _combined(terms: tuple[Floats, Floats], scales: Floats) -> Floats:
    return np.asarray(softmax(scales[0] * terms[0] + scales[1] * terms[1], axis=1))
