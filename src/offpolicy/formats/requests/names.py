"""What a header says about ranked lists."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import polars as pl

from offpolicy.formats.header import Columns, columns_for
from offpolicy.formats.table import Table, lists_objects
from offpolicy.support.roles import (
    BEHAVIOR_KINDS,
    REQUEST_NAMES,
    ROLE_OF,
    TARGET_KINDS,
    joined_name,
    plain_name,
)

KINDS = (*BEHAVIOR_KINDS, *TARGET_KINDS)
PLAIN_PROBABILITIES = (
    "behavior_prob",
    "behavior_logp",
    "inverse_prob",
    "target_prob",
    "target_logp",
)

# What columns of lists are called, besides their roles' own spellings and the plurals of those.
_ALSO_CALLED = {
    "request": REQUEST_NAMES,
    "position": ("position", "positions"),
    "shown": ("shown", "shownids", "shownitems"),
    "offered": ("candidates", "candidateids"),
}
_TELLING = {
    *(name for names in _ALSO_CALLED.values() for name in names),
    *(joined_name(kind) + plural for kind in KINDS for plural in ("", "s")),
}


def role_choices(columns: Columns) -> dict[str, bool]:
    """For each role that the user named, whether a column plays it."""
    return {ROLE_OF.get(plain_name(role), plain_name(role)): bool(n) for role, n in columns.items()}


def are_named(columns: Columns) -> bool:
    """Whether the user gave a column a role that only lists have."""
    chosen = role_choices(columns)
    return any(chosen.get(role) for role in ("request", "position", "shown", *KINDS))


def are_declined(columns: Columns) -> bool:
    return role_choices(columns).get("request") is False


def may_hold_lists(header: Iterable[str], columns: Columns) -> bool:
    if are_declined(columns):
        return False
    return are_named(columns) or not _TELLING.isdisjoint(map(joined_name, header))


def may_be_requests(cells: Mapping[Any, Any], columns: Columns) -> bool:
    """The same for a dict of arrays, whose cells may be lists of dicts."""
    if may_hold_lists(cells, columns):
        return True
    return not are_declined(columns) and any(map(holds_objects, cells.values()))


def holds_objects(values: object) -> bool:
    first = values[0] if isinstance(values, list) and values else None
    return isinstance(first, list) and bool(first) and isinstance(first[0], Mapping)


def may_hold_requests(table: Table, columns: Columns) -> bool:
    """Whether its cells are worth a look, by its header and types alone."""
    if table.global_ids or table.numbers_episodes or table.events is not None:
        return False
    if table.nesting == "plain" or are_declined(columns):
        return False
    if table.nesting == "lists of objects" or lists_objects(table.schema):
        return True
    may_be_lists = any(dtype in (pl.List, pl.Array, pl.String) for dtype in table.schema.dtypes())
    return may_be_lists and may_hold_lists(table.schema, columns)


def column_for(role: str, header: Collection[str], columns: Columns) -> str | None:
    """Besides the roles, "offered" stands for a list of the candidates' ids."""
    if role in role_choices(columns):
        return next(iter(columns_for([role], columns, header)), None)
    for name in header:
        spelled = ROLE_OF.get(plain_name(name)) or ROLE_OF.get(plain_name(name).removesuffix("s"))
        if spelled == role or joined_name(name) in _ALSO_CALLED.get(role, ()):
            return name
    return None
