"""Worlds drawn at random, and one built from published arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from offpolicy.support.arrays import Array
from offpolicy.worlds.world import World


def random_mdp(
    states: int = 10,
    actions: int = 3,
    *,
    horizon: int | None = 20,
    ending: float = 0.0,
    mismatch: float = 0.3,
    gamma: float = 1.0,
    noise: Literal["none", "normal", "bernoulli", "lognormal"] = "bernoulli",
    shown_states: int | None = None,
    behavior_sees_all: bool = False,
    seed: int = 0,
) -> World:
    """A world where each action leads to one of three states, with mean rewards in [0, 1].

    Args:
        horizon: The time limit; 1 makes a contextual bandit.
        ending: The average chance that an episode ends at each step.
        mismatch: How far the target moves from the behavior toward the best-paid action, 0 to 1.
        shown_states: How many states the log tells apart; the rest is hidden from both policies.
        behavior_sees_all: Let the behavior policy see what is hidden.
    """
    rng = np.random.default_rng(seed)
    transitions = np.zeros((states, actions, states + 1))
    state, action, _ = np.indices((states, actions, 3))
    following = rng.integers(states, size=state.shape)
    np.add.at(transitions, (state, action, following), rng.dirichlet(np.ones(3), (states, actions)))
    transitions[:, :, -1] = ending * rng.uniform(0.5, 1.5, (states, actions))
    transitions[:, :, :-1] *= 1 - transitions[:, :, -1:]
    rewards = rng.random((states, actions, 1))

    shown = np.arange(states) % (shown_states or states)
    behavior = 0.5 / actions + 0.5 * rng.dirichlet(np.ones(actions), states)
    best = np.eye(actions)[rewards[:, :, 0].argmax(axis=1)]
    target = ((1 - mismatch) * behavior + mismatch * best)[shown]
    return World(
        "random",
        transitions,
        rewards,
        rng.dirichlet(np.ones(states)),
        behavior if behavior_sees_all else behavior[shown],
        target,
        gamma,
        horizon,
        noise,
        shown=None if shown_states is None else shown,
    )


def icu_sepsis(dynamics: Mapping[str, Array], mix: float = 0.25) -> World:
    """ICU-Sepsis (Choudhary, Gupta and Thomas), from the icu-sepsis package's `dynamics.npz`.

    The behavior is the clinicians'. The target mixes it with the best policy among their actions.
    """
    alive = len(dynamics["d_0"]) - 3
    transitions, rewards = dynamics["tx_mat"][:alive], dynamics["r_mat"][:alive]
    clinicians, start = dynamics["expert_policy"][:alive], dynamics["d_0"][:alive]
    world = World("ICU-Sepsis", transitions, rewards, start, clinicians, clinicians)
    best = world.optimal(allowed=clinicians > 0)
    return replace(world, target=(1 - mix) * clinicians + mix * best)
