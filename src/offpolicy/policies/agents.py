"""Agents of RL libraries as functions of a frame of rows. They take an array of observations.

They are known by what they offer, so that none of the libraries is imported here.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from offpolicy.log.patterns import numbered
from offpolicy.log.vectors import finite_array
from offpolicy.policies.stochastic import Normals, understood
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError, counted, listing
from offpolicy.support.roles import OBSERVATION_NAMES
from offpolicy.support.tensors import to_numpy

# Rows go through an agent this many at a time, which bounds the memory of its hidden layers.
_ROWS_AT_ONCE = 16_384


def as_rule(source: Any) -> Any:
    """An agent, or its `predict`, as a function that gives the action to take. The rest passes."""
    agent = _agent_of(source)
    if _is_baselines(agent):
        return _BaselinesRule(_Baselines.of(agent))
    if _is_d3rlpy(agent):
        return _D3rlpyRule(agent)
    return _Module(source) if _is_module(source) else source


def as_stochastic(form: Any) -> Any:
    """An agent as a function that gives its distribution of actions. Other forms pass."""
    agent = _agent_of(form)
    if _is_d3rlpy(agent) or (_is_baselines(agent) and agent is not form):
        raise InputError("This agent gives the action to take. Wrap it in op.rule(...).")
    if _is_baselines(agent):
        return _BaselinesDistribution.of(_Baselines.of(agent))
    return _Module(form) if _is_module(form) else form


def observations(rows: pl.DataFrame, shape: tuple[int, ...] | None = None) -> Array:
    """[row, *shape], from `obs_0`, `obs_1`, ..., or from `state` where there are none."""
    families = (numbered(stem, rows.columns) for stem in OBSERVATION_NAMES)
    names = next(filter(None, families), list[str]())
    if "state" in rows.columns and (not names or shape == ()):
        names = ["state"]
    if not names or (shape is not None and len(names) != math.prod(shape)):
        size = "its numbers" if shape is None else counted(math.prod(shape), "number")
        raise InputError(
            f"The agent observes {size} in the columns obs_0, obs_1, ..., but the log has "
            f"{len(names)}. Its columns are: {listing(rows.columns)}. For other columns, give a "
            "function that picks them from the rows and calls the agent."
        )
    block = rows.select(names)
    numbers = block.to_numpy()
    if numbers.dtype.kind not in "fiu" or not np.isfinite(numbers).all():
        numbers = np.column_stack([_checked(column) for column in block])
    return numbers if shape is None else numbers.reshape(-1, *shape)


def _checked(column: pl.Series) -> Array:
    return finite_array(column, lambda _: f"Column {column.name!r}, which the agent observes")


def _agent_of(source: Any) -> Any:
    is_predict = getattr(source, "__name__", None) == "predict"
    return getattr(source, "__self__", source) if is_predict else source


def _is_baselines(agent: Any) -> bool:
    """Whether it is a Stable-Baselines3 model or its policy."""
    kinds = type(agent), type(vars(agent).get("policy")) if hasattr(agent, "__dict__") else object
    return any(hasattr(kind, "obs_to_tensor") for kind in kinds)


def _is_d3rlpy(agent: Any) -> bool:
    return all(hasattr(type(agent), name) for name in ("predict_value", "observation_shape"))


def _is_module(source: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)


def _pieces(array: Array) -> Iterator[Array]:
    return (array[start : start + _ROWS_AT_ONCE] for start in range(0, len(array), _ROWS_AT_ONCE))


def _joined(answers: list[Any]) -> Any:
    if isinstance(first := answers[0], Normals):
        mean = np.concatenate([each.mean for each in answers])
        std = np.concatenate([each.std for each in answers])
        return Normals(mean, std, first.bounds, first.squashed)
    return np.concatenate([to_numpy(each) for each in answers])


@dataclass(frozen=True, eq=False)
class _Module:
    """A PyTorch module, which is given the observations as a tensor, with dropout turned off."""

    module: Any

    def __call__(self, rows: pl.DataFrame) -> Any:
        torch = sys.modules["torch"]
        like = next(self.module.parameters(), torch.zeros(()))
        modes = [(each, each.training) for each in self.module.modules()]
        self.module.eval()
        try:
            with torch.no_grad():
                return self.module(like.new_tensor(observations(rows)))
        finally:
            for each, was_training in modes:
                each.training = was_training


@dataclass(frozen=True, eq=False)
class _D3rlpyRule:
    algorithm: Any

    def __call__(self, rows: pl.DataFrame) -> Any:
        shape = self.algorithm.observation_shape
        if shape is None:
            raise InputError("This d3rlpy algorithm has no networks yet. Fit or load it first.")
        if not all(isinstance(size, int | np.integer) for size in shape):
            raise _several_arrays()
        seen = observations(rows, tuple(shape)).astype(np.float32)
        return _joined([self.algorithm.predict(piece) for piece in _pieces(seen)])


@dataclass(frozen=True, eq=False)
class _Baselines:
    """What acting takes of a Stable-Baselines3 model. Its environment and buffer stay behind."""

    policy: Any
    normalizer: Any
    """The VecNormalize that it was trained behind, if it has one."""

    @staticmethod
    def of(agent: Any) -> "_Baselines":
        policy = getattr(agent, "policy", agent)
        if hasattr(policy, "lstm_actor"):
            raise InputError(
                "This agent is recurrent, so its action depends on more than a row. Play each "
                "episode through it, and give its actions as a column, with choice:COLUMN."
            )
        if policy.observation_space.shape is None:
            raise _several_arrays()
        normalizer = getattr(agent, "get_vec_normalize_env", lambda: None)()
        return _Baselines(policy, normalizer)

    def inputs(self, rows: pl.DataFrame) -> Iterator[Array]:
        space = self.policy.observation_space
        seen = observations(rows, tuple(space.shape)).astype(space.dtype)
        return _pieces(seen if self.normalizer is None else self.normalizer.normalize_obs(seen))


@dataclass(frozen=True, eq=False)
class _BaselinesRule:
    agent: _Baselines

    def __call__(self, rows: pl.DataFrame) -> Any:
        predict = self.agent.policy.predict
        actions = _joined([predict(x, deterministic=True)[0] for x in self.agent.inputs(rows)])
        return actions if actions.ndim == 1 else actions.reshape(len(actions), -1)


@dataclass(frozen=True, eq=False)
class _BaselinesDistribution:
    agent: _Baselines

    @staticmethod
    def of(agent: _Baselines) -> "_BaselinesDistribution":
        actor = getattr(agent.policy, "actor", None)
        if hasattr(agent.policy, "get_distribution") or hasattr(actor, "get_action_dist_params"):
            return _BaselinesDistribution(agent)
        raise InputError(
            "This agent has no distribution of actions, as PPO, A2C and SAC have. For the action "
            "that it takes, wrap it in op.rule(...)."
        )

    def __call__(self, rows: pl.DataFrame) -> Any:
        self.agent.policy.set_training_mode(False)
        with sys.modules["torch"].no_grad():
            return _joined([self._at(piece) for piece in self.agent.inputs(rows)])

    def _at(self, seen: Array) -> Any:
        policy = self.agent.policy
        tensor = policy.obs_to_tensor(seen)[0]
        if hasattr(policy, "get_distribution"):
            wrapped = policy.get_distribution(tensor)
        else:
            mean, log_std, more = policy.actor.get_action_dist_params(tensor)
            wrapped = policy.actor.action_dist.proba_distribution(mean, log_std, **more)
        inner = wrapped.distribution
        if isinstance(found := understood(inner), Normals):
            space = policy.action_space
            low, high = (end.ravel().astype(np.float64) for end in (space.low, space.high))
            return Normals(found.mean, found.std, (low, high), policy.squash_output)
        if not hasattr(policy.action_space, "n") or policy.action_space.shape:
            raise InputError(
                "This agent makes several choices at once. Give op.log_prob a function that "
                "returns the log probability of each logged action."
            )
        return found


def _several_arrays() -> InputError:
    return InputError(
        "This agent observes a dict or tuple of arrays. Give a function that builds those from "
        "the rows and calls the agent."
    )
