"""A table of requests as a row for each slot or candidate. A file stays lazy."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from offpolicy.formats.failures import collect, reading
from offpolicy.formats.header import Columns, known_names
from offpolicy.formats.requests import names
from offpolicy.formats.requests.cells import Place, list_columns, with_lists
from offpolicy.formats.requests.shape import FirstRows, Shape
from offpolicy.formats.requests.spreading import Spreading
from offpolicy.formats.table import LINE, Spread, Table
from offpolicy.support.roles import plain_name

# What the columns hold is settled by so many rows.
_FIRST_ROWS = 200


def with_item_rows(table: Table, columns: Columns, is_needed: Callable[[str], bool]) -> Table:
    """Any other table passes as it is."""
    first = _first_rows(table, columns, is_needed)
    if first is None or (shape := first.shape(is_needed)) is None:
        return table
    made = {role: f"{role}_" if role in first.frame else role for role in _lacking(shape)}
    spreading = Spreading(Place.of(table), first.lists, shape, made)
    chosen = names.role_choices(columns)
    rows = Table(
        table.name,
        spreading(_numbered(table, table.frame)),
        unit=table.unit,
        roles=_roles(shape, chosen) | {r: name for r, name in made.items() if r not in chosen},
        notes=table.notes,
        numbers_episodes="request" in made and "request" not in chosen,
        size=table.size,
        find_fault=table.find_fault,
        plain_columns=frozenset(table.schema) - {each.source for each in first.lists.values()},
    )
    if not table.is_stored:
        return replace(rows, frame=collect(rows, rows.frame).lazy())
    with reading(table):
        _ = rows.schema
    if table.unit != "row":
        return rows
    lines = int(collect(table, table.frame.select(pl.len())).item())
    items = float(first.frame[shape.lead].list.len().fill_null(0).sum()) / max(len(first.frame), 1)
    return replace(rows, spread=Spread(lines, max(items, 1), partial(_stretch, table, spreading)))


def holds_requests(table: Table, columns: Columns) -> bool:
    first = _first_rows(table, columns, lambda name: False)
    return first is not None and first.shape(lambda name: False) is not None


def _first_rows(
    table: Table, columns: Columns, is_needed: Callable[[str], bool]
) -> FirstRows | None:
    start = table.frame if table.scan_start is None else table.scan_start(_FIRST_ROWS)
    first = collect(table, _numbered(table, start).head(_FIRST_ROWS))
    known = known_names(columns)
    lists = list_columns(Place.of(table), first, lambda n: plain_name(n) in known or is_needed(n))
    if not lists or not names.may_hold_lists([*first.columns, *lists], columns):
        return None
    first = collect(table, with_lists(first.lazy(), lists).drop(LINE))
    return FirstRows(table.name, first, lists, columns)


def _lacking(shape: Shape) -> list[str]:
    """Flags mark one item among the candidates, whose order says nothing."""
    has_flags = "shown" in shape.roles and shape.shown_ids is None
    needed = ["request"] if has_flags else ["request", "position"]
    return [role for role in needed if role not in shape.roles]


def _roles(shape: Shape, chosen: dict[str, bool]) -> dict[str, str]:
    """Those that were found by their spelling, and that the user left open."""
    roles = dict(shape.roles)
    if (offered := roles.pop("offered", None)) is not None and offered in shape.along:
        roles.setdefault("action", offered)
    if chosen.get("outcome"):
        roles.pop("reward", None)
    elif "reward" in roles:
        roles.pop("outcome", None)
    return {role: name for role, name in roles.items() if role not in chosen}


def _numbered(table: Table, frame: pl.LazyFrame) -> pl.LazyFrame:
    return frame if LINE in table.schema else frame.with_row_index(LINE, table.first_line)


def _stretch(table: Table, spreading: Spreading, start: int, stop: int) -> pl.LazyFrame:
    later = replace(table, first_line=table.first_line + start)
    return spreading(_numbered(later, table.frame.slice(start, stop - start)))
