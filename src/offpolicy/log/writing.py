"""Saving a log so that it means the same when it is read back."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from offpolicy.formats import write_frame
from offpolicy.log.episodes import identifiers
from offpolicy.support.files import PathLike
from offpolicy.support.roles import ROLE_OF, plain_name

if TYPE_CHECKING:
    from offpolicy.log.log import Log

_UNSETTLED = "__propensity__"


def write_log(log: "Log", path: PathLike) -> None:
    frame, roles, settled = log.to_polars(), log.layout.roles, _settled_columns(log)
    if "behavior_prob" not in log.layout.named and any(
        plain_name(name).startswith("propensity") for name in roles.get("behavior_prob", ())
    ):  # What this name means is for whoever reads it to say.
        roles = {role: names for role, names in roles.items() if role != "behavior_prob"}
        frame = frame.rename(dict.fromkeys(log.layout.roles["behavior_prob"], _UNSETTLED))
    # Other columns spelled like a role would be read back in its place, or against it.
    rivals = [
        name
        for name in frame.columns
        if plain_name(name) in ROLE_OF and name not in roles and name not in settled
    ]
    frame = frame.drop(rivals).with_columns(**settled)
    write_frame(frame.rename({_UNSETTLED: "propensity"}, strict=False), path)


def _settled_columns(log: "Log") -> dict[str, pl.Series]:
    episode, step = log.places()
    columns = {}
    if log.ids is not None or log.layout.one_step:
        numbers = pl.Series(log.rows.numbers(log.starts[:-1]))
        columns["episode"] = (numbers if log.ids is None else log.ids).gather(episode)
        columns["step"] = pl.Series(step)
    if role := log.layout.cluster_role:
        columns["cluster"] = identifiers(log.rows, role)
    if log.has("terminated") or log.has("truncated"):
        cut, truncated = log.endings or np.zeros((2, log.episodes), np.bool_)
        is_last = np.append(episode[1:] != episode[:-1], True)
        columns["terminated"] = pl.Series(is_last & ~cut[episode])
        columns["truncated"] = pl.Series(is_last & truncated[episode])
    return columns
