"""Arrays with a line for each step, under the names that D4RL and d3rlpy give them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from offpolicy.formats import memory
from offpolicy.formats.boundaries import Boundaries, boundaries
from offpolicy.formats.header import Columns, check_names, columns_for, known_names, names_for
from offpolicy.formats.limits import check_elements
from offpolicy.formats.table import Table
from offpolicy.formats.vectors import (
    action_columns,
    state_columns,
    vector_columns,
)
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError, listing
from offpolicy.support.roles import plain_name
from offpolicy.support.tensors import to_numpy

ESSENTIAL = ("observations", "actions", "rewards")
LOG_PROBABILITIES = "infos/action_log_probs"

_TERMINATED = ("terminals", "terminations", "terminated", "dones", "done")
# d3rlpy 1 marks both kinds of ending in `episode_terminals`.
_TRUNCATED = ("timeouts", "truncations", "truncated", "episode_terminals")
_NEXT = "next_observations"
_ONE_VALUE = ("rewards", *_TERMINATED, *_TRUNCATED, LOG_PROBABILITIES)
NEEDED = (*ESSENTIAL, *_ONE_VALUE)
"""The arrays that are never left out."""


def are_transitions(data: object, columns: Columns) -> bool:
    """Whether it is such a dict, and not a table whose columns the user has given their roles."""
    if not isinstance(data, Mapping) or "reward" in data:
        return False
    if _lacking(data) or not _shape(data["rewards"]):
        return False
    shapes = {_shape(data.get(key)) for key in ESSENTIAL}
    if any(size > 1 for size in _shape(data["rewards"])[1:]):  # [episode, step]
        return False
    return len(shapes) > 1 or "rewards" not in names_for(["reward", "outcome"], columns)


def from_dicts(pieces: Sequence[Mapping[Any, Any]], name: str, columns: Columns) -> Table:
    """One dict, or several, such as one for each episode. No episode goes on in the next."""
    places = [f"{name}, item {i}" for i in range(1, len(pieces) + 1)] if len(pieces) > 1 else [name]
    found = [_per_step(piece, place) for piece, place in zip(pieces, places, strict=True)]
    arrays, left_out = _joined([each for each, _ in found], places), found[0][1]
    sizes = [len(each["rewards"]) for each, _ in found]
    if not sum(sizes):
        raise InputError(f"{name} has no steps.")
    table = _table(arrays, name, columns, sizes if len(pieces) > 1 else None)
    return with_left_out(table, left_out, "they do not have a line for each step")


def with_left_out(table: Table, names: Sequence[str], reason: str) -> Table:
    if not names:
        return table
    note = f"Arrays left out, as {reason}: {listing(names, 5)}."
    return replace(table, notes=(*table.notes, note))


def _table(
    arrays: Mapping[str, Array], name: str, columns: Columns, sizes: Sequence[int] | None
) -> Table:
    """`sizes` are those of stretches that each end an episode, where the source has such."""
    observed = {key: values for key, values in arrays.items() if _is_under(key, "observations")}
    flags = [
        next((key for key in keys if key in arrays), None) for keys in (_TERMINATED, _TRUNCATED)
    ]
    consumed = {*observed, *flags, "actions", "rewards"}
    others = {
        key: values
        for key, values in arrays.items()
        if key not in consumed and not _is_under(key, _NEXT)
    }
    has_ids = bool(columns_for(["episode"], columns, others))
    follow = [(values, arrays.get(f"next_{key}")) for key, values in observed.items()]
    ends = boundaries(name, arrays, (flags[0], flags[1]), [] if has_ids else follow, sizes)

    found = {
        **({} if has_ids else _ids(ends, columns, others)),
        **_observation_columns(observed),
        **action_columns(_as_actions(arrays["actions"])),
        "reward": arrays["rewards"],
        **ends.flags,
    }
    is_continuous = "action_0" in found and found["action_0"].dtype.kind == "f"
    for key, values in others.items():
        for column, cells in vector_columns(key, _flat_if_narrow(values)).items():
            found.setdefault(column, cells)
    # The user may give a role to an array under its own name.
    named = _named(columns).difference(found)
    found |= {key: arrays[key] for key in arrays if key in consumed and plain_name(key) in named}
    check_names(name, list(found))
    frame = pl.DataFrame([_column(key, values) for key, values in found.items()])

    roles, notes = _roles(arrays.get(LOG_PROBABILITIES), is_continuous)
    return Table(
        name,
        frame.lazy(),
        unit="row",
        roles=roles,
        notes=(*ends.notes, *notes),
        density=is_continuous,
        numbers_episodes=not has_ids,
    )


def _lacking(data: Mapping[Any, Any]) -> list[str]:
    is_observed = any(_is_under(str(key), "observations") for key in data)
    lacking = [key for key in ("actions", "rewards") if _is_absent(data.get(key))]
    return lacking if is_observed else ["observations", *lacking]


def _is_absent(values: Any) -> bool:
    return values is None or isinstance(values, Mapping)


def _per_step(data: Mapping[Any, Any], name: str) -> tuple[dict[str, Array], list[str]]:
    """The arrays that have a line for each step, and the names of those that do not."""
    if not isinstance(data, Mapping):
        raise InputError(f"{name} is not a dict of arrays, as the first is.")
    if lacking := _lacking(data):
        raise InputError(f"{name} has no {listing(lacking)}. It has: {listing(data)}.")
    arrays, left_out = {}, []
    steps = len(_as_array(data["rewards"], "rewards", name))
    for key, values in _flattened(data):
        is_observed = _is_under(key, "observations")
        is_needed = is_observed or key in NEEDED
        shape = _shape(values)
        if is_observed or key == "actions":
            check_elements(f"{name}: {key!r}", shape[1:])
        # An episode's observations may include the one that its last action led to.
        if shape[:1] == (steps,) or (is_observed and shape[:1] == (steps + 1,)):
            arrays[key] = _as_array(values, key, name)[:steps]
        elif is_needed:
            raise InputError(
                f"{name}: {key!r} has shape {shape}, but there are {steps:,} rewards. Each array "
                "needs a line for each step."
            )
        elif shape:
            left_out.append(key)
    for key in arrays.keys() & {*_ONE_VALUE}:
        if arrays[key].size != steps:
            raise InputError(
                f"{name}: {key!r} has shape {arrays[key].shape}, but it needs one value for each "
                "step."
            )
        arrays[key] = arrays[key].reshape(steps)
    return arrays, left_out


def _flattened(data: Mapping[Any, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """Nested dicts as paths, the way HDF5 has them. D4RL's `metadata` holds a policy's weights."""
    for key, values in data.items():
        if isinstance(values, Mapping):
            yield from _flattened(values, f"{above}{key}/")
        elif values is not None and not _is_under(f"{above}{key}", "metadata"):
            yield f"{above}{key}", values


def _is_under(key: str, group: str) -> bool:
    return key.partition("/")[0] == group


def _shape(values: Any) -> tuple[int, ...]:
    """Of an array, or of nested lists as their first items suggest."""
    if isinstance(values, list | tuple):
        return (len(values), *_shape(values[0])) if values else (0,)
    return tuple(getattr(values, "shape", ()))


def _as_array(values: Any, key: str, name: str) -> Array:
    try:
        array = to_numpy(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: the lines of {key!r} differ in length.") from error
    if not array.ndim:
        raise InputError(f"{name}: {key!r} must be an array with a line for each step.")
    return array


def _joined(pieces: Sequence[dict[str, Array]], places: Sequence[str]) -> dict[str, Array]:
    if len(pieces) == 1:
        return pieces[0]
    forms = [{key: values.shape[1:] for key, values in piece.items()} for piece in pieces]
    for form, place in zip(forms, places, strict=True):
        if differing := {key for key, _ in form.items() ^ forms[0].items()}:
            raise InputError(
                f"{place} differs from the first in {listing(sorted(differing))}. All need the "
                "same arrays, with lines of the same shape."
            )
    return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}


def _ids(ends: Boundaries, columns: Columns, others: Mapping[str, Array]) -> dict[str, Array]:
    if ends.starts is None:
        return {}
    episode = np.repeat(np.arange(len(ends.starts) - 1), np.diff(ends.starts))
    if columns_for(["step"], columns, others):
        return {"episode": episode}
    return {"episode": episode, "step": np.arange(len(episode)) - ends.starts[episode]}


def _observation_columns(observed: Mapping[str, Array]) -> dict[str, Array]:
    if "observations" in observed:
        return state_columns(observed["observations"])
    return state_columns({key.partition("/")[2]: values for key, values in observed.items()})


def _as_actions(actions: Array) -> Array:
    """Both libraries may keep discrete actions as floats, and as vectors of one."""
    single = _flat_if_narrow(actions)
    if single.ndim > 1:
        return actions
    if single.dtype.kind != "f":
        return single
    is_whole = ((single == np.floor(single)) & (np.abs(single) < 2**53)).all()
    return single.astype(np.int64) if is_whole else actions


def _flat_if_narrow(values: Array) -> Array:
    return values.reshape(len(values)) if values.size == len(values) else values


def _named(columns: Columns) -> set[str]:
    return known_names(columns) - known_names({})


def _column(name: str, values: Array) -> pl.Series:
    values = _flat_if_narrow(values)
    if values.ndim > 1:
        return pl.Series(name, values.reshape(len(values), -1))
    return memory.series(name, values)


def _roles(logs: Array | None, is_continuous: bool) -> tuple[dict[str, str], tuple[str, ...]]:
    # An environment pays step by step, even if an episode's rewards are all alike.
    roles = {"outcome": ""}
    if logs is None:
        return roles, ()
    if is_continuous and not logs.any():
        note = (
            f"{LOG_PROBABILITIES!r} is 0 throughout, and is taken as never recorded. If the "
            f"density was 1, pass --column behavior_logp={LOG_PROBABILITIES}."
        )
        return roles, (note,)
    return {**roles, "behavior_logp": LOG_PROBABILITIES}, ()
