"""How many episodes it would take."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from offpolicy.diagnostics.verdict import ESS, FEASIBLE_EPISODES, rounded_up
from offpolicy.estimators.estimator import ResampledSums
from offpolicy.evaluation.records import Estimate
from offpolicy.sums.endings import ENDINGS
from offpolicy.sums.episodes import EPISODES
from offpolicy.sums.returns import Interval
from offpolicy.sums.steps import REWARDS

# To clear 0 in four logs of five, a lift must be this many standard errors beyond the level's.
_FOR_POWER = float(ndtri(0.8))


class Advice(NamedTuple):
    episodes: int | None = None
    sentence: str | None = None


def to_tell_lift_from_zero(
    lift: Estimate, slack: Interval, sums: ResampledSums, level: float
) -> Advice:
    """Nothing if it is told from 0 already. `slack` is the width that no more episodes remove."""
    low, high = lift.interval
    if lift.value is None or not low <= 0 <= high or not 0 < high - low < math.inf:
        return Advice()
    if sums.fitted is not None and not sums.totals[EPISODES].weight.any():
        return Advice()  # The lift is the model's, and more episodes need not give sampling one.
    size = abs(lift.value)
    reach, lasting = (size - low, -slack[0]) if lift.value > 0 else (size + high, slack[1])
    needed = episodes_for_enough_ess(sums)
    if needed <= FEASIBLE_EPISODES and 0 < lasting >= size:
        return Advice(
            None,
            "More episodes like these are unlikely to tell this lift from 0: what the log leaves "
            "out of the target could undo it.",
        )
    if size > lasting:
        z = float(ndtri((1 + level) / 2))
        times = (z + _FOR_POWER) / z * (reach - lasting) / (size - lasting)
        needed = max(needed, sums.totals[ENDINGS].episodes * times * times)
    if size <= lasting or needed > FEASIBLE_EPISODES:
        return Advice(
            None,
            "No feasible number of episodes would tell this lift from 0: it would take more than "
            "a billion.",
        )
    episodes = rounded_up(needed)
    clusters = ", in clusters of the same size," if sums.totals[EPISODES].clustered else ""
    return Advice(
        episodes,
        f"If the lift is as estimated, about {episodes:,} episodes in all{clusters} would tell it "
        "from 0 in four logs of five.",
    )


def episodes_for_enough_ess(sums: ResampledSums) -> float:
    """n E[w²] over the effective sample size that is wanted."""
    episodes, endings = sums.totals[EPISODES], sums.totals[ENDINGS]
    seen = endings.episodes / max(episodes.ess, 1)
    if episodes.ess >= ESS.grave or endings.longest == 1:
        return ESS.doubtful * seen
    # So few weights cannot show their own second moment. The first step's, repeated, comes nearer.
    first = sums.totals[REWARDS].stage_weights[:, 0]
    shares = first / (first.sum() or 1.0)
    divergence = endings.episodes * float(np.square(shares - episodes.count_shares).sum())
    steps = endings.steps / endings.episodes
    if sums.gamma < 1:
        steps = min(steps, 1 / (1 - sums.gamma))
    repeated = math.exp(min(steps * math.log1p(divergence), math.log(FEASIBLE_EPISODES)))
    return ESS.doubtful * max(seen, repeated)
