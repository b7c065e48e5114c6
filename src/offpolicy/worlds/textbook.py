"""Published examples: Sutton and Barto (2018), chapter 5, and Thomas and Brunskill (2016)."""

from collections import defaultdict
from functools import cache
from itertools import product

import numpy as np

from offpolicy.worlds.world import World

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_STICK, _HIT = 0, 1

# State i of `blackjack` is this player's sum, dealer's card and usable ace.
BLACKJACK_STATES = tuple(product(range(12, 22), range(1, 11), (0, 1)))


def blackjack(start: tuple[int, int, int] | None = (13, 2, 1)) -> World:
    """Example 5.4: the behavior hits (1) or sticks (0) evenly; the target sticks on 20 and 21.

    With `start=None`, episodes begin in every state alike. Naturals earn nothing extra.
    """
    index = {state: number for number, state in enumerate(BLACKJACK_STATES)}
    size = len(index)
    draw = size + 1  # The three ends are a loss, a draw and a win.
    transitions, rewards = np.zeros((size, 2, size + 3)), np.append(np.zeros(size), [-1, 0, 1])
    for (total, shown, ace), state in index.items():
        for card, chance in _CARDS.items():
            drawn, usable = _drawn(total, ace, card)
            transitions[state, _HIT, index.get((drawn, shown, usable), draw - 1)] += chance
        for final, chance in _dealer(*_drawn(0, 0, shown)).items():
            transitions[state, _STICK, draw + (1 if final > 21 else np.sign(total - final))] += (
                chance
            )
    sticks = np.array([total >= 20 for total, _, _ in index], np.float64)
    begin = np.full(size, 1 / size) if start is None else np.eye(size)[index[start]]
    target = np.column_stack([sticks, 1 - sticks])
    return World("blackjack", transitions, rewards, begin, np.full((size, 2), 0.5), target)


def _drawn(total: int, ace: int, card: int) -> tuple[int, int]:
    """The sum and usable ace after one more card."""
    if card == 1 and total + 11 <= 21:
        return total + 11, 1
    return (total + card - 10, 0) if ace and total + card > 21 else (total + card, ace)


@cache
def _dealer(total: int, ace: int) -> dict[int, float]:
    """The chance of each final sum, for a dealer who sticks on 17."""
    if total >= 17:
        return {total: 1.0}
    finals: dict[int, float] = defaultdict(float)
    for card, chance in _CARDS.items():
        for final, then in _dealer(*_drawn(total, ace, card)).items():
            finals[final] += chance * then
    return finals


def one_state() -> World:
    """Example 5.5, where ordinary sampling has infinite variance. Left is action 0."""
    transitions = np.array([[[0.9, 0.1, 0.0], [0.0, 0.0, 1.0]]])
    behavior, target = np.array([[0.5, 0.5]]), np.array([[1.0, 0.0]])
    return World("one state", transitions, np.array([0.0, 1, 0]), np.ones(1), behavior, target)


def model_fail() -> World:
    """Two steps that look alike, though the first action decides the second reward."""
    transitions, rewards = np.zeros((3, 2, 4)), np.zeros((3, 2, 1))
    transitions[0, 0, 1] = transitions[0, 1, 2] = transitions[1:, :, 3] = 1
    rewards[1], rewards[2] = 1, -1
    behavior = np.tile([0.881, 0.119], (3, 1))
    policies = behavior, behavior[:, ::-1]
    shown = np.zeros(3, np.int64)
    return World("ModelFail", transitions, rewards, np.eye(3)[0], *policies, shown=shown)


def model_win() -> World:
    """Twenty steps between three states: easy to model, and hard to sample."""
    transitions = np.zeros((3, 2, 4))
    transitions[0, :, 1:3], transitions[1:, :, 0] = [[0.4, 0.6], [0.6, 0.4]], 1
    behavior = np.array([[0.731, 0.269], [0.5, 0.5], [0.5, 0.5]])
    rewards, policies = np.array([0.0, 1, -1, 0]), (behavior, behavior[:, ::-1])
    return World("ModelWin", transitions, rewards, np.eye(3)[0], *policies, horizon=20)
