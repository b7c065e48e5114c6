"""Whether a Q has seen the action or its outcome, as through a feature that was recorded later.

For any Q that is fixed before the action, and any baseline b that is too, each row's

    ρ (Q − b) − (V − b)

has a mean of 0. The doubly robust estimators rest on that. The test takes one ratio at a time, so
it keeps its power however uneven the episodes' weights are.
"""

import numpy as np

from offpolicy.diagnostics.standard_errors import error_of_sum
from offpolicy.kernels.scaled import unscaled
from offpolicy.scoring.scored_log import ScoredBlock
from offpolicy.sums.accumulator import Accumulator, Totals
from offpolicy.sums.episodes import EPISODES
from offpolicy.support.arrays import Floats

# In standard errors, for a false alarm in fewer than one log of a thousand.
_LEAKED = 4.0
# Ratios whose own mean is this far from 1 move the terms too, and so do too few effective rows.
_RATIOS_OFF, _LEAST_ROWS = 3.0, 100
_LARGEST_RATIO = 1e50
_ROUNDING = 1e-6


def has_leaked(totals: Totals, stretch: float) -> bool:
    """`stretch` allows for few groups."""
    if LEAKS not in totals:
        return False
    terms, sizes, excess, ratios, squares, first_excess, first_values = totals[LEAKS].T
    episodes = totals[EPISODES]

    def is_beyond(by_group: Floats, errors: float, size: float) -> bool:
        error = stretch * error_of_sum(by_group[:, None], episodes.count_shares)[0]
        return bool(abs(by_group.sum()) > errors * error + _ROUNDING * size)

    if not ratios.sum() ** 2 > _LEAST_ROWS * squares.sum():
        return False
    if is_beyond(excess, _RATIOS_OFF, ratios.sum()):
        return False
    mean_first_value = first_values.sum() / episodes.count.sum()
    return is_beyond(terms - mean_first_value * first_excess, _LEAKED, sizes.sum())


def _leaks(block: ScoredBlock) -> Floats:
    """[group, sum]. The baseline is V less the reward in the row before, or the mean first V."""
    assert block.scored.q_model is not None
    values, first = block.q_values(block.scored.q_model), block.first_rows
    ratio = np.minimum(unscaled(block.ratio, block.levels), _LARGEST_RATIO)
    baseline = np.roll(values.v - block.reward, 1)
    baseline[first] = 0.0
    terms = ratio * (values.q - baseline) - (values.v - baseline)
    by_row = terms, np.abs(values.v), ratio - 1, ratio
    sums = [block.by_group(np.add.reduceat(each, first)) for each in by_row]
    sums.append(block.by_group(np.add.reduceat(ratio * ratio, first) * block.sample_weight))
    sums += [block.by_group(ratio[first] - 1), block.by_group(values.v[first])]
    return np.column_stack(sums)


LEAKS = Accumulator("leaks", _leaks)
