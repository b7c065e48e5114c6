"""Small worlds whose values are known exactly."""

from offpolicy.worlds.generated import icu_sepsis, random_mdp
from offpolicy.worlds.textbook import BLACKJACK_STATES, blackjack, model_fail, model_win, one_state
from offpolicy.worlds.world import World

__all__ = [
    "BLACKJACK_STATES",
    "World",
    "blackjack",
    "icu_sepsis",
    "model_fail",
    "model_win",
    "one_state",
    "random_mdp",
]
