"""A policy function's answer that is a distribution: PyTorch's, or one made from an agent's."""

import copy
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.policies.network import normal_log_density
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.errors import InputError, counted
from offpolicy.support.tensors import to_numpy

# A squashed action at its very bound is taken to lie this far inside, as float32 leaves it.
_INSIDE = 1e-7
# PyTorch's distributions draw from one generator for the whole process.
_GENERATOR = threading.Lock()


@dataclass(frozen=True, eq=False)
class Normals:
    """Independent normals [row, part], perhaps kept within bounds."""

    mean: Floats
    std: Floats
    bounds: tuple[Floats, Floats] | None = None
    squashed: bool = False
    """By tanh. Otherwise an action is clipped to be played, and has its density unclipped."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def log_density(self, actions: Floats) -> Floats:
        if not self.squashed or self.bounds is None:
            return normal_log_density(actions, self.mean, np.log(self.std))
        low, high = self.bounds
        scaled = 2 * (actions - low) / (high - low) - 1
        inside = scaled.clip(_INSIDE - 1, 1 - _INSIDE)
        stretch = np.log((1 - inside**2) * (high - low) / 2).sum(axis=1)
        found = normal_log_density(np.arctanh(inside), self.mean, np.log(self.std)) - stretch
        return np.where((np.abs(scaled) <= 1 + _INSIDE).all(axis=1), found, -np.inf)

    def draws(self, count: int, noise: Callable[[], Floats], seed: int) -> Floats:
        """[row, draw, part], from standard normal noise of that shape."""
        raw = self.mean[:, None] + self.std[:, None] * noise()
        if not self.squashed or self.bounds is None:
            return raw
        low, high = self.bounds
        return np.asarray(low + (np.tanh(raw) + 1) * (high - low) / 2)

    def as_played(self, draws: Floats) -> Floats:
        return draws if self.bounds is None else draws.clip(*self.bounds)


@dataclass(frozen=True, eq=False)
class Sampled:
    """Any other distribution with PyTorch's `log_prob` and `sample`."""

    distribution: Any
    example: Any
    """One sample, which shows the shape, type and device that it works with."""

    @property
    def shape(self) -> tuple[int, ...]:
        rows = len(self.example) if self.example.ndim else 1
        return rows, self.example.numel() // rows

    def log_density(self, actions: Floats) -> Floats:
        values = self.example.new_tensor(actions).reshape(self.example.shape)
        possible = np.ones(len(actions), np.bool_)
        if (support := _support(self.distribution)) is not None:
            # PyTorch raises an error for an action that it never takes.
            checked = support.check(values).reshape(len(values), -1).all(dim=1)
            values[~checked] = self.example[~checked]
            possible = to_numpy(checked)
        found = _floats(self.distribution.log_prob(values)).reshape(len(actions), -1).sum(axis=1)
        return np.where(possible, found, -np.inf)

    def draws(self, count: int, noise: Callable[[], Floats], seed: int) -> Floats:
        samples = _seeded_samples(self.distribution, count, seed)
        return np.stack([_floats(each).reshape(self.shape) for each in samples], axis=1)

    def as_played(self, draws: Floats) -> Floats:
        return draws


Densities = Normals | Sampled


def understood(answer: Any) -> Any:
    """A distribution as `Densities`, or as probabilities [row, action]. Other answers pass."""
    if not (hasattr(type(answer), "log_prob") and hasattr(answer, "sample")):
        return answer
    kind = type(answer).__name__
    if kind in ("CategoricalDistribution", "DiagGaussianDistribution"):  # Stable-Baselines3's
        return understood(answer.distribution)
    if kind == "Independent" and type(answer.base_dist).__name__ == "Normal":
        return understood(answer.base_dist)
    if kind == "Normal" and answer.loc.ndim:
        mean, std = (_floats(each).reshape(len(each), -1) for each in (answer.loc, answer.scale))
        return Normals(mean, std)
    if kind == "Bernoulli":
        chance = _floats(answer.probs).reshape(-1, 1)
        return np.hstack([1 - chance, chance])
    if any(each.__name__ in ("Categorical", "OneHotCategorical") for each in type(answer).__mro__):
        return to_numpy(answer.probs)
    if "torch" not in sys.modules:
        raise InputError(f"A {kind} is not one of PyTorch's distributions. Give its probabilities.")
    # Stable-Baselines3 gives the same object other parameters at its next call.
    return Sampled(copy.copy(answer), _seeded_samples(answer, 1, 0)[0].detach())


def check_shape(densities: Densities, rows: int, parts: int, name: str) -> None:
    if densities.shape != (rows, parts):
        raise InputError(
            f"For {counted(rows, 'row')} whose actions have {counted(parts, 'part')}, {name} gave "
            f"a distribution of shape {densities.shape}. It must be [rows, {parts}]."
        )


def _seeded_samples(distribution: Any, count: int, seed: int) -> list[Any]:
    """The caller's own random numbers are left as they were."""
    torch = sys.modules["torch"]
    with _GENERATOR, torch.random.fork_rng():
        torch.manual_seed(seed)
        return [distribution.sample() for _ in range(count)]


def _support(distribution: Any) -> Any:
    try:
        return getattr(distribution, "support", None)
    except NotImplementedError:
        return None


def _floats(tensor: Any) -> Array:
    return np.asarray(to_numpy(tensor), np.float64)
