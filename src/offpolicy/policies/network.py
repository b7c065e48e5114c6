"""A trained neural policy. It runs on NumPy alone, so using one needs no JAX."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from offpolicy.support.arrays import Array, Floats, Ints
from offpolicy.support.errors import InputError, listing

if TYPE_CHECKING:
    import polars as pl

Layer = tuple[Array, Array]  # weights [inputs, outputs] and biases [outputs]

# In standard deviations. A feature that was constant in training would otherwise be unbounded.
FEATURE_LIMIT = 10.0
# Rows go through the network this many at a time, so that hidden layers stay in the cache.
ROWS_AT_ONCE = 4096


class Discrete(msgspec.Struct, frozen=True, tag=True):
    """The whole numbers from `first` on, `size` of them."""

    size: int
    first: int = 0


class Vector(msgspec.Struct, frozen=True, tag=True):
    """Arrays of real numbers."""

    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Space = Discrete | Vector


# The trainer differentiates these three functions, with `jax.numpy` as `xp`.
def forward(layers: Sequence[Layer], inputs: Array, xp: Any = np) -> Array:
    """A tanh network. Integer inputs stand for one-hot vectors, and so pick rows of weights."""
    weights, biases = layers[0]
    outputs: Array = (weights[inputs] if inputs.dtype.kind == "i" else inputs.dot(weights)) + biases
    for weights, biases in layers[1:]:
        outputs = xp.tanh(outputs).dot(weights) + biases
    return outputs


def log_softmax(logits: Array, xp: Any = np) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    result: Array = shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))
    return result


def normal_log_density(action: Array, mean: Array, log_std: Array, xp: Any = np) -> Array:
    z = (action - mean) * xp.exp(-log_std)
    result: Array = (-0.5 * z**2 - log_std - 0.5 * math.log(2 * math.pi)).sum(axis=-1)
    return result


@dataclass(frozen=True, eq=False, repr=False)
class NetworkPolicy:
    """A softmax over discrete actions, or independent normals over continuous ones."""

    observation_space: Space
    action_space: Space
    layers: tuple[Layer, ...]
    log_std: Array
    """One for each continuous action; empty for discrete ones."""
    normalization: tuple[Array, Array] | None = None
    """The mean and standard deviation of each observed number."""

    def __repr__(self) -> str:
        return f"NetworkPolicy({self.observation_space} -> {self.action_space})"

    @cached_property
    def discrete(self) -> bool:
        """Whether the actions are."""
        return isinstance(self.action_space, Discrete)

    @property
    def actions(self) -> Ints:
        """The labels of the columns of `log_probabilities`; empty for continuous actions."""
        space = self.action_space
        labels = range(space.first, space.first + space.size) if isinstance(space, Discrete) else ()
        return np.array(labels, dtype=np.int64)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of a log that `log_probabilities` reads."""
        return self._observation_columns + self._action_columns

    def act(self, observation: Any, rng: np.random.Generator) -> tuple[Any, float]:
        """A sampled action and its log probability.

        A continuous action may lie outside the environment's bounds. Clip the one that is played,
        but log this one: it is the one that the density belongs to.
        """
        outputs = self._outputs_for(observation)
        choice = self.choose(outputs, self.noise(rng, 1))
        if self.discrete:
            logp = log_softmax(outputs)[0, choice[0]]
        else:
            logp = normal_log_density(choice, outputs, self.log_std)[0]
        return self.as_actions(choice)[0], float(logp)

    def greedy(self, observation: Any) -> Any:
        """The most probable action."""
        return self.as_actions(self.choose(self._outputs_for(observation), 0.0))[0]

    def log_probabilities(self, rows: pl.DataFrame) -> Floats:
        """[rows, actions] for discrete actions; [rows] densities of logged continuous actions."""
        if missing := [name for name in self.columns if name not in rows.columns]:
            raise InputError(
                f"The trained policy reads {listing(missing)}, which the log lacks. Its columns "
                f"are {listing(rows.columns)}. Use a log from the environment it was trained in."
            )
        parts = [
            self._log_probabilities(rows.slice(start, ROWS_AT_ONCE))
            for start in range(0, max(rows.height, 1), ROWS_AT_ONCE)
        ]
        return np.concatenate(parts)

    def means(self, rows: pl.DataFrame) -> Floats:
        """[rows, parts]: the centers of continuous actions."""
        pieces = rows.iter_slices(ROWS_AT_ONCE)
        columns = self._observation_columns
        return np.concatenate([self._outputs(_numbers(piece, columns)) for piece in pieces])

    # The steps of acting, on many observations at once and unchecked. Training calls them directly.

    def features(self, observations: Array) -> Array:
        """The network's inputs for a stack of observations."""
        space = self.observation_space
        if isinstance(space, Discrete):
            return observations - space.first
        if observations.ndim != 2:
            observations = observations.reshape(-1, space.size)
        if observations.dtype.kind != "f":  # Or `forward` would take whole numbers for states.
            observations = observations.astype(np.float64)
        if self.normalization is None:
            return observations
        mean, std = self.normalization
        scores: Array = (observations - mean) / std
        return scores.clip(-FEATURE_LIMIT, FEATURE_LIMIT)

    def noise(self, rng: np.random.Generator, *shape: int) -> Floats:
        """What `choose` adds to the outputs. The largest logit plus Gumbel noise is a sample."""
        size = (*shape, self.action_space.size)
        if self.discrete:
            return rng.gumbel(size=size)
        scaled: Floats = rng.standard_normal(size) * np.exp(self.log_std.astype(np.float64))
        return scaled

    def sample(self, observations: Array, noise: Array | float) -> Array:
        """The choices for a stack of observations, in double precision. No noise is greedy."""
        return self.choose(forward(self._double_layers, self.features(observations)), noise)

    def choose(self, outputs: Array, noise: Array | float) -> Array:
        """Positions among the discrete actions, or flat continuous actions."""
        perturbed = outputs + noise
        return perturbed.argmax(axis=-1) if self.discrete else perturbed

    def as_actions(self, choices: Array) -> list[Any]:
        """Choices in the form that the environment takes."""
        space = self.action_space
        if isinstance(space, Discrete):
            return [space.first + choice for choice in choices.tolist()]
        return list(choices.reshape(-1, *space.shape))

    @property
    def _observation_columns(self) -> tuple[str, ...]:
        if isinstance(self.observation_space, Discrete):
            return ("state",)
        return tuple(f"obs_{i}" for i in range(self.observation_space.size))

    @property
    def _action_columns(self) -> tuple[str, ...]:
        return () if self.discrete else tuple(f"action_{i}" for i in range(self.action_space.size))

    def _log_probabilities(self, rows: pl.DataFrame) -> Floats:
        outputs = self._outputs(_numbers(rows, self._observation_columns))
        if self.discrete:
            return log_softmax(outputs)
        return normal_log_density(_numbers(rows, self._action_columns), outputs, self.log_std)

    def _outputs_for(self, observation: Any) -> Floats:
        space = self.observation_space
        width = 1 if isinstance(space, Discrete) else space.size
        try:
            numbers = np.asarray(observation, dtype=np.float64).reshape(1, width)
        except (TypeError, ValueError):
            numbers = None
        if numbers is None or not np.isfinite(numbers).all():
            raise InputError(
                f"The trained policy observes {width} finite number(s), not {observation!r:.80}. "
                "Use it in the environment it was trained in."
            )
        return self._outputs(numbers)

    def _outputs(self, numbers: Floats) -> Floats:
        """In double precision, so that acting and evaluating agree to the last few bits."""
        space = self.observation_space
        observations: Array = numbers
        if isinstance(space, Discrete):
            states, last = numbers[:, 0], space.first + space.size - 1
            unknown = states[(states < space.first) | (states > last) | (states % 1 != 0)]
            if unknown.size:
                raise InputError(
                    f"The trained policy knows states {space.first} to {last}, not "
                    f"{unknown[0]:g}. Use it with the environment it was trained in."
                )
            observations = states.astype(np.int64)
        return forward(self._double_layers, self.features(observations))

    @cached_property
    def _double_layers(self) -> list[Layer]:
        return [(w.astype(np.float64), b.astype(np.float64)) for w, b in self.layers]


def _numbers(rows: pl.DataFrame, names: Sequence[str]) -> Floats:
    import polars as pl

    def parsed(column: pl.Series) -> Floats:
        if not column.dtype.is_numeric() and column.dtype != pl.Boolean:
            # Labels go through their text: cast directly, a category would give its code.
            plain = not (column.dtype.is_nested() or column.dtype.is_object())
            column = column.cast(pl.String, strict=False) if plain else pl.Series([None])
        return column.cast(pl.Float64, strict=False).to_numpy()

    columns = [parsed(rows[name]) for name in names]
    for name, values in zip(names, columns, strict=True):
        if not (finite := np.isfinite(values)).all():
            raise InputError(
                f"The trained policy needs a finite number in column {name!r}, "
                f"not {rows[name][int(finite.argmin())]!r:.60}."
            )
    return np.column_stack(columns)
