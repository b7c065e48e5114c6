"""The Open Bandit Dataset's files, and the dicts that obp and scope-rl keep their logs in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from offpolicy.formats import memory
from offpolicy.formats.table import Table
from offpolicy.formats.vectors import action_columns, state_columns, vector_columns
from offpolicy.support.errors import InputError, listing
from offpolicy.support.tensors import to_numpy

_OPEN_BANDIT_ROLES = {"action": "item_id", "reward": "click", "behavior_prob": "propensity_score"}
_OPEN_BANDIT_COLUMNS = ("position", *_OPEN_BANDIT_ROLES.values())
_SLATE_KEYS = {"n_rounds", "n_unique_action", "pscore_cascade", "pscore_item_position"}


def as_open_bandit(table: Table, *, required: bool) -> Table:
    """The table with its roles settled, if it has the Open Bandit Dataset's header."""
    names = table.frame.collect_schema()
    if all(column in names for column in _OPEN_BANDIT_COLUMNS):
        return replace(table, roles=_OPEN_BANDIT_ROLES, one_step=True)
    if required:
        raise InputError(
            f"An Open Bandit log has the columns {listing(_OPEN_BANDIT_COLUMNS)}, but "
            f"{table.name} has {listing(names)}."
        )
    return table


def from_dict(data: Mapping[Any, Any], name: str) -> Table | None:
    """The table of an obp or scope-rl dict; None for any other."""
    if "step_per_trajectory" in data:
        return _from_scope_rl(data, name)
    if "slate_id" in data and not _SLATE_KEYS.isdisjoint(data):
        from offpolicy.formats import slate_feedback

        return slate_feedback.read(data, name)
    if "n_rounds" in data or ("n_actions" in data and np.ndim(data["n_actions"]) == 0):
        return _from_obp(data, name)
    return None


def _from_obp(data: Mapping[Any, Any], name: str) -> Table:
    columns = _present(data, reward="reward", behavior_prob="pscore", position="position")
    columns |= action_columns(data.get("action")) | vector_columns("context", data.get("context"))
    frame = _with_candidates(memory.from_arrays(columns, name), data)
    continuous = to_numpy(data.get("action")).dtype.kind == "f" and not data.get("n_actions")
    return Table(name, frame.lazy(), unit="row", one_step=True, density=continuous)


def _from_scope_rl(data: Mapping[Any, Any], name: str) -> Table:
    columns = _present(data, reward="reward", behavior_prob="pscore")
    if np.ndim(columns.get("behavior_prob", ())) == 2:  # a density for each dimension of the action
        columns["behavior_prob"] = np.prod(columns["behavior_prob"], axis=1)
    columns |= state_columns(data.get("state")) | action_columns(data.get("action"))
    frame = _with_candidates(memory.from_arrays(columns, name), data)
    steps = data["step_per_trajectory"]
    if not isinstance(steps, int | np.integer) or steps < 1 or frame.height % steps:
        raise InputError(
            f"{name} has {frame.height} rows, which are not whole episodes of "
            f"step_per_trajectory={steps}."
        )
    continuous = data.get("action_type") == "continuous"
    done, notes = np.asarray(data.get("done")), []
    if done.size == frame.height and done.reshape(-1, steps)[:, :-1].any():
        notes.append("As in scope-rl, a trajectory counts in full, even past a step marked done.")
    frame = frame.with_columns(memory.episodes_and_steps(frame.height // int(steps), int(steps)))
    return Table(name, frame.lazy(), unit="row", notes=tuple(notes), density=continuous)


def _present(data: Mapping[Any, Any], **keys: str) -> dict[str, Any]:
    return {column: data[key] for column, key in keys.items() if data.get(key) is not None}


def _with_candidates(frame: pl.DataFrame, data: Mapping[Any, Any]) -> pl.DataFrame:
    count = data.get("n_actions")
    return frame.with_columns(n_candidates=pl.lit(int(count))) if count else frame
