"""d3rlpy's episodes: as objects, in a replay buffer, or as the file that `dump` writes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offpolicy.formats import transitions
from offpolicy.formats.header import Columns
from offpolicy.formats.table import Table
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError

_FIELDS = (*transitions.ESSENTIAL, "terminated")
# An episode's field, or one array of an observation that is a tuple.
_DUMPED = re.compile(r"(observations|actions|rewards|terminated)_(\d{1,12})(?:_(\d{1,12}))?")


def episodes_in(source: object) -> Sequence[Any] | None:
    """The episodes of a replay buffer, or a list of them or a single one; else None."""
    if _is_buffer(source):
        return list(source.episodes)  # type: ignore[attr-defined]
    items = source if isinstance(source, list | tuple) else [source]
    is_episode = bool(items) and hasattr(type(items[0]), "transition_count")
    return items if is_episode and not _is_buffer(items[0]) else None


def _is_buffer(source: object) -> bool:
    return hasattr(type(source), "sample_transition_batch")


def from_episodes(episodes: Sequence[Any], name: str, columns: Columns) -> Table:
    for number, episode in enumerate(episodes, 1):
        if not all(hasattr(episode, field) for field in _FIELDS):
            raise InputError(f"{name}, item {number}: this is not an episode of d3rlpy 2.")
    return _table(
        [{key: getattr(each, key) for key in _FIELDS} for each in episodes], name, columns
    )


def is_dump(arrays: Mapping[str, Array]) -> bool:
    return "num_episodes" in arrays and "rewards_0" in arrays


def from_dump(arrays: Mapping[str, Array], name: str, columns: Columns) -> Table:
    episodes: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, values in arrays.items():
        if not (match := _DUMPED.fullmatch(key)):
            continue
        field, number, part = match.groups()
        episodes[int(number)][field if part is None else f"{field}/{int(part)}"] = values
    stated = arrays["num_episodes"].ravel().tolist()
    is_whole = stated == [len(episodes)] and max(episodes) == len(episodes) - 1
    if not is_whole or not all(_has_every_field(each) for each in episodes.values()):
        raise InputError(f"{name} lacks some of its episodes' arrays. It may be damaged.")
    return _table([episodes[number] for number in range(len(episodes))], name, columns)


def _has_every_field(episode: Mapping[str, Any]) -> bool:
    return {key.partition("/")[0] for key in episode} == {*_FIELDS}


def _table(episodes: Sequence[Mapping[str, Any]], name: str, columns: Columns) -> Table:
    if not episodes:
        raise InputError(f"{name} has no episodes.")
    return transitions.from_dicts([_as_steps(each) for each in episodes], name, columns)


def _as_steps(episode: Mapping[str, Any]) -> dict[str, Any]:
    steps = {key: values for key, values in episode.items() if key != "terminated"}
    if isinstance(observed := steps.get("observations"), list | tuple):
        steps["observations"] = dict(enumerate(observed))
    # d3rlpy does not say whether an episode that did not terminate ran out of time.
    steps["terminals"] = np.zeros(len(np.atleast_1d(steps["rewards"])), np.bool_)
    steps["terminals"][-1:] = bool(np.any(episode["terminated"]))
    return steps
