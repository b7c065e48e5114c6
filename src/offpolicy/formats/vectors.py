"""Observations and actions of RL libraries, as the flat columns of a log."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offpolicy.support.arrays import Array

# Longer observations are images or the like. Sampling does not need them, so they are left out.
MAX_ELEMENTS = 1024


def vector_columns(prefix: str, values: Any) -> dict[str, Array]:
    """`prefix_0`, `prefix_1`, ... for [rows, elements], and by key for dicts and tuples of such."""
    if isinstance(values, Mapping | tuple):
        parts = values.items() if isinstance(values, Mapping) else enumerate(values)
        named = (vector_columns(f"{prefix}_{key}", part) for key, part in parts)
        return {name: column for columns in named for name, column in columns.items()}
    array = np.asarray(values)
    if array.ndim == 1:
        return {prefix: array}
    if array.ndim == 0 or array.size == 0 or array[0].size > MAX_ELEMENTS:
        return {}
    flat = array.reshape(len(array), -1)
    return {f"{prefix}_{i}": flat[:, i] for i in range(flat.shape[1])}


def state_columns(observations: Any) -> dict[str, Array]:
    """`state` for discrete observations, else `obs_0`, `obs_1`, ..."""
    columns = vector_columns("obs", observations)
    if "obs" not in columns:
        return columns
    return {"obs_0" if columns["obs"].dtype.kind == "f" else "state": columns["obs"]}


def action_columns(actions: Any) -> dict[str, Array]:
    return vector_columns("action", actions)
