"""Random numbers for the draws of a stochastic target, the same however a log is cut up."""

import numpy as np

from offpolicy.kernels.codes import hashed_groups
from offpolicy.log.log import Log
from offpolicy.support.arrays import Floats

# Draws for each row. A model's cost grows with them. Their noise is apart from row to row, so it
# averages out over a log as that of the rewards does.
DRAWS = 4
_LEVELS = 1 << 31


def normal_noise(log: Log, parts: int) -> Floats:
    """[row, draw, part], standard normal. Draws come in opposite pairs, which cancels slopes."""
    from scipy.special import ndtri

    rows = log.rows.positions(np.arange(log.steps))
    levels = [hashed_groups(rows, stream, _LEVELS) for stream in range(DRAWS // 2 * parts)]
    half = ndtri((np.stack(levels, axis=1) + 0.5) / _LEVELS).reshape(log.steps, -1, parts)
    return np.concatenate([half, -half], axis=1)


def seed_of(log: Log) -> int:
    """For a sampler that takes no noise: a seed that no other part of the log has."""
    return int(log.rows.positions(log.starts[:1])[0])
