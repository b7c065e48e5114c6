"""A catalog: the group and features of items, those that the log never shows among them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from offpolicy.formats import collect, open_table
from offpolicy.formats.bandit_packages import from_dict
from offpolicy.formats.table import LINE
from offpolicy.formats.vectors import vector_columns
from offpolicy.log.item_roles import ITEM_ROLES
from offpolicy.log.layout import Layout
from offpolicy.log.rows import Rows, any_filled
from offpolicy.support.arrays import Floats
from offpolicy.support.errors import InputError, listing
from offpolicy.support.tensors import to_numpy

_EMBED, _CONTEXT = "action_embed", "action_context"


@dataclass(frozen=True)
class Catalog:
    rows: Rows
    """With the log's action and item columns, under the log's names."""
    chances: Mapping[str, Floats] = field(default_factory=dict)
    """Where labels are drawn at random: for each column, each row's chance given its item."""


@dataclass(frozen=True, eq=False)
class ObpItems:
    """What obp's feedback says of every action."""

    count: int
    contexts: Any
    """[action, column], or None."""
    embedding_chances: Any
    """[action, label, column], or None."""


def from_obp(feedback: object) -> tuple[pl.LazyFrame, ObpItems] | None:
    """The log with `action_embed_*` and `action_context_*`. None if this is not obp's feedback."""
    if not isinstance(feedback, Mapping) or "n_actions" not in feedback or "slate_id" in feedback:
        return None
    if (table := from_dict(feedback, "the log")) is None or table.density or not table.one_step:
        return None
    count, contexts = int(feedback["n_actions"]), to_numpy(feedback.get(_CONTEXT))
    actions = to_numpy(feedback.get("action"))
    columns = vector_columns(_EMBED, feedback.get(_EMBED))
    if any(len(column) != len(actions) for column in columns.values()):
        raise InputError(f"The log's {_EMBED} needs one row for each of its rounds.")
    # obp's default is a column for each action, which tells nothing of what they have in common.
    of_actions = vector_columns(_CONTEXT, contexts) if contexts.shape != (count, count) else {}
    if of_actions and (len(contexts) != count or not np.isin(actions, np.arange(count)).all()):
        raise InputError(f"The log's {_CONTEXT} needs one row for each action, counted from 0.")
    columns |= {name: column[actions.astype(np.int64)] for name, column in of_actions.items()}
    frame = table.frame.with_columns(pl.Series(name, each) for name, each in columns.items())
    return frame, ObpItems(count, contexts if of_actions else None, feedback.get("p_e_a"))


def catalog_of(source: Any, layout: Layout) -> Catalog | None:
    """From a file, a frame or obp's feedback, which may say nothing of the columns in use."""
    names = list(dict.fromkeys(layout.columns_of(*ITEM_ROLES)))
    if isinstance(source, ObpItems):
        return _of_obp(source, names, layout)
    if "action" not in layout.roles:
        raise layout.missing("action column for --items", "Name it with --column action=NAME.")
    table = open_table(source, columns=layout.roles, encoding=layout.options.encoding)
    title = table.name if isinstance(source, str | PathLike) else "the table of items"
    frame = collect(table, table.frame)
    header = tuple(name for name in frame.columns if name != LINE)
    own = replace(layout, files=((title, table.first_line, table.unit),), header=header)
    found = {}
    for name in dict.fromkeys([*layout.roles["action"], *names]):
        is_only_action = layout.roles["action"] == (name,)
        if (column := own.find(name) or (own.find("action") if is_only_action else None)) is None:
            raise own.missing(
                f"column {name!r}",
                "It needs a row for each item, with the log's columns "
                f"{listing([*layout.roles['action'], *names])}.",
            )
        found[name] = frame[column].alias(name)
    rows = Rows(pl.DataFrame([*found.values(), *([frame[LINE]] if LINE in frame else [])]), own)
    if not len(rows := rows.take(np.flatnonzero(any_filled(rows, found).to_numpy()))):
        raise own.empty()
    return Catalog(rows)


def _of_obp(items: ObpItems, names: list[str], layout: Layout) -> Catalog | None:
    own = replace(layout, files=(("the log's table of actions", 0, "row"),))
    columns = vector_columns(_CONTEXT, items.contexts)
    if columns.keys() >= set(names):
        return Catalog(Rows(pl.DataFrame({"action": np.arange(items.count), **columns}), own))
    if items.embedding_chances is None or not all(name.startswith(_EMBED) for name in names):
        return None
    chances = np.asarray(to_numpy(items.embedding_chances), np.float64)
    parts = [name for name in layout.header if name.startswith(_EMBED)]
    if chances.ndim != 3 or (len(chances), chances.shape[2]) != (items.count, len(parts)):
        raise InputError(
            f"The log's p_e_a has shape {chances.shape}; it must be [action, label, column of "
            f"{_EMBED}], with {items.count:,} actions and {len(parts)} columns."
        )
    action, label = np.divmod(np.arange(items.count * chances.shape[1]), chances.shape[1])
    rows = Rows(pl.DataFrame({"action": action, **dict.fromkeys(names, label)}), own)
    return Catalog(rows, {name: chances[:, :, parts.index(name)].ravel() for name in names})
