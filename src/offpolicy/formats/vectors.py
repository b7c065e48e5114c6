"""Observations and actions of RL libraries, as the flat columns of a log."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from offpolicy.formats.limits import MAX_ELEMENTS
from offpolicy.formats.memory import series
from offpolicy.support.arrays import Array
from offpolicy.support.tensors import to_numpy


def vector_columns(prefix: str, values: Any) -> dict[str, Array]:
    """`prefix_0`, `prefix_1`, ... for [rows, elements], and by key for dicts and tuples of such."""
    values = by_key(values)
    if isinstance(values, Mapping | tuple):
        parts = values.items() if isinstance(values, Mapping) else enumerate(values)
        named = (vector_columns(f"{prefix}_{key}", part) for key, part in parts)
        return {name: column for columns in named for name, column in columns.items()}
    try:
        array = to_numpy(values)
    except ValueError:  # sequences of varying length fit no columns
        return {}
    # Sampling does not need images, so they are left out.
    if array.ndim == 0 or array.size == 0 or array.size > MAX_ELEMENTS * len(array):
        return {}
    if array.ndim == 1:
        return {prefix: array}
    flat = array.reshape(len(array), -1)
    return {f"{prefix}_{i}": flat[:, i] for i in range(flat.shape[1])}


def by_key(values: Any) -> Any:
    """A list of dicts as a dict of lists; anything else as it is."""
    if isinstance(values, list) and values and all(isinstance(row, dict) for row in values):
        return {key: [row.get(key) for row in values] for key in values[0]}
    return values


def state_columns(observations: Any) -> dict[str, Array]:
    """`state` for discrete observations, else `obs_0`, `obs_1`, ..."""
    columns = vector_columns("obs", observations)
    if "obs" not in columns:
        return columns
    return {"obs_0" if columns["obs"].dtype.kind == "f" else "state": columns["obs"]}


def action_columns(actions: Any) -> dict[str, Array]:
    return vector_columns("action", actions)


def are_densities(frame: pl.DataFrame | pl.LazyFrame) -> bool:
    """Whether the actions are continuous, so that their probabilities are densities."""
    types = frame.collect_schema().items()
    return any(dtype.is_float() for name, dtype in types if name.startswith("action"))


def flat_frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    """Raises ValueError unless every column is a list or array, and all are equally long."""
    lengths = {
        name: np.size(values) if isinstance(values, np.ndarray) else len(values)
        for name, values in columns.items()
        if isinstance(values, list | np.ndarray)
    }
    if len(lengths) < len(columns) or len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} {lengths.get(name, 'none')}" for name in list(columns)[:20])
        raise ValueError(f"the fields must each have one value for each step, but have: {found}.")
    return pl.DataFrame([series(name, values) for name, values in columns.items()])
