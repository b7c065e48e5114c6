"""Minari data sets, read through Minari."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offpolicy.formats.header import Columns, known_names, names_for
from offpolicy.formats.table import Table
from offpolicy.formats.vectors import (
    action_columns,
    are_densities,
    flat_frame,
    state_columns,
    vector_columns,
)
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError, needs_extra
from offpolicy.support.roles import plain_name


def read(folder: Path, columns: Columns) -> Table:
    name = str(folder.parent if folder.name == "data" else folder)
    with needs_extra("minari", "Reading a Minari data set"):
        from minari.dataset.minari_storage import MinariStorage

        try:
            _check_spaces(name, json.loads((folder / "metadata.json").read_bytes()))
            storage = MinariStorage.read(folder)
            return _table(name, storage.get_episodes(range(storage.total_episodes)), columns)
        except (InputError, ModuleNotFoundError):
            raise
        except Exception as error:  # Minari, h5py and pyarrow each have their own, and assert
            raise InputError(f"Minari cannot read {name}: {error!r}. It may be damaged.") from error


def from_dataset(dataset: Any, name: str, columns: Columns) -> Table:
    """A MinariDataset that the user has loaded, and perhaps filtered."""
    return _table(name, map(vars, dataset.iterate_episodes()), columns)


def _check_spaces(name: str, metadata: Mapping[str, Any]) -> None:
    if not (metadata.get("observation_space") and metadata.get("action_space")):
        raise InputError(
            f"{name} does not state its observation and action spaces, so Minari would import "
            "and run the environment that it names. If you trust it, load it with "
            "minari.load_dataset in Python and pass the result as the log."
        )


def _table(name: str, episodes: Iterable[Mapping[str, Any]], columns: Columns) -> Table:
    parts = [_steps_of(episode, names_for(["state"], columns)) for episode in episodes]
    if not parts:
        raise InputError(f"{name} has no episodes.")
    frame = pl.concat(parts, how="diagonal_relaxed", rechunk=True)
    notes = []
    if any(key.startswith("infos/") for key in known_names(columns)):
        notes.append("Minari: an action's infos are those that the step returned (entry t + 1).")
    return Table(name, frame.lazy(), unit="step", notes=tuple(notes), density=are_densities(frame))


def _steps_of(episode: Mapping[str, Any], state_names: set[str]) -> pl.DataFrame:
    steps = len(episode["rewards"])
    states = state_columns(episode["observations"])
    columns = {
        "episode": np.full(steps, episode["id"]),
        "step": np.arange(steps),
        **{name: values[:steps] for name, values in states.items()},
        **action_columns(episode["actions"]),
        "reward": episode["rewards"],
        "terminated": episode["terminations"],
        "truncated": episode["truncations"],
    }
    for name, values in _infos("infos", episode["infos"] or {}):
        # The first entry comes from the reset. It tells of the first state, but of no action.
        if len(values) in (steps, steps + 1):
            columns[name] = (
                values[:steps] if plain_name(name) in state_names else values[len(values) - steps :]
            )
    return flat_frame(columns)


def _infos(path: str, infos: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(infos, Mapping):
        for key, values in infos.items():
            yield from _infos(f"{path}/{key}", values)
        return
    columns = vector_columns(path, infos)
    # Minari's Arrow storage gives a scalar back as a vector of one.
    yield from zip([path] if len(columns) == 1 else columns, columns.values(), strict=True)
