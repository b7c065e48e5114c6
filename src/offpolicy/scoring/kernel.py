"""A Gaussian kernel around a target's continuous actions, which gives it a density."""

from dataclasses import replace

import numpy as np

from offpolicy.log.log import Log
from offpolicy.policies.propensities import Propensities
from offpolicy.support.arrays import Floats, Index

# Farther out, in bandwidths, the kernel is 0 in all but name, and its logarithm could overflow.
_FARTHEST = 1e4


def smoothed(target: Propensities, log: Log, bandwidths: Floats) -> Propensities:
    """The target with normal noise on its action: π(a) = Π φ((a − τ) / h) / h over its parts.

    A target of several draws gets the mean over them (Kallus and Zhou, 2018, have one).
    """
    draws, actions = draws_of(target), log.action_vectors
    constant = np.log(np.sqrt(2 * np.pi) * bandwidths).sum() + np.log(draws.shape[1])

    def log_density(rows: Index) -> Floats:
        gaps = np.minimum(np.abs(actions[rows][:, None] - draws[rows]), _FARTHEST * bandwidths)
        exponents = -np.square(gaps / bandwidths).sum(axis=2) / 2
        return np.asarray(np.logaddexp.reduce(exponents, axis=1) - constant)

    return replace(target, logged=log_density, in_logs=True, has_density=True)


def draws_of(target: Propensities) -> Floats:
    """[row, draw, part]."""
    assert target.draws is not None
    return target.draws()
