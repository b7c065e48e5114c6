"""What `auto` does about later actions that may affect earlier rewards.

The test for them has little power in a small log, where an effect of two of its standard errors
already spoils a per-decision interval. So the more a log looks like the slots of a page, the less
proof it takes. The constants were tuned on pages of 2 to 10 slots and on the study's worlds.
"""

from offpolicy.estimators.importance import WIS
from offpolicy.evaluation.estimates import Estimates
from offpolicy.models.tabular.model import TabularModel
from offpolicy.sums.endings import ENDINGS, Endings
from offpolicy.support.arrays import ramp

# The |z| from which `wis` is taken, and that for a notable effect. Lower values cost sound logs
# their precise estimators; below them, the interval allows for the effect.
_CERTAIN, _LIKELY = 5.0, 4.0
# An effect is notable from this many of `wis`'s standard errors.
_NOTABLE = 1.0
# Between these |z| any log's interval comes to allow for the effect. Sound ones pay 2% of width.
_HINTED, _SHOWN = 2.0, 3.0
# Episodes of up to the first mean length may well be pages, and from the second they are taken not
# to be. The allowance costs sound logs 12% of width at two steps, and 20% or more at ten.
_STEPS_OF_A_PAGE, _TOO_LONG_FOR_A_PAGE = 5, 10
# The measured effect is noisy, so this many times it is allowed for. At 1, lifts with three slots
# are covered in 91% of logs.
_MARGIN = 1.5


def needs_whole_episodes(estimates: Estimates, model: TabularModel | None) -> bool:
    """The more that per-decision estimators have to offer, the more proof it takes to drop them."""
    effect = estimates.later_effect
    if effect.z > _CERTAIN:
        return True
    if effect.z <= _LIKELY or _states_move_by_chance(model, estimates.sums.totals[ENDINGS]):
        return False
    return abs(effect.size) > _NOTABLE * estimates.bands[WIS.name].error()


def possible_shift(estimates: Estimates, model: TabularModel | None) -> float:
    """What a per-decision estimate may lack, for its interval to allow for."""
    effect, endings = estimates.later_effect, estimates.sums.totals[ENDINGS]
    shift = ramp(effect.z, _HINTED, _SHOWN) * effect.size
    if not _states_move_by_chance(model, endings):
        like_a_page = ramp(endings.steps / endings.episodes, _TOO_LONG_FOR_A_PAGE, _STEPS_OF_A_PAGE)
        shift = max(shift, like_a_page * effect.weighted_size, key=abs)
    return _MARGIN * shift


def _states_move_by_chance(model: TabularModel | None, endings: Endings) -> bool:
    """Then time passes between steps, as it does not between the slots of a page."""
    if model is None:
        return False
    # A model tells the longest episodes' ends from the others'.
    kinds_of_end = 1 if endings.at_longest == endings.episodes else 2
    return model.transitions > (1 + kinds_of_end) * len(model.pair_state)
