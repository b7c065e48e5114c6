"""Playing Gymnasium environments: rollouts for training, and greedy episodes for the score."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from offpolicy.learning.environments import DEFAULT_MAX_STEPS, Env
from offpolicy.policies.network import Discrete, NetworkPolicy, forward
from offpolicy.support.arrays import Array, Flags, Floats
from offpolicy.support.errors import InputError


class Rollout(NamedTuple):
    """Arrays of [step, environment], and the returns of the episodes that ended."""

    observation: Array
    choice: Array
    """As sampled: the density is that of the action before it is clipped to its bounds."""
    reward: Floats
    next_observation: Array
    """Where an episode ended, its true last observation."""
    terminated: Flags
    truncated: Flags
    discounted_so_far: Floats
    returns: list[float]


class Player:
    """Keeps environments going from one rollout to the next.

    A plain loop is faster than Gymnasium's vector environments, and unlike their default reset it
    puts no false step between two episodes.
    """

    def __init__(self, envs: Sequence[Env], gamma: float, rng: np.random.Generator) -> None:
        self._envs, self._gamma, self._rng = envs, gamma, rng
        discrete = isinstance(envs[0].observation_space, gym.spaces.Discrete)
        starts = [env.reset(seed=_seed(rng))[0] for env in envs]
        self._current = np.array(starts, dtype=np.int32 if discrete else np.float32)
        self._earned = [0.0] * len(envs)
        self._discounted = [0.0] * len(envs)

    def roll(self, policy: NetworkPolicy, length: int) -> Rollout:
        envs, current, gamma = self._envs, self._current, self._gamma
        earned, discounted = self._earned, self._discounted
        policy, playable = _repeated(policy, len(envs)), _playable(policy, envs[0])
        observation = np.empty((length, *current.shape), current.dtype)
        terminated, truncated = np.zeros((2, length, len(envs)), dtype=np.bool_)
        choices, rewards, so_far, returns, last_observations = [], [], [], [], []

        for t, noise in enumerate(policy.noise(self._rng, length, len(envs)).astype(np.float32)):
            observation[t] = current
            choice = policy.choose(forward(policy.layers, policy.features(current)), noise)
            choices.append(choice)
            for i, action in enumerate(playable(choice)):
                current[i], reward, ended, cut, _ = envs[i].step(action)
                reward = float(reward)
                earned[i] += reward
                discounted[i] = gamma * discounted[i] + reward
                rewards.append(reward)
                so_far.append(discounted[i])
                if ended or cut:
                    terminated[t, i], truncated[t, i] = ended, cut
                    last_observations.append(current[i].copy())
                    returns.append(earned[i])
                    earned[i] = discounted[i] = 0.0
                    current[i], _ = envs[i].reset()

        next_observation = np.concatenate([observation[1:], current[None]])
        if last_observations:
            next_observation[terminated | truncated] = last_observations
        reward_table, so_far_table = np.reshape([rewards, so_far], (2, length, len(envs)))
        _check_finite(observation, next_observation, reward_table)
        return Rollout(
            observation,
            np.array(choices),
            reward_table,
            next_observation,
            terminated,
            truncated,
            so_far_table,
            returns,
        )


def greedy_return(
    policy: NetworkPolicy, env: Env, episodes: int, rng: np.random.Generator
) -> float:
    """The mean undiscounted return when the policy always takes its most probable action."""
    limit = (env.spec and env.spec.max_episode_steps) or DEFAULT_MAX_STEPS
    policy, playable = _repeated(policy, 1), _playable(policy, env)
    dtype = np.int32 if isinstance(policy.observation_space, Discrete) else np.float32
    total = 0.0
    for _ in range(episodes):
        observation, _ = env.reset(seed=_seed(rng))
        for _ in range(limit):
            outputs = forward(policy.layers, policy.features(np.array([observation], dtype)))
            (action,) = playable(policy.choose(outputs, 0.0))
            observation, reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
    _check_finite(np.array(total))
    return total / episodes


def _repeated(policy: NetworkPolicy, rows: int) -> NetworkPolicy:
    """For exactly that many observations: broadcasting triples the cost of a tiny sum."""

    def repeat(vector: Array) -> Array:
        return vector[None].repeat(rows, axis=0)

    moments = policy.normalization
    return replace(
        policy,
        layers=tuple((weights, repeat(biases)) for weights, biases in policy.layers),
        normalization=moments and (repeat(moments[0]), repeat(moments[1])),
    )


def _playable(policy: NetworkPolicy, env: Env) -> Callable[[Array], list[Any]]:
    """A function from choices to actions that lie within the environment's bounds."""
    space = env.action_space
    if not isinstance(space, gym.spaces.Box):
        return policy.as_actions
    low, high = space.low.ravel(), space.high.ravel()
    return lambda choices: policy.as_actions(choices.clip(low, high).astype(space.dtype))


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def _check_finite(*arrays: Array) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("The environment gave an observation or reward that is NaN or infinite.")
