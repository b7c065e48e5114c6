"""Acting in an environment: the loop over one episode, and a network's choice as an action."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from offpolicy.learning.environments import Env, name_of
from offpolicy.policies.network import NetworkPolicy
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError


class Steps(NamedTuple):
    """What each step observed before its action, and what it earned."""

    observations: list[Any]
    rewards: list[float]


def play_episode(
    env: Env,
    observe: Callable[[Any], Any],
    act: Callable[[Any, int], Any],
    seed: int | None,
    max_steps: int,
    steps: Steps,
) -> tuple[bool, Any]:
    """Add an episode to `steps`. Returns whether it terminated, and its last observation.

    `act` is given the step's number, and the observation as `observe` has converted it.
    """
    observations, rewards = steps
    observation = observe(env.reset(seed=seed)[0])
    for step in range(max_steps):
        observations.append(observation)
        shown, reward, terminated, truncated, _ = env.step(act(observation, step))
        rewards.append(float(reward))
        observation = observe(shown)
        if terminated or truncated:
            break
    return bool(terminated), observation


def playable(policy: NetworkPolicy, env: Env) -> Callable[[Array], list[Any]]:
    """A function from a network's choices to actions that lie within the environment's bounds."""
    space = env.action_space
    if not isinstance(space, gym.spaces.Box):
        return policy.as_actions
    low, high = space.low.ravel(), space.high.ravel()

    def clipped(choices: Array) -> list[Any]:
        within = np.minimum(np.maximum(choices, low), high)  # On so few numbers, `clip` is slower.
        return policy.as_actions(within.astype(space.dtype))

    return clipped


def within_bounds(env: Env) -> Callable[[Array], Array]:
    """A function from one action's numbers to the action that the environment's Box takes."""
    space = env.action_space
    assert isinstance(space, gym.spaces.Box)

    def clipped(action: Array) -> Array:
        if not np.isfinite(action).all():
            raise InputError(f"The policy gave the action {action.ravel()}, which is not finite.")
        return action.reshape(space.shape).clip(space.low, space.high).astype(space.dtype)

    return clipped


def check_finite(env: Env, what: str, *arrays: Any) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError(f"{name_of(env)} gave {what} that is NaN or infinite.")
