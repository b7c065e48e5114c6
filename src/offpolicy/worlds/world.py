"""A tabular world: logs drawn from it, and its true values by dynamic programming."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from offpolicy.support.arrays import Array, Floats, Ints


@dataclass(frozen=True)
class World:
    """Arrays are indexed [state, action, next]. A next state past the last one is an end."""

    name: str
    transitions: Floats = field(repr=False)
    rewards: Floats = field(repr=False)
    """Mean rewards, in any shape that broadcasts against the transitions."""
    start: Floats = field(repr=False)
    behavior: Floats = field(repr=False)
    """[state, action]."""
    target: Floats = field(repr=False)
    gamma: float = 1.0
    horizon: int | None = None
    noise: Literal["none", "normal", "bernoulli", "lognormal"] = "none"
    """How rewards scatter: normal and log-normal with σ = 1, or 0 and 1."""
    shown: Ints | None = field(default=None, repr=False)
    """[state]: what the log calls each state, where it cannot tell some apart."""

    @property
    def policy(self) -> Floats:
        """The target as a table over the states that the log shows."""
        if self.shown is None:
            return self.target
        return self.target[np.unique(self.shown, return_index=True)[1]]

    def action_values(self, policy: Array | None = None) -> Floats:
        """Exact Q at an episode's first step, of a [state, action] policy or the target."""
        policy = self.target if policy is None else policy
        reward = (self.transitions * self.rewards).sum(axis=2)
        onward = self.gamma * self.transitions[:, :, : len(self.start)]
        chain, earned = np.einsum("sa,san->sn", policy, onward), (policy * reward).sum(axis=1)
        if self.horizon is None:
            values = np.linalg.solve(np.eye(len(chain)) - chain, earned)
        else:
            values = np.zeros(len(chain))
            for _ in range(self.horizon - 1):
                values = earned + chain @ values
        return np.asarray(reward + onward @ values)

    def state_values(self, policy: Array | None = None) -> Floats:
        policy = self.target if policy is None else policy
        return np.asarray((policy * self.action_values(policy)).sum(axis=1))

    def value(self, policy: Array | None = None) -> float:
        return float(self.start @ self.state_values(policy))

    def optimal(self, allowed: Array | bool = True) -> Floats:
        """The best deterministic policy among `allowed` [state, action], by policy iteration."""
        policy = self.behavior
        for _ in range(100):
            values = np.where(allowed, self.action_values(policy), -np.inf)
            if (
                values.max(axis=1) - self.state_values(policy)
            ).max() < 1e-12 and policy is not self.behavior:
                break
            policy = np.eye(values.shape[1])[values.argmax(axis=1)]
        return policy

    def log(self, episodes: int, seed: int = 0) -> pl.DataFrame:
        """Episodes of the behavior policy: episode, step, state, action, reward, behavior_prob."""
        rng = np.random.default_rng(seed)
        size, actions, _ = self.transitions.shape
        means = np.broadcast_to(self.rewards, self.transitions.shape)
        going = np.arange(episodes)
        state = _Sampler(self.start[None])(np.zeros_like(going), rng)
        steps: list[tuple[Ints, ...]] = []
        while len(going) and len(steps) != self.horizon:
            action = self._act(state, rng)
            following = self._move(state * actions + action, rng)
            step = np.full(len(going), len(steps))
            steps.append((going, step, state, action, following))
            going, state = going[following < size], following[following < size]
        episode, step, state, action, following = map(np.concatenate, zip(*steps, strict=True))
        order = np.argsort(episode, kind="stable")
        columns = {
            "episode": episode,
            "step": step,
            "state": state if self.shown is None else self.shown[state],
            "action": action,
            "reward": self._scatter(means[state, action, following], rng),
            "behavior_prob": self.behavior[state, action],
        }
        return pl.DataFrame({name: column[order] for name, column in columns.items()})

    @cached_property
    def _act(self) -> "_Sampler":
        return _Sampler(self.behavior)

    @cached_property
    def _move(self) -> "_Sampler":
        return _Sampler(self.transitions.reshape(-1, self.transitions.shape[2]))

    def _scatter(self, means: Floats, rng: np.random.Generator) -> Floats:
        if self.noise == "bernoulli":
            return (rng.random(len(means)) < means).astype(np.float64)
        if self.noise == "none":
            return means.astype(np.float64)
        normal = rng.standard_normal(len(means))
        return means + normal if self.noise == "normal" else means * np.exp(normal - 0.5)


class _Sampler:
    """Draws from the rows of a matrix of probabilities, with one search for all of them."""

    def __init__(self, probabilities: Floats) -> None:
        row, self._outcome = np.nonzero(probabilities)
        running = probabilities.cumsum(axis=1)
        self._bounds = row + running[row, self._outcome] / running[row, -1]

    def __call__(self, rows: Ints, rng: np.random.Generator) -> Ints:
        chance = rng.random(len(rows)) * (1 - 1e-9)
        return self._outcome[np.searchsorted(self._bounds, rows + chance, side="right")]
