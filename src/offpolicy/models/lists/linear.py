"""A ridge-penalized linear model, on the scale that suits the rewards."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from offpolicy.scoring.groups import GROUPS
from offpolicy.support.arrays import Floats, Ints

_MOST_STEPS, _SETTLED = 25, 1e-4
# A Newton step is cut to move no row's linear predictor by more than this, which keeps it stable.
_LONGEST_STEP = 3.0
# A guess is kept this share of the mean reward away from the ends of its range.
_MARGIN = 0.01


@dataclass(frozen=True)
class Link:
    """Logistic for rewards from 0 to 1, logarithmic for others from 0 up, and else plain."""

    kind: Literal["logit", "log", "identity"]
    low: float
    high: float
    center: float
    spread: float

    @staticmethod
    def of(rewards: Floats) -> "Link":
        low, high, mean = float(rewards.min()), float(rewards.max()), float(rewards.mean())
        spread = float(rewards.std()) or 1.0
        if low < 0 or low == high:
            return Link("identity", low, high, mean, spread)
        if high <= 1:
            return Link("logit", _MARGIN * mean, 1 - _MARGIN * (1 - mean), mean, spread)
        return Link("log", _MARGIN * mean, high, mean, spread)

    def mean(self, predictor: Floats) -> Floats:
        if self.kind == "logit":
            return np.asarray(expit(predictor + logit(self.center)))
        if self.kind == "log":
            return np.asarray(self.center * np.exp(np.minimum(predictor, self._ceiling)))
        return self.center + self.spread * predictor

    def predictor(self, mean: Floats) -> Floats:
        mean = np.clip(mean, self.low, self.high)
        if self.kind == "logit":
            return np.asarray(logit(mean) - logit(self.center))
        if self.kind == "log":
            return np.log(mean / self.center)
        return (mean - self.center) / self.spread

    def slope(self, mean: Floats) -> Floats:
        if self.kind == "logit":
            return mean * (1 - mean)
        return mean if self.kind == "log" else np.full(len(mean), self.spread)

    @property
    def dispersion(self) -> float:
        """A reward's variance over the slope: it turns a prior's precision into a penalty."""
        return self.spread**2 / float(self.slope(np.array([self.center]))[0])

    @property
    def _ceiling(self) -> float:
        return float(np.log(self.high / self.center))


def fit_linear(
    link: Link, x: Floats, y: Floats, weights: Floats, precision: Floats, prior: Floats
) -> Floats:
    """The likeliest coefficients under a normal prior with this mean and precision."""
    coefficients, penalty = prior.copy(), precision * link.dispersion
    for _ in range(_MOST_STEPS):
        mean = link.mean(x @ coefficients)
        gradient = (weights * (y - mean)) @ x - penalty * (coefficients - prior)
        step = np.linalg.solve(_curvature(link, x, mean, weights, penalty), gradient)
        longest = float(np.abs(x @ step).max(initial=0.0))
        coefficients += step * (_LONGEST_STEP / max(longest, _LONGEST_STEP))
        if longest < _SETTLED:
            break
    return coefficients


def standard_errors(
    link: Link, x: Floats, y: Floats, weights: Floats, coefficients: Floats, group: Ints
) -> Floats:
    """Of the coefficients, by how the rows' groups pull on them."""
    mean, pulls = link.mean(x @ coefficients), np.zeros((GROUPS, x.shape[1]))
    np.add.at(pulls, group, x * (weights * (y - mean))[:, None])
    moved = pulls @ np.linalg.pinv(_curvature(link, x, mean, weights, np.zeros(x.shape[1])))
    return np.asarray(np.hypot.reduce(moved, axis=0))


def _curvature(link: Link, x: Floats, mean: Floats, weights: Floats, penalty: Floats) -> Floats:
    rooted = x * np.sqrt(weights * link.slope(mean))[:, None]
    return rooted.T @ rooted + np.diag(penalty)
