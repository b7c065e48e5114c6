"""Tests of whether a tabular model's states are Markov.

If they are, nothing in an episode's past predicts the model's residual at a row. Each test sums
the residuals times one summary of the past; `kernels.model.sum_markov_tests` lists the six.
"""

import numpy as np

from offpolicy.diagnostics.standard_errors import error_of_sum
from offpolicy.kernels.model import MARKOV_TESTS, sum_markov_tests
from offpolicy.models.tabular.model import ActionModel
from offpolicy.scoring.groups import GROUPS
from offpolicy.scoring.scored_log import ScoredBlock
from offpolicy.sums.accumulator import Accumulator
from offpolicy.support.arrays import Floats, divide


def markov_scores(products: Floats, count_shares: Floats) -> Floats:
    """[test]: |z| from its sums [group, test]. With Markov states, z is about standard normal."""
    return divide(np.abs(products.sum(axis=0)), error_of_sum(products, count_shares))


def _residuals_times_past(block: ScoredBlock) -> Floats | None:
    if block.longest == 1:
        return None
    values = ActionModel.values_at(block)
    model, solution = values.model, values.model.solution
    # These residuals sum to 0 in each pair, so that nothing but the past can explain them.
    residuals = values.in_sample.residuals(block.starts, block.reward, block.scored.gamma)
    # Cut rows did not end. Leaving them out would leave too many endings among the rest.
    unfinished = model.unfinished_rows(block)
    ahead = np.nan if solution.going_on is None else solution.going_on[values.pair[unfinished]]
    residuals[unfinished] = np.nan_to_num(residuals[unfinished] + ahead)
    products = np.zeros((GROUPS, MARKOV_TESTS))
    sum_markov_tests(
        block.starts,
        block.ratio,
        residuals,
        model.values.rounding,
        values.pair,
        solution.occupancy_ratio,
        block.sample_weight,
        block.group,
        products,
    )
    return products


MARKOV_PRODUCTS = Accumulator("Markov tests", _residuals_times_past)
