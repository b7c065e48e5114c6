"""RLlib's Parquet recordings: a packed episode in each row, or a step in each row."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from offpolicy.formats.columnar import read_parquet
from offpolicy.formats.file import File
from offpolicy.formats.header import Columns
from offpolicy.formats.limits import MAX_ELEMENTS
from offpolicy.formats.rllib.steps import (
    MULTI_AGENT,
    joined,
    plain_fields,
    steps_of,
    table_of,
    with_one_probability,
)
from offpolicy.formats.table import Table
from offpolicy.formats.vectors import by_key
from offpolicy.support.errors import InputError, listing


def read(file: File, columns: Columns) -> Table:
    table = read_parquet(file, columns)
    types = table.frame.collect_schema()
    if types.get("item") == pl.Binary:
        return with_one_probability(_from_episodes(table), columns)
    if "rewards" not in types:
        raise InputError(
            f"{table.name} is not an RLlib recording, which has a column 'item' or 'rewards'. "
            f"It has {listing(types)}."
        )
    return with_one_probability(_from_steps(table, types), columns)


def _from_steps(table: Table, types: pl.Schema) -> Table:
    if (
        "agent_id" in types
        and table.frame.select(pl.col("agent_id").n_unique()).collect().item() > 1
    ):
        raise InputError(f"{table.name}: {MULTI_AGENT}")
    first = table.frame.head(1).collect()
    plain = [pl.col(field).alias(column) for column, field in plain_fields(types).items()]
    states = _spread(first, "obs", "state", "obs")
    frame = table.frame.select(*plain, *states, *_spread(first, "actions", "action", "action"))
    steps = table_of(table.name, frame, "row", packed=types.get("obs") == pl.String)
    return replace(steps, size=table.size)


def _spread(first: pl.DataFrame, field: str, label: str, prefix: str) -> list[pl.Expr]:
    """A field as one label, or as a column for each element. Text is a pickle, and is left."""
    if field not in first.columns or first.is_empty():
        return []
    values, dtype = pl.col(field), first[field].dtype
    if isinstance(dtype, pl.BaseExtension):  # Ray's tensors, which are lists underneath
        values = values.ext.storage()
        dtype = first.select(values).dtypes[0]
    if dtype.is_numeric():
        return [values.alias(f"{prefix}_0" if dtype.is_float() and field == "obs" else label)]
    if not isinstance(dtype, pl.List | pl.Array) or not dtype.inner.is_numeric():
        return []
    values = values.cast(pl.List(dtype.inner))
    size = first.select(values.list.len()).item() or 0
    elements = range(size if size <= MAX_ELEMENTS else 0)
    return [values.list.get(i, null_on_oob=True).alias(f"{prefix}_{i}") for i in elements]


def _from_episodes(table: Table) -> Table:
    parts = []
    batches = table.frame.select("item").collect_batches()
    for row, packed in enumerate((item for batch in batches for item in batch["item"]), 1):
        try:
            parts.append(steps_of(_as_batch(msgspec.msgpack.decode(packed)), row))
        except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{table.name}, row {row}: this is not an RLlib episode ({error!r})."
            ) from None
        except ValueError as error:
            raise InputError(f"{table.name}, row {row}: {error}") from None
    return table_of(table.name, joined(table.name, parts), "row", packed=False)


def _as_batch(episode: dict[str, Any]) -> dict[str, Any]:
    """The state of a SingleAgentEpisode, which may be one chunk of a longer episode."""
    if "agent_episodes" in episode or episode.get("multi_agent_episode_id") is not None:
        raise ValueError(MULTI_AGENT)
    steps = len(rewards := _buffer(episode["rewards"], None))
    is_last = np.arange(steps) == steps - 1
    first_step, terminated, truncated = (
        _unpacked(episode[key]) for key in ("t_started", "is_terminated", "is_truncated")
    )
    outputs = episode.get("extra_model_outputs") or {}
    return {
        "eps_id": [episode["id_"]] * steps,
        "t": np.arange(steps) + int(first_step),
        "rewards": rewards,
        "terminateds": is_last & bool(terminated),
        "truncateds": is_last & bool(truncated),
        "obs": _buffer(episode["observations"], steps),  # there is one more than actions
        "actions": _buffer(episode["actions"], steps),
        **{key: _buffer(outputs[key], steps) for key in plain_fields(outputs).values()},
    }


def _buffer(buffer: dict[str, Any], steps: int | None) -> Any:
    """A buffer's own steps, which follow those that it keeps from the chunk before."""
    start = _unpacked(buffer["lookback"])

    def own(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: own(part) for key, part in data.items()}
        if isinstance(data, tuple):
            return tuple(map(own, data))
        return data[start:][:steps]

    data = _unpacked(buffer["data"])
    if isinstance(data, list):  # of steps; once an episode is finalized, of a tuple's parts
        data = tuple(data) if buffer["finalized"] else by_key(data)
    return own(data)


def _unpacked(value: Any) -> Any:
    """With msgpack-numpy's arrays rebuilt: only those of numbers, as the others are pickles."""
    if isinstance(value, list):
        return [_unpacked(item) for item in value]
    if not isinstance(value, dict):
        return value
    if b"nd" not in value:
        return {key: _unpacked(item) for key, item in value.items()}
    code = value[b"type"]
    if not isinstance(code, str) or code[1:2] not in ("b", "i", "u", "f") or not code[2:].isdigit():
        raise ValueError("an array holds Python objects as a pickle, which is never opened.")
    array = np.frombuffer(value[b"data"], code)
    return array.reshape(value[b"shape"] if value[b"nd"] else ())[()]
