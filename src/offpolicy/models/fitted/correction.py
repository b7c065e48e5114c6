"""A model's opinion, corrected by what a few steps of importance sampling find in its residuals.

Models that are too smooth err alike, and the error adds up over a long episode. A fit leaves
residuals that sum to 0 under its own occupancy w, so that cannot show it. The logged steps carry w
on, to weights that are nearer the target's:

    W_t = (1 − λ) w_t + λ ρ_t γ W_t−1,  with γ W_−1 = 1.

If the model is right, its residuals sum to about 0 under these too.
"""

import math
from dataclasses import replace

import numpy as np

from offpolicy.models.fitted.linear_q import HeldOut
from offpolicy.models.fitted.model import Opinion
from offpolicy.models.fitted.transitions import Transitions
from offpolicy.support.arrays import Floats

# λ² times the mean of ρ² is this. From 1, the variance of W would grow with every step.
_SECOND_MOMENT = 0.9
# A correction within this many of its standard errors is taken as noise. A larger one is shrunk.
_BY_CHANCE = 2.0


def opinion_of(held_out: HeldOut, ratios: Floats | None, transitions: Transitions) -> Opinion:
    owed = np.einsum("rs,rs->r", held_out.occupancy, held_out.residuals, dtype=np.float64)
    plain = replace(
        transitions.opinion(held_out.first_values, owed),
        shrinkage=held_out.shrinkage,
        is_stable=held_out.is_stable,
    )
    if ratios is None or not ratios.any() or not transitions.goes_on.any():
        return plain
    change = transitions.mean_return(_change(held_out, ratios, transitions))
    if not abs(change.value) > _BY_CHANCE * change.error:
        return plain
    kept = 1 - (_BY_CHANCE * change.error / change.value) ** 2
    return replace(
        plain,
        value=transitions.possible(plain.value + kept * change.value),
        influence=plain.influence + kept * change.influence,
        correction=kept * change.value,
    )


def _change(held_out: HeldOut, ratios: Floats, transitions: Transitions) -> Floats:
    """[row]: terms whose sum over an episode is that of (W − w) δ."""
    fading = math.sqrt(_SECOND_MOMENT / max(float(np.mean(ratios * ratios)), 1.0))
    carried = fading * ratios * transitions.stands_for
    change = np.zeros(len(transitions))
    # The stage at the horizon has nothing to carry on to.
    for stage in range(held_out.residuals.shape[1] - (transitions.horizon is not None)):
        occupancy, residuals = held_out.occupancy[:, stage], held_out.residuals[:, stage]
        ahead = transitions.sum_ahead(residuals, transitions.gamma * carried)
        sources = (1 - fading) * occupancy + carried * (transitions.step == 0) * (stage == 0)
        change += sources * ahead - occupancy * residuals
    return change
