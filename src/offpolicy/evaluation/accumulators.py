"""Which sums a case needs: those of its estimators, and those of its intervals and verdict."""

from collections.abc import Sequence
from typing import Any

from offpolicy.diagnostics.influence import INFLUENCE
from offpolicy.diagnostics.later_actions import RATIOS_BY_PAST
from offpolicy.diagnostics.markov import MARKOV_PRODUCTS
from offpolicy.diagnostics.support import SUPPORT
from offpolicy.estimators.estimator import Estimator
from offpolicy.evaluation.options import Options
from offpolicy.models.tabular.model import ActionModel
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.sums.accumulator import Accumulator
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.episodes import EPISODES
from offpolicy.sums.extremes import EXTREMES
from offpolicy.sums.outcomes import OUTCOMES
from offpolicy.sums.returns import RETURNS
from offpolicy.sums.steps import REWARDS
from offpolicy.sums.weight_classes import WEIGHT_CLASSES

_ALWAYS = (REWARDS, EPISODES, ENDINGS, RETURNS, EXTREMES, INFLUENCE)


def of_case(
    scored: ScoredLog, estimators: Sequence[Estimator], options: Options
) -> list[Accumulator[Any]]:
    accumulators: list[Accumulator[Any]] = [*_ALWAYS]
    for each in estimators:
        accumulators += each.sums
    if options.mean_range:
        accumulators.append(WEIGHT_CLASSES)
    if not scored.has_ratios:
        return accumulators
    accumulators += SUPPORT
    if options.automatic and ActionModel.name in scored.predictors:
        accumulators.append(MARKOV_PRODUCTS)
    if scored.log.layout.has_episodes:
        headline = options.headline
        by_whole_episodes = isinstance(headline, Estimator) and headline.weighs_whole_episodes
        if options.automatic or not by_whole_episodes:
            accumulators.append(RATIOS_BY_PAST)
    if options.guaranteed:
        accumulators.append(OUTCOMES)
    return accumulators


def of_refit(estimators: Sequence[Estimator]) -> list[Accumulator[Any]]:
    """Under another fit of the behavior policy, only the sampling estimates are worked out."""
    own = [total for each in estimators if not each.is_direct for total in each.sums]
    return [REWARDS, EPISODES, *own]
