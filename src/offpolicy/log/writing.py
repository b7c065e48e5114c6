"""Saving a log so that it means the same when it is read back."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from offpolicy.formats import write_frame
from offpolicy.log.episodes import Episodes, identifiers
from offpolicy.log.layout import NO_ROLE, Layout
from offpolicy.log.rewards import Repeats
from offpolicy.log.rows import Rows
from offpolicy.support.arrays import Array, Flags
from offpolicy.support.files import PathLike
from offpolicy.support.roles import (
    ROLE_OF,
    WRITTEN_COUNT,
    WRITTEN_LISTS,
    plain_name,
)

if TYPE_CHECKING:
    from offpolicy.log.lists import Lists

_UNSETTLED = "__propensity__"
# The roles for which a log can be refused until the user says that no column plays them.
_ASKED_ABOUT = {
    *("episode", "step", "terminated", "truncated", "sample_weight", "count", "cluster"),
    *("request", "position", "shown"),
}


def write_log(
    frame: pl.DataFrame,
    episodes: Episodes,
    rewards: Array,
    endings: tuple[Flags, Flags] | None,
    path: PathLike,
) -> None:
    """`frame` has the episodes' rows in order, with a column under the name of each role."""
    layout = episodes.rows.layout
    roles, settled = dict(layout.roles), _settled_columns(episodes, endings)
    if "behavior_prob" not in layout.named and any(
        plain_name(name).startswith("propensity") for name in roles.get("behavior_prob", ())
    ):  # What this name means is for whoever reads it to say.
        frame = frame.rename(dict.fromkeys(roles.pop("behavior_prob"), _UNSETTLED))
    frame = _outright(frame, layout, set(roles), settled, Repeats.of(rewards, episodes.starts))
    write_frame(frame.rename({_UNSETTLED: "propensity"}, strict=False), path)


def write_lists(frame: pl.DataFrame, requests: Episodes, lists: "Lists", path: PathLike) -> None:
    layout, name = requests.rows.layout, next(iter(lists.rewards))
    repeats = Repeats() if name in layout.outcomes else lists.repeats(name)
    roles = layout.roles.keys() - {"episode"}
    frame = _outright(frame, layout, roles, _shared_columns(requests.rows), repeats)
    write_frame(frame.with_columns(pl.lit(1).alias(WRITTEN_LISTS)), path)


def _outright(
    frame: pl.DataFrame,
    layout: Layout,
    roles: set[str],
    settled: dict[str, pl.Series],
    repeats: Repeats,
) -> pl.DataFrame:
    """With the settled columns, and with marks for the roles that no column plays."""
    kept = {*roles, *settled, "outcome"}
    if layout.roles["reward"][0] in layout.outcomes:
        kept.remove("reward")
    # Other columns spelled like a role would be read back in its place, or against it.
    rivals = [name for name in frame.columns if plain_name(name) in ROLE_OF and name not in kept]
    declined = _declined(layout) | ({"outcome"} if repeats.is_like_an_outcome else set())
    marks = {NO_ROLE + role: pl.lit(1) for role in sorted(declined - settled.keys())}
    return frame.drop(rivals).with_columns(**settled, **marks)


def _shared_columns(rows: Rows) -> dict[str, pl.Series]:
    """Those that episodes and requests alike must settle."""
    layout, columns = rows.layout, {}
    if "count" in layout.roles:
        columns[WRITTEN_COUNT] = rows.column(layout.roles["count"][0])
    if "candidates" in layout.roles:
        columns["n_candidates"] = rows.column(layout.roles["candidates"][0])
    if role := layout.cluster_role:
        columns["cluster"] = identifiers(rows, role)
    return columns


def _settled_columns(
    episodes: Episodes, endings: tuple[Flags, Flags] | None
) -> dict[str, pl.Series]:
    rows, layout = episodes.rows, episodes.rows.layout
    episode, step = episodes.places()
    columns = {}
    if episodes.ids is not None or layout.one_step:
        numbers = pl.Series(rows.numbers(episodes.starts[:-1]))
        columns["episode"] = (numbers if episodes.ids is None else episodes.ids).gather(episode)
        columns["step"] = pl.Series(step)
    columns |= _shared_columns(rows)
    if layout.ending_roles:
        cut, truncated = endings or np.zeros((2, len(episodes.starts) - 1), np.bool_)
        is_last = np.append(episode[1:] != episode[:-1], True)
        columns["terminated"] = pl.Series(is_last & ~cut[episode])
        columns["truncated"] = pl.Series(is_last & truncated[episode])
    return columns


def _declined(layout: Layout) -> set[str]:
    """The roles that the file must say no column plays, lest its reader be asked again."""
    declined = _ASKED_ABOUT & layout.declined
    # Either way, ids that were accounted for would be back among the unused columns.
    if (layout.one_step and layout.unused()) or len(layout.roles.get("episode", ())) > 1:
        declined.add("cluster")
    return declined
