"""From a policy in any of its forms to an actor in one environment."""

import math
import os
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import polars as pl
from gymnasium import spaces

from offpolicy.formats import open_tables
from offpolicy.learning.environments import spaces_of
from offpolicy.learning.playing.actors import (
    Actor,
    AmountsActor,
    DensityActor,
    DiscreteActor,
    Distribution,
    Distributions,
    NetworkActor,
    UniformBoxActor,
)
from offpolicy.learning.playing.observations import Observation, label
from offpolicy.learning.playing.player import Player
from offpolicy.log.cells import as_text
from offpolicy.log.labels import keys_of, match
from offpolicy.log.layout import Layout, ReadOptions, lay_out
from offpolicy.policies import amounts, rowwise
from offpolicy.policies.forms import parse
from offpolicy.policies.functions import RowFunction, ask
from offpolicy.policies.network import NetworkPolicy
from offpolicy.policies.propensities import Policy
from offpolicy.policies.stochastic import Densities, check_shape, understood
from offpolicy.policies.table import PolicyTable, within_rounding
from offpolicy.policies.tabulate import as_array
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError, listing

# Pairs of state and step for which a function's answer is kept: some tens of MB, against a call.
_REMEMBERED_ANSWERS = 1 << 16
# A sum this near to 1 is taken at once, without the slower check of how it was rounded.
_SUM_TOLERANCE = 1e-6


def actor_for(form: Any, player: Player) -> Actor:
    space = player.env.action_space
    is_real = isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)
    if not (player.actions or is_real):
        raise InputError(
            f"A log holds Discrete actions or a Box of floats, and {player.name} has "
            f"{space!s:.200}. Wrap it in gymnasium.wrappers.TransformAction."
        )
    if form is None:
        raise InputError("The policy is None. Give one that can act, such as 'uniform'.")
    if isinstance(space, spaces.Box) and isinstance(form, str) and form.lower() == "uniform":
        if not (space.is_bounded() and (space.low < space.high).all()):
            raise InputError(f"{player.name} has {space!s:.200}, with no uniform distribution.")
        return UniformBoxActor(space, player.rng)
    if isinstance(form, str | os.PathLike) and not _names_a_policy(os.fspath(form)):
        raise InputError(
            f"The policy {os.fspath(form)!r} is not a file, a folder, uniform or always:ACTION."
        )
    policy = parse(form, "behavior", _FutureLog(player))[0]
    if isinstance(policy, rowwise.Network):
        return NetworkActor(_fitting(policy.network, player), player.env, player.rng)
    if is_real:
        return _continuous_actor(policy, player)
    if isinstance(policy, rowwise.UniformOver) and policy.count == len(player.actions):
        return actor_for("uniform", player)
    if isinstance(policy, PolicyTable):
        return DiscreteActor(_from_table(policy, player), player.rng)
    if isinstance(policy, rowwise.Function):
        return DiscreteActor(_from_function(policy, player), player.rng)
    raise InputError(
        f"This policy cannot choose among the {len(player.actions):,} actions of {player.name}. "
        "Give a function, a PPO policy, uniform, always:ACTION"
        + (", or a table of states." if player.observations.are_states else ", or action,prob.")
    )


def _names_a_policy(text: str) -> bool:
    """The other words that `parse` knows refer to the columns of a log."""
    kind = text.partition(":")[0].strip().lower()
    return kind in ("uniform", "always", "rule") or "://" in text or os.access(text, os.F_OK)


@dataclass(frozen=True)
class _FutureLog:
    """What `parse` asks of a log, for one that is yet to be played."""

    player: Player

    @property
    def layout(self) -> Layout:
        seen = self.player.observations
        parts: tuple[str, ...] = ()
        state_columns: tuple[str, ...] = ()
        if seen.are_states:
            parts = seen.aliases or seen.names
            state_columns = parts or ("state",)
        header = pl.DataFrame(schema=[*state_columns, "reward"])
        options = ReadOptions(columns={"state": parts} if parts else None)
        return lay_out(open_tables(header), options)[0]

    @property
    def continuous_actions(self) -> bool:
        return not self.player.actions

    def actions(self) -> pl.Series:
        return pl.Series(self.player.actions, dtype=pl.Int64)


def _fitting(network: NetworkPolicy, player: Player) -> NetworkPolicy:
    observed, played = spaces_of(player.env)
    if (network.observation_space, network.action_space) != (observed, played):
        raise InputError(
            f"{network} does not fit {player.name}, which has {observed} -> {played}. "
            "Use it in the environment it was trained in."
        )
    if not (player.observations.names or player.observations.are_states):
        raise InputError(f"{player.name} shows more numbers than a log has columns for.")
    return network


def _from_table(table: PolicyTable, player: Player) -> Distributions:
    offered = player.actions
    if table.positional and len(table.actions) != len(offered):
        raise InputError(
            f"{table.name} has {len(table.actions):,} columns for the {len(offered):,} actions of "
            f"{player.name}. It must be indexed [state, action], not transposed."
        )
    used = np.flatnonzero(table.prob > 0)
    used = used[np.argsort(table.state[used], kind="stable")]
    actions = _as_offered(table.actions.gather(table.action[used]), player, table.name)
    firsts = np.searchsorted(table.state[used], np.arange(len(table.totals) + 1))

    def of_row(row: int, where: str) -> Distribution:
        if not table.sums_to_one[row]:
            raise table.bad_sum(row, where)
        own = slice(firsts[row], firsts[row + 1])
        return Distribution.of(actions[own], (table.prob[used[own]] / table.totals[row]).tolist())

    if (states := table.states) is None:
        everywhere = of_row(0, "")
        return lambda _, __: everywhere
    if not player.observations.are_states:
        raise InputError(
            f"{table.name} is a table of states, but {player.name} shows "
            f"{player.env.observation_space!s:.200}. Give a function or a PPO policy."
        )
    row_of = {state: row for row, state in enumerate(as_text(states))}

    @cache
    def of_state(seen: Observation) -> Distribution:
        if (state := label(seen)) not in row_of:
            raise InputError(
                f"{table.name} lacks state {state!r}, which {player.name} has reached. "
                f"It has: {listing(states, 10)}."
            )
        return of_row(row_of[state], f" in state {state!r}")

    return lambda seen, _: of_state(seen)


def _continuous_actor(policy: Policy, player: Player) -> Actor:
    parts = math.prod(player.env.action_space.shape or ())
    source = policy.source if isinstance(policy, amounts.Amounts) else None
    if isinstance(source, amounts.Constant):
        action = source.with_parts(parts)[None]
        return AmountsActor(lambda _, __: action, player)
    if isinstance(source, amounts.Computed):
        return AmountsActor(partial(_draws, source, parts, player), player)
    if isinstance(policy, rowwise.Function):
        return DensityActor(partial(_densities, policy, parts, player), player)
    raise _cannot_act(player)


def _cannot_act(player: Player) -> InputError:
    return InputError(
        f"{player.name} has continuous actions: give 'uniform', always:NUMBER, a PPO policy, a "
        "function that returns a PyTorch distribution, or op.rule(...) for the action to take."
    )


def _draws(
    source: amounts.Computed, parts: int, player: Player, seen: Observation, step: int
) -> Array:
    answer = _answer(source.function, source.name, player, seen, step)
    actions = amounts.as_amounts(answer, source.name)
    return np.asarray(amounts.shaped(actions, 1, parts, source.name)[0])


def _densities(
    policy: rowwise.Function, parts: int, player: Player, seen: Observation, step: int
) -> Densities:
    answer = understood(_answer(policy.function, policy.name, player, seen, step))
    if not isinstance(answer, Densities):
        raise _cannot_act(player)
    check_shape(answer, 1, parts, policy.name)
    return answer


def _answer(function: RowFunction, name: str, player: Player, seen: Observation, step: int) -> Any:
    """The function is shown one row at a time: `step`, and what the environment shows."""
    row = player.observations.row(seen, step)
    try:
        return ask(function, row)
    except pl.exceptions.ColumnNotFoundError as error:
        raise InputError(
            f"To act, {name} can read only the columns {listing(row.columns)}: {error}"
        ) from error


def _from_function(policy: rowwise.Function, player: Player) -> Distributions:
    name, count = "the policy function", len(player.actions)
    named = cache(lambda header: _as_offered(keys_of(header), player, f"The answer of {name}"))

    def at(seen: Observation, step: int) -> Distribution:
        given = _answer(policy.function, name, player, seen, step)
        answer = understood(given)
        actions = named(tuple(answer.columns)) if hasattr(answer, "columns") else player.actions
        values = as_array(answer, f"The answer of {name}")
        if values.shape != (1, len(actions)):
            raise InputError(
                f"For one row, {name} gave shape {values.shape}. To act, it must give "
                f"[rows, actions], with the probability of each of the {count:,} actions."
            )
        if policy.in_logs and answer is given:
            values = np.exp(values)
        probs = values[0].tolist()
        total = sum(probs)
        sums_to_one = abs(total - 1) < _SUM_TOLERANCE or within_rounding(
            np.array([total]), np.zeros(len(probs), np.int64), values[0]
        )
        if min(probs) < 0 or not sums_to_one:
            advice = f" {rowwise.IF_LOGARITHMS}" if max(probs) <= 0 and total < 0 else ""
            raise InputError(
                f"The probabilities from {name} sum to {total:.6g}, and the least is "
                f"{min(probs):.6g}. They must lie in [0, 1] and sum to 1.{advice}"
            )
        possible = [i for i, prob in enumerate(probs) if prob > 0]
        return Distribution.of([actions[i] for i in possible], [probs[i] / total for i in possible])

    return lru_cache(_REMEMBERED_ANSWERS)(at) if player.observations.are_states else at


def _as_offered(labels: pl.Series, player: Player, name: str) -> list[int]:
    """The environment's actions that these labels mean."""
    offered = player.actions
    places = match(labels, _FutureLog(player).actions(), name) if len(labels) else np.empty(0, int)
    if (places < 0).any():
        raise InputError(
            f"{name} takes action {labels[int(places.argmin())]!r}, but the actions of "
            f"{player.name} are {offered[0]} to {offered[-1]}."
        )
    return [offered[place] for place in places.tolist()]
