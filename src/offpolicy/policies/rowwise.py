"""Policies that are given row by row: as columns of the log, a function, or a network."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from offpolicy.log import cells
from offpolicy.log.labels import keys_of, match
from offpolicy.log.log import Log
from offpolicy.log.probabilities import ProbabilityColumn, checked
from offpolicy.policies.functions import RowFunction, ask, rows_for
from offpolicy.policies.network import NetworkPolicy
from offpolicy.policies.noise import DRAWS, normal_noise, seed_of
from offpolicy.policies.propensities import ActionDistribution, Propensities
from offpolicy.policies.rounding import within_rounding
from offpolicy.policies.stochastic import Densities, check_shape, understood
from offpolicy.policies.table import check_possible
from offpolicy.policies.tabulate import as_array
from offpolicy.support.arrays import Array, Floats, PairLookup, sum_by
from offpolicy.support.errors import InputError, listing
from offpolicy.support.roles import plain_name

# Rows looked at first for a fraction, which spares nearly every sound column a full pass.
_FIRST_LOOK = 1024
# Sums this near to 1 differ from it by float64's rounding alone, and are left as they are.
_EXACT_SUM = 1e-12
# In float32, the logarithm of a probability of 1 can come out this far above 0.
_ROUNDED_LOGARITHM = 1e-6
IF_LOGARITHMS = "If these are logarithms, wrap the policy in op.log_prob(...)."
_IF_DENSITIES = "If the actions are continuous, pass --density (density=True)."


@dataclass(frozen=True)
class OwnColumn:
    """The probabilities that the log itself records."""

    complete = False

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        column = log.behavior if behavior else log.target
        assert column is not None
        return Propensities.of(column)


@dataclass(frozen=True)
class NamedColumn:
    """A column with the logged action's probability, or its logarithm if the name says so."""

    column: str
    complete = False

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        in_logs = plain_name(self.column).endswith(("logp", "logprob", "log_prob"))
        name = log.rows.named(self.column, "the policy")
        column, locate = log.rows.column(name), log.rows.locator(name)
        if in_logs:
            logs = checked(column, locate, behavior=behavior, in_logs=True, density=False)
            return Propensities.of(ProbabilityColumn(logs, in_logs=True))
        return _of_logged_actions(self, column, locate, log, behavior)

    def either_way(self, role: str) -> str:
        return (
            f"Column {self.column!r} holds whole numbers or labels, which could be actions or "
            f"probabilities. If it is the action to take, pass --{role} choice:{self.column}, or "
            f"use op.rule. If it is the logged action's probability, pass --column "
            f"{role}_prob={self.column} and no --{role}."
        )


@dataclass(frozen=True)
class PrefixedColumns:
    """One column for each action, named by a prefix and the action."""

    prefix: str
    complete = True

    def covers(self, column: str) -> bool:
        return column.strip().casefold().startswith(self.prefix.casefold())

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        used = {name for names in log.layout.roles.values() for name in names}
        names = [name for name in log.layout.header if self.covers(name) and name not in used]
        if not names:
            raise log.layout.missing(
                f"column that starts with {self.prefix!r}", "Check the prefix."
            )
        convert = partial(checked, behavior=False, in_logs=False, density=False)
        matrix = np.stack([log.rows.read(name, convert) for name in names]).T
        actions = keys_of(name.strip()[len(self.prefix) :] for name in names)
        return distributions(matrix, actions, log, f"the columns {listing(names, 5)}", behavior)


@dataclass(frozen=True)
class UniformOverCandidates:
    complete: bool = False
    """The candidates are the actions 0, 1, ..., so every one's probability is known."""

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        counts = log.rows.role("candidates", cells.whole_numbers)
        if counts.min() < 1:
            name = log.layout.roles["candidates"][0]
            advice = "is not a count of actions. Give the number, as in uniform:10."
            cells.refuse(counts < 1, log.rows.column(name), log.rows.locator(name), advice)

        def distribution() -> ActionDistribution:
            sizes, line = np.unique(counts, return_inverse=True)
            actions = np.arange(sizes[-1])
            even = (actions < sizes[:, None]) / sizes[:, None]
            return replace(ActionDistribution.of(pl.Series(actions), even), line=line)

        return Propensities(
            lambda rows: 1 / counts[rows], distribution=distribution if self.complete else None
        )


@dataclass(frozen=True)
class UniformOver:
    count: int
    complete = True

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        chance = np.broadcast_to(1 / self.count, log.steps)

        def distribution() -> ActionDistribution:
            seen = log.actions.seen
            even = ActionDistribution.of(seen, np.full((1, len(seen)), 1 / self.count))
            return replace(even, line=np.broadcast_to(0, log.steps), count=self.count)

        every_action = cache(distribution) if log.has("action") else None
        return Propensities(chance.__getitem__, distribution=every_action, by_state=True)


@dataclass(frozen=True)
class Function:
    """A function from a frame of rows to [rows, actions], [rows] or a distribution."""

    function: RowFunction
    name: str = "the policy function"
    in_logs: bool = False
    complete = True

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        given = ask(self.function, rows_for(self.function, log))
        answer = understood(given)
        if isinstance(answer, Densities):
            return _from_densities(answer, log, self.name, behavior)
        if self.in_logs and answer is given:
            return _from_logarithms(answer, log, self.name, behavior)
        return _from_answer(self, answer, log, behavior)

    def either_way(self, role: str) -> str:
        return (
            f"The answer of {self.name} is whole numbers, booleans or labels, which could be "
            "actions or probabilities. If it is the action to take, wrap it in op.rule(...). If it "
            f"is the logged action's probability, add it to the log as {role}_prob, or give every "
            "action's, as [rows, actions]."
        )


@dataclass(frozen=True, eq=False)
class RowArray:
    """Probabilities for each row of the log, in the order in which it was written."""

    values: Any
    """An array, or a frame whose columns are named by action."""
    in_logs: bool = False
    name = "the policy array"
    complete = True

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        values = in_log_order(_as_numbers(self, self.values, behavior), log)
        if self.in_logs:
            names = getattr(self.values, "columns", None)
            named = (
                values if names is None else pl.DataFrame(values, [*map(str, names)], orient="row")
            )
            return _from_logarithms(named, log, self.name, behavior)
        if hasattr(self.values, "columns"):
            return distributions(values, keys_of(self.values.columns), log, self.name, behavior)
        return _from_answer(self, values, log, behavior)

    def either_way(self, role: str) -> str:
        return (
            "The policy array holds whole numbers, booleans or labels, which could be actions or "
            "probabilities. If it is the action to take, write op.rule(op.by_row(array)). If it is "
            f"the logged action's probability, add it to the log as {role}_prob."
        )


@dataclass(frozen=True)
class Predictions:
    """A Vowpal Wabbit predictions file: event, action, prob."""

    name: str
    frame: pl.DataFrame
    complete = False

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        event = log.rows.read(log.rows.named("event", "matching predictions"), cells.whole_numbers)
        events, actions, prob = (self.frame[c].to_numpy() for c in ("event", "action", "prob"))
        totals = sum_by(events, prob, int(event.max()) + 1)
        if (bad := ~within_rounding(totals, events, prob)[event]).any():
            raise InputError(
                f"{log.rows.place(int(bad.argmax()))}: {self.name} has no probabilities that sum "
                "to 1 for this event. Predict on this same log, with an exploration option."
            )
        action = log.actions.keys.to_numpy()[log.actions.codes]
        width = int(max(actions.max(), action.max())) + 1
        entry = PairLookup(events, actions, (len(totals), width))(event, action)
        logged = np.append(prob, 0.0)[entry] / totals[event]
        if behavior:
            check_possible(logged, log, self.name)
        return Propensities.of(ProbabilityColumn(logged))


@dataclass(frozen=True)
class Network:
    network: NetworkPolicy
    complete = True

    def score(self, log: Log, *, behavior: bool) -> Propensities:
        inputs = {}
        for name in self.network.columns:
            own = log.layout.roles.get(name, (name,))[0]
            column = log.rows.named(own, "the trained policy")
            inputs[name] = log.rows.read(column, cells.finite_numbers)
        observed = pl.DataFrame(inputs)
        log_probs = self.network.log_probabilities(observed)
        if not self.network.discrete:
            draws = cache(partial(self._draws, observed, log))
            return Propensities(log_probs.__getitem__, in_logs=True, draws=draws)
        actions = pl.Series(self.network.actions)
        return distributions(np.exp(log_probs), actions, log, "the trained policy", behavior)

    def _draws(self, observed: pl.DataFrame, log: Log) -> Floats:
        means, spread = self.network.means(observed), np.exp(self.network.log_std)
        return means[:, None] + spread * normal_noise(log, means.shape[1])


def check_length(shape: tuple[int, ...], log: Log) -> None:
    if shape[0] != log.rows.frame.height:
        raise InputError(
            f"An array of shape {shape} needs one entry for each of the log's "
            f"{log.rows.frame.height:,} rows, or else a state column to be indexed by."
        )


def in_log_order(values: Array, log: Log) -> Array:
    """An array with one entry for each row as written, rearranged like the log's rows."""
    check_length(values.shape, log)
    values = values if log.rows.order is None else values[log.rows.order]
    if values.ndim < 3:
        return values
    # The Open Bandit Pipeline's [round, action, position].
    position: Array | int = 0
    if values.shape[2] > 1:
        position = log.rows.read(log.rows.named("position", "this array"), cells.whole_numbers)
        if np.min(position) < 0 or np.max(position) >= values.shape[2]:
            raise InputError(f"An array of shape {values.shape} needs positions counted from 0.")
    return values[np.arange(len(values)), :, position]


def by_action(answer: Any, log: Log, name: str) -> tuple[Array, pl.Series | None]:
    """A function's answer as an array with the log's rows, and the actions of its columns."""
    values = as_array(answer, f"The answer of {name}")
    if values.ndim not in (1, 2) or len(values) != log.steps:
        raise InputError(
            f"For {log.steps:,} rows, {name} gave shape {values.shape}; "
            "it must be [rows, actions], or [rows] for the logged actions."
        )
    if values.ndim == 1:
        return values, None
    if hasattr(answer, "columns"):
        return values, keys_of(answer.columns)
    actions = pl.Series(np.arange(values.shape[1]))
    if (match(log.actions.seen, actions, name) < 0).any():
        raise InputError(
            f"The columns of {name} are actions 0 to {len(actions) - 1}, but the log's are "
            f"{listing(log.actions.seen, 10)}. Give a frame whose columns are named by action, or "
            "use op.rule if it gives the action to take."
        )
    return values, actions


def is_whole(values: Array) -> bool:
    if values.dtype.kind != "f":
        return True
    return all((each == np.floor(each)).all() for each in (values[:_FIRST_LOOK], values))


def _role(behavior: bool) -> str:
    return "behavior" if behavior else "target"


def _as_numbers(policy: Function | RowArray, answer: Any, behavior: bool) -> Array:
    try:
        return as_array(answer, f"The answer of {policy.name}")
    except InputError:
        is_sequence = hasattr(answer, "__len__") and not hasattr(answer, "columns")
        if is_sequence and isinstance(next(iter(answer), None), str):
            raise InputError(policy.either_way(_role(behavior))) from None
        raise


def _from_answer(
    policy: Function | RowArray, answer: Any, log: Log, behavior: bool
) -> Propensities:
    name = policy.name
    if not hasattr(answer, "columns"):
        answer = _as_numbers(policy, answer, behavior)
    if np.ndim(answer) == 2 and _has_vector_actions(log):
        raise InputError(
            f"The log's actions are continuous, and {name} gave shape {np.shape(answer)}. If that "
            "is the action to take, wrap it in op.rule(...). A density has shape [rows]."
        )
    values, actions = by_action(answer, log, name)
    if actions is not None and len(actions) == 1 and is_whole(values) and (values != 1).any():
        raise InputError(policy.either_way(_role(behavior)))
    if actions is not None:
        return distributions(values, actions, log, name, behavior)
    column, locate = pl.Series("NAME", values), locator(log, name)
    if values.min() < 0 and not is_whole(values):
        advice = f"is negative. {IF_LOGARITHMS} If they are actions, wrap it in op.rule(...)."
        cells.refuse(values < 0, column, locate, advice)
    return _of_logged_actions(policy, column, locate, log, behavior)


def locator(log: Log, name: str) -> cells.Locate:
    """Places a policy's answer for a row."""
    return lambda row: f"{log.rows.place(row)}, from {name}"


def _has_vector_actions(log: Log) -> bool:
    return log.layout.density or (not log.has("action") and bool(log.layout.action_parts))


def _from_logarithms(answer: Any, log: Log, name: str, behavior: bool) -> Propensities:
    values = as_array(answer, f"The answer of {name}")
    if values.shape == (log.steps, 1):
        answer = values = values[:, 0]
    if values.ndim == 2 and _has_vector_actions(log):
        raise InputError(
            f"The log's actions are continuous, and {name} gave shape {values.shape}. A log "
            "density has shape [rows]: sum it over the parts of an action."
        )
    values, actions = by_action(answer, log, name)
    if actions is not None:
        with np.errstate(over="ignore"):
            return distributions(np.exp(values), actions, log, name, behavior)
    column, locate = pl.Series(values), locator(log, name)
    if log.layout.has_plain_probabilities and (above := values > _ROUNDED_LOGARITHM).any():
        advice = f"is above 0, so it is not the logarithm of a probability. {_IF_DENSITIES}"
        cells.refuse(above, column, locate, advice)
    logs = checked(column, locate, behavior=behavior, in_logs=True, density=True)
    return Propensities.of(ProbabilityColumn(logs, in_logs=True))


def _from_densities(densities: Densities, log: Log, name: str, behavior: bool) -> Propensities:
    if log.layout.has_plain_probabilities:
        raise InputError(
            f"The log has probabilities of discrete actions, but {name} gave a distribution "
            f"of amounts. {_IF_DENSITIES}"
        )
    parts = log.action_vectors.shape[1]
    check_shape(densities, log.steps, parts, name)
    scored = _from_logarithms(densities.log_density(log.action_vectors), log, name, behavior)

    def draws() -> Floats:
        noise = partial(normal_noise, log, parts)
        return densities.as_played(densities.draws(DRAWS, noise, seed_of(log)))

    return replace(scored, draws=cache(draws))


def _of_logged_actions(
    policy: NamedColumn | Function | RowArray,
    column: pl.Series,
    locate: cells.Locate,
    log: Log,
    behavior: bool,
) -> Propensities:
    try:
        values = checked(
            column, locate, behavior=behavior, in_logs=False, density=log.layout.density
        )
    except InputError as error:
        if column.null_count() or not is_whole(cells.parse_numbers(column).drop_nulls().to_numpy()):
            raise
        raise InputError(f"{error} {policy.either_way(_role(behavior))}") from None
    return Propensities.of(ProbabilityColumn(values))


def distributions(
    matrix: Array, actions: pl.Series, log: Log, name: str, behavior: bool
) -> Propensities:
    if actions.null_count() or actions.is_duplicated().any():
        raise InputError(f"The actions of {name} are not distinct labels: {listing(actions)}.")
    totals = np.einsum("ra->r", matrix, dtype=np.float64)
    doubtful = np.flatnonzero(~(np.abs(totals - 1) <= _EXACT_SUM))
    row_of = np.repeat(np.arange(len(doubtful)), matrix.shape[1])
    bad = doubtful[~within_rounding(totals[doubtful], row_of, matrix[doubtful].ravel())]
    if len(bad) or matrix.min() < 0:
        row = int(bad[0] if len(bad) else matrix.min(axis=1).argmin())
        advice = f" {IF_LOGARITHMS}" if matrix.max() <= 0 and totals[row] < 0 else ""
        raise InputError(
            f"{log.rows.place(row)}: the probabilities from {name} sum to {totals[row]:.6g}, and "
            f"the least is {matrix[row].min():.6g}. They must lie in [0, 1] and sum to 1.{advice}"
        )
    probs = matrix / totals[:, None] if len(doubtful) else matrix
    column = match(log.actions.keys, actions, name)[log.actions.codes]
    logged = np.where(column >= 0, probs[np.arange(len(probs)), column], 0.0)
    if behavior:
        check_possible(logged, log, name)
    return Propensities.of(ProbabilityColumn(logged), ActionDistribution.of(actions, probs))
