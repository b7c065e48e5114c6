"""Actors: they choose actions, and remember each with its probability."""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, count
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from gymnasium import spaces

from offpolicy.learning.acting import playable, within_bounds
from offpolicy.learning.environments import Env
from offpolicy.learning.playing.observations import Observation
from offpolicy.learning.playing.player import Player
from offpolicy.policies.network import NetworkPolicy
from offpolicy.policies.stochastic import Densities
from offpolicy.support.arrays import Array

# Spreads the cost of a call to NumPy over many steps, and wastes little on a short run.
_DRAWS_AT_ONCE = 1024


class Actor(Protocol):
    def act(self, seen: Observation, step: int) -> Any: ...

    def drain(self, observed: dict[str, Any]) -> dict[str, Array]:
        """A log's columns of actions and probabilities, for the steps since the last call."""
        ...


class Distribution(NamedTuple):
    actions: Sequence[int]
    probs: Sequence[float]
    bounds: Sequence[float]
    """Between neighbors: a uniform draw falls into one action's share."""

    @staticmethod
    def of(actions: Sequence[int], probs: Sequence[float]) -> "Distribution":
        """From positive probabilities that sum to 1."""
        return Distribution(actions, probs, list(accumulate(probs[:-1])))


Distributions = Callable[[Observation, int], Distribution]


class DiscreteActor:
    """Draws discrete actions from given distributions."""

    def __init__(self, distribution: Distributions, rng: np.random.Generator) -> None:
        self._distribution = distribution
        self._draws = _endless(lambda size: rng.random(size).tolist())
        self._actions, self._probs = list[int](), list[float]()

    def act(self, seen: Observation, step: int) -> int:
        actions, probs, bounds = self._distribution(seen, step)
        chosen = bisect(bounds, next(self._draws))
        self._actions.append(actions[chosen])
        self._probs.append(probs[chosen])
        return actions[chosen]

    def drain(self, observed: dict[str, Any]) -> dict[str, Array]:
        return {"action": _emptied(self._actions), "behavior_prob": _emptied(self._probs)}


class UniformBoxActor:
    """Draws continuous actions evenly between their bounds."""

    def __init__(self, space: spaces.Box, rng: np.random.Generator) -> None:
        low, high = (end.astype(np.float64) for end in (space.low, space.high))
        self._draws = _endless(
            lambda size: rng.uniform(low, high, (size, *space.shape)).astype(space.dtype)
        )
        self._log_density = -np.log(high - low).sum()
        self._actions: list[Array] = []

    def act(self, seen: Observation, step: int) -> Array:
        self._actions.append(action := next(self._draws))
        return np.array(action)

    def drain(self, observed: dict[str, Any]) -> dict[str, Array]:
        actions = _emptied(self._actions).astype(np.float64)
        return {**_numbered(actions), "behavior_logp": np.full(len(actions), self._log_density)}


class AmountsActor:
    """Plays the continuous actions that a policy gives without a density."""

    def __init__(self, draws: Callable[[Observation, int], Array], player: Player) -> None:
        self._draws, self._rng = draws, player.rng
        self._playable = within_bounds(player.env)
        self._actions: list[Array] = []

    def act(self, seen: Observation, step: int) -> Array:
        draws = self._draws(seen, step)
        self._actions.append(draws[self._rng.integers(len(draws))])
        return self._playable(self._actions[-1])

    def drain(self, observed: dict[str, Any]) -> dict[str, Array]:
        return _numbered(_emptied(self._actions))


class DensityActor:
    """Draws continuous actions from given distributions, and logs them before clipping."""

    def __init__(self, densities: Callable[[Observation, int], Densities], player: Player) -> None:
        self._densities, self._rng = densities, player.rng
        self._playable = within_bounds(player.env)
        self._actions, self._log_densities = list[Array](), list[float]()

    def act(self, seen: Observation, step: int) -> Array:
        densities = self._densities(seen, step)
        noise = self._rng.standard_normal((1, *densities.shape))
        action = densities.draws(1, lambda: noise, int(self._rng.integers(2**63)))[0]
        self._actions.append(action)
        self._log_densities.append(densities.log_density(action)[0])
        return self._playable(action)

    def drain(self, observed: dict[str, Any]) -> dict[str, Array]:
        actions = _numbered(_emptied(self._actions))
        return {**actions, "behavior_logp": _emptied(self._log_densities)}


class NetworkActor:
    """Samples from a network. Probabilities wait for `drain`, which finds them all at once."""

    def __init__(self, network: NetworkPolicy, env: Env, rng: np.random.Generator) -> None:
        self._network, self._playable = network, playable(network, env)
        self._noise = _endless(lambda size: network.noise(rng, size, 1))
        self._choices: list[Array] = []

    def act(self, seen: Observation, step: int) -> Any:
        choice = self._network.sample(np.array([seen]), next(self._noise))
        # The log keeps the action as sampled: the density is not that of the clipped one.
        self._choices.append(choice)
        return self._playable(choice)[0]

    def drain(self, observed: dict[str, Any]) -> dict[str, Array]:
        network, choices = self._network, _emptied(self._choices)[:, 0]
        if not network.discrete:
            actions = _numbered(choices)
            logp = network.log_probabilities(pl.DataFrame(observed | actions))
            return {**actions, "behavior_logp": logp}
        logp = network.log_probabilities(pl.DataFrame(observed))[np.arange(len(choices)), choices]
        return {"action": network.actions[choices], "behavior_prob": np.exp(logp)}


def _endless(draw: Callable[[int], Any]) -> Iterator[Any]:
    """Random values one by one, drawn in blocks: a call to NumPy costs as much as a step."""
    return chain.from_iterable(draw(_DRAWS_AT_ONCE) for _ in count())


def _emptied(values: list[Any]) -> Array:
    array = np.array(values)
    values.clear()
    return array


def _numbered(actions: Array) -> dict[str, Array]:
    return {f"action_{i}": part for i, part in enumerate(actions.reshape(len(actions), -1).T)}
