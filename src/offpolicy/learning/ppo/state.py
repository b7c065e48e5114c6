"""Where a run stands between two updates, and how that is saved and restored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import msgspec
import numpy as np

from offpolicy.learning.ppo.learner import Learner, new_learner
from offpolicy.learning.ppo.moments import Moments
from offpolicy.learning.ppo.plan import Plan
from offpolicy.learning.ppo.results import Update
from offpolicy.policies.checkpoint import (
    Checkpoint,
    read_checkpoint,
    reporting_damage,
    write_checkpoint,
)
from offpolicy.policies.network import NetworkPolicy
from offpolicy.support.arrays import Array
from offpolicy.support.files import PathLike


@dataclass(frozen=True)
class State:
    """Replaced whole by each update, so that Ctrl-C never finds half of one."""

    learner: Learner
    observations: Moments
    returns: Moments
    recent_returns: tuple[float, ...] = ()
    updates: int = 0


class _Notes(msgspec.Struct):
    """The trainer's JSON in a checkpoint."""

    plan: Plan
    recent_returns: tuple[float, ...]
    history: list[Update]


def first_state(plan: Plan) -> State:
    rng = np.random.default_rng(plan.seed)
    learner = new_learner(plan.observations, plan.actions, plan.settings.width, rng)
    observed = plan.observations.size if plan.normalizes_observations else 0
    return State(learner, Moments.start(observed), Moments.start())


def policy_of(plan: Plan, state: State) -> NetworkPolicy:
    networks, seen = state.learner.networks, state.observations
    normalization = seen.mean.astype(np.float32), seen.std.astype(np.float32)
    return NetworkPolicy(
        plan.observations,
        plan.actions,
        layers=tuple((np.asarray(w), np.asarray(b)) for w, b in networks.actor),
        log_std=np.asarray(networks.log_std),
        normalization=normalization if plan.normalizes_observations else None,
    )


def save(folder: PathLike, plan: Plan, state: State, history: list[Update]) -> None:
    arrays = [np.asarray(leaf) for leaf in jax.tree.leaves(_arrays(state))]
    notes = msgspec.json.encode(_Notes(plan, state.recent_returns, history))
    write_checkpoint(folder, Checkpoint(policy_of(plan, state), arrays, notes))


def load(folder: PathLike) -> tuple[Plan, State, list[Update]]:
    checkpoint = read_checkpoint(folder)
    with reporting_damage(folder):
        notes = msgspec.json.decode(checkpoint.trainer_json, type=_Notes)
        expected, structure = jax.tree.flatten(_arrays(first_state(notes.plan)))
        if _layout(checkpoint.trainer_arrays) != _layout(expected):
            raise ValueError("the trainer's arrays do not fit its settings")
    learner, observations, returns = jax.tree.unflatten(structure, checkpoint.trainer_arrays)
    state = State(learner, observations, returns, notes.recent_returns, len(notes.history))
    return notes.plan, state, notes.history


def _arrays(state: State) -> tuple[Learner, Moments, Moments]:
    return state.learner, state.observations, state.returns


def _layout(arrays: Sequence[Array]) -> list[tuple[Any, ...]]:
    return [(array.shape, array.dtype) for array in arrays]
