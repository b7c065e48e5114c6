"""A table of requests as a row for each slot or candidate. It stays lazy, and reads in one pass."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from offpolicy.formats.failures import collect, reading
from offpolicy.formats.header import Columns, known_names
from offpolicy.formats.requests import names
from offpolicy.formats.requests.cells import ListColumn, fault, list_columns
from offpolicy.formats.requests.shape import FirstRows, Shape
from offpolicy.formats.table import LINE, Table

# What the columns hold is settled by so many rows.
_FIRST_ROWS = 200
_SLOT = "__slot__"


def with_item_rows(table: Table, columns: Columns, is_needed: Callable[[str], bool]) -> Table:
    """Any other table passes as it is."""
    if (found := _first_rows(table, columns)) is None or (shape := found.shape(is_needed)) is None:
        return table
    first, lists = found.frame, found.lists
    with reading(table):
        frame, roles = _spread(table, lists, shape, columns)
    rows = Table(
        table.name,
        frame,
        unit=table.unit,
        roles=roles,
        notes=table.notes,
        numbers_episodes="request" not in shape.roles
        and "request" not in names.role_choices(columns),
        size=table.size,
        find_fault=table.find_fault,
        has_plain_numbers=True,
        plain_columns=frozenset(table.schema).difference(each.source for each in lists.values()),
        spread_rows=_spread_rows(table, first[shape.lead]),
    )
    return rows if table.is_stored else replace(rows, frame=collect(rows, frame).lazy())


def holds_requests(table: Table, columns: Columns) -> bool:
    first = _first_rows(table, columns)
    return first is not None and first.shape(lambda name: False) is not None


def _first_rows(table: Table, columns: Columns) -> FirstRows | None:
    start = table.frame if table.scan_start is None else table.scan_start(_FIRST_ROWS)
    first = collect(table, _numbered(table, start).head(_FIRST_ROWS))
    lists = list_columns(table, first, known_names(columns))
    if not lists or not names.may_hold_lists([*first.columns, *lists], columns):
        return None
    first = collect(table, _with_lists(first.lazy(), lists).drop(LINE))
    return FirstRows(table.name, first, lists, columns)


def _spread_rows(table: Table, lists: pl.Series) -> float | None:
    """Text is not counted, as its size says enough."""
    if table.unit != "row":
        return None
    items = float(lists.list.len().fill_null(0).clip(1).sum()) / max(len(lists), 1)
    return items * int(collect(table, table.frame.select(pl.len())).item())


def _numbered(table: Table, frame: pl.LazyFrame) -> pl.LazyFrame:
    return frame if LINE in table.schema else frame.with_row_index(LINE, table.first_line)


def _with_lists(frame: pl.LazyFrame, lists: Mapping[str, ListColumn]) -> pl.LazyFrame:
    structs = {each.source for each in lists.values()}.difference(lists)
    return frame.with_columns(**{name: each.lists for name, each in lists.items()}).drop(structs)


def _spread(
    table: Table, lists: Mapping[str, ListColumn], shape: Shape, columns: Columns
) -> tuple[pl.LazyFrame, dict[str, str]]:
    """The rows, and the roles that their columns play."""
    place = Table(table.name, pl.LazyFrame(), unit=table.unit)
    roles = {role: name for role, name in shape.roles.items() if role != "offered"}
    used = {n: each for n, each in lists.items() if n in shape.along or n == shape.shown_ids}
    frame = _numbered(table, table.frame)
    for name, each in used.items():
        if each.is_text and name not in shape.optional:
            cells = pl.struct(LINE, cell=name, is_faulty=each.is_faulty)
            frame = _checked(frame, cells, partial(_check_lists, place, name))
    frame = _with_lists(frame, used)
    # A blank line is no request, unlike one whose lists are empty.
    frame = frame.filter(pl.any_horizontal(pl.col(*shape.roles.values()).is_not_null()))
    if shape.shown_ids is not None and shape.shown_ids not in lists:
        frame = frame.with_columns(pl.concat_list(shape.shown_ids).list.drop_nulls())
    for name, other in shape.along.items():
        if name in shape.optional:
            fitting = pl.when(_lengths(name) == _lengths(other)).then(name)
            every = pl.int_ranges(_lengths(other))
            padded = fitting.fill_null([]).list.gather(every, null_on_oob=True)
            frame = frame.with_columns(padded)
        elif name != other:
            lengths = pl.struct(LINE, ours=_lengths(name), theirs=_lengths(other))
            frame = _checked(frame, lengths, partial(_check_lengths, place, name, other))
    made = {}
    if "request" not in roles:
        made["request"] = pl.col(LINE).cast(pl.Int64)
    slots = pl.int_ranges(_lengths(shape.lead))
    if (shown := shape.shown_ids) is not None:
        find = partial(_slots_of, place, shape.lead, shown)
        ids = pl.struct(LINE, offered=shape.lead, shown=shown)
        slots = ids.map_batches(find, pl.List(pl.Int64), is_elementwise=True)
    frame = frame.with_columns(slots.alias(_SLOT))
    of_slots = [name for name, other in shape.along.items() if other == shown]
    frame = frame.with_columns(
        pl.col(name).fill_null([]).list.gather(pl.col(_SLOT), null_on_oob=True) for name in of_slots
    )
    frame = frame.explode(_SLOT, *shape.along, empty_as_null=True, keep_nulls=True)
    if "position" not in roles and (shown is not None or "shown" not in roles):
        made["position"] = pl.col(_SLOT)
    if shown is not None and shown == roles.get("shown"):
        frame = frame.with_columns(pl.col(_SLOT).is_not_null().alias(shown))
    elif shown is not None:
        frame = frame.with_columns(pl.col(shape.lead).alias(shown))
    if (offered := shape.roles.get("offered")) in shape.along and offered:
        roles.setdefault("action", offered)
    header = frame.collect_schema()
    for role, cells in made.items():
        roles[role] = f"{role}_" if role in header else role
        frame = frame.with_columns(cells.alias(roles[role]))
    chosen = names.role_choices(columns)
    if chosen.get("outcome"):
        roles.pop("reward", None)
    if "reward" in roles:
        roles.pop("outcome", None)
    return frame.drop(_SLOT), {role: name for role, name in roles.items() if role not in chosen}


def _lengths(name: str) -> pl.Expr:
    return pl.col(name).list.len().fill_null(0).cast(pl.Int64)


def _checked(
    frame: pl.LazyFrame, cells: pl.Expr, check: Callable[[pl.DataFrame], None]
) -> pl.LazyFrame:
    """As a filter, a check is made whichever columns are read."""
    return frame.filter(cells.map_batches(partial(_passes, check), pl.Boolean, is_elementwise=True))


def _passes(check: Callable[[pl.DataFrame], None], cells: pl.Series) -> pl.Series:
    check(cells.struct.unnest())
    return pl.repeat(True, len(cells), eager=True)


def _check_lists(table: Table, name: str, rows: pl.DataFrame) -> None:
    for line, cell, _ in rows.filter("is_faulty").head(1).rows():
        problem = "is not a list in brackets, as the column's other cells are. Was it cut short?"
        raise fault(table, line, name, f"{cell[:60]!r} {problem}")


def _check_lengths(table: Table, name: str, other: str, rows: pl.DataFrame) -> None:
    for line, ours, theirs in rows.filter(pl.col("ours") != pl.col("theirs")).head(1).rows():
        raise fault(
            table,
            line,
            name,
            f"this list has {ours} items, where {other!r} has {theirs}. Lists that go together "
            "must be equally long: write null for an item that has no value.",
        )


def _slots_of(table: Table, offered: str, shown: str, cells: pl.Series) -> pl.Series:
    """For each candidate, its place among the ids that were shown, if it has one."""
    rows = cells.struct.unnest().with_row_index("row")
    is_alike = rows["offered"].dtype == rows["shown"].dtype
    ids = pl.col("id") if is_alike else pl.col("id").cast(pl.String).str.strip_suffix(".0")
    candidates, slots = (
        rows.select("row", LINE, id=name, place=pl.int_ranges(_lengths(name)))
        .explode("id", "place", empty_as_null=False, keep_nulls=False)
        .with_columns(ids)
        for name in ("offered", "shown")
    )
    found = slots.join(candidates, ["row", "id"], "left", maintain_order="left")
    problems = {
        f"is not among the candidates in {offered!r}.": pl.col("place_right").is_null(),
        f"is there twice, or twice in {offered!r}, so its slot is unclear.": (
            ~pl.struct("row", "id").is_first_distinct()
        ),
    }
    for problem, is_bad in problems.items():
        for line, item in found.filter(is_bad).select(LINE, "id").head(1).rows():
            raise fault(table, line, shown, f"{item!r} {problem}")
    lengths = rows.select(_lengths("offered")).to_series()
    starts = lengths.cum_sum() - lengths
    flat = pl.repeat(None, candidates.height, dtype=pl.Int64, eager=True)
    flat = flat.scatter(starts.gather(found["row"]) + found["place_right"], found["place"])
    by_row = pl.DataFrame({"row": candidates["row"], "slot": flat}).group_by("row").agg("slot")
    return (
        rows.select("row").join(by_row, "row", "left", maintain_order="left")["slot"].fill_null([])
    )
