"""The query that makes a row of each item in a request's lists, and checks the lists on the way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import polars as pl

from offpolicy.formats.requests.cells import ListColumn, Place, with_lists
from offpolicy.formats.requests.shape import Shape
from offpolicy.formats.table import LINE
from offpolicy.support.errors import counted

_SLOT = "__slot__"


@dataclass(frozen=True)
class Spreading:
    place: Place
    lists: Mapping[str, ListColumn]
    shape: Shape
    made: Mapping[str, str]
    """The columns to add for a request id and a position, by role, where the table has none."""

    def __call__(self, requests: pl.LazyFrame) -> pl.LazyFrame:
        """`requests` has their LINE."""
        shape, shown = self.shape, self.shape.shown_ids
        frame = self._of_equal_lengths(self._as_lists(requests))
        slots = pl.int_ranges(_lengths(shape.lead))
        if shown is not None:
            ids = pl.struct(LINE, offered=shape.lead, shown=shown)
            find = partial(_slots_of, self.place, shape.lead, shown)
            slots = ids.map_batches(find, pl.List(pl.Int64), is_elementwise=True)
        of_slots = [name for name, other in shape.along.items() if other == shown]
        frame = frame.with_columns(slots.alias(_SLOT))
        frame = frame.with_columns(_items_at(pl.col(name), pl.col(_SLOT)) for name in of_slots)
        frame = frame.explode(_SLOT, *shape.along, empty_as_null=True, keep_nulls=True)
        if shown is not None:
            is_flag = shown == shape.roles.get("shown")  # Or else it is the action.
            own = pl.col(_SLOT).is_not_null() if is_flag else pl.col(shape.lead)
            frame = frame.with_columns(own.alias(shown))
        cells = {"request": pl.col(LINE).cast(pl.Int64), "position": pl.col(_SLOT)}
        return frame.with_columns(cells[r].alias(name) for r, name in self.made.items()).drop(_SLOT)

    def _as_lists(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        shape, shown = self.shape, self.shape.shown_ids
        used = {n: each for n, each in self.lists.items() if n in shape.along or n == shown}
        for name, each in used.items():
            if each.is_text and name not in shape.optional:
                cells = pl.struct(LINE, cell=name, is_faulty=each.is_faulty)
                frame = _checked(frame, cells, partial(_check_text, self.place, name))
        frame = with_lists(frame, used)
        # A blank line is no request, unlike one whose lists are empty.
        is_filled = pl.any_horizontal(pl.col(*shape.roles.values()).is_not_null())
        cells = pl.struct(LINE, is_faulty=is_filled & pl.col(shape.lead).is_null())
        frame = _checked(
            frame.filter(is_filled), cells, partial(_check_given, self.place, shape.lead)
        )
        if shown is not None and shown not in self.lists:
            frame = frame.with_columns(pl.concat_list(shown).list.drop_nulls())
        return frame

    def _of_equal_lengths(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        for name, other in self.shape.along.items():
            if name in self.shape.optional:
                fitting = pl.when(_lengths(name) == _lengths(other)).then(name)
                frame = frame.with_columns(_items_at(fitting, pl.int_ranges(_lengths(other))))
            elif name != other:
                theirs = pl.when(pl.col(self.shape.lead).is_not_null()).then(_lengths(other))
                lengths = pl.struct(LINE, ours=_lengths(name), theirs=theirs)
                frame = _checked(frame, lengths, partial(_check_lengths, self.place, name, other))
        return frame


def _lengths(name: str) -> pl.Expr:
    return pl.col(name).list.len().fill_null(0).cast(pl.Int64)


def _items_at(lists: pl.Expr, places: pl.Expr) -> pl.Expr:
    return lists.fill_null([]).list.gather(places, null_on_oob=True)


def _checked(
    frame: pl.LazyFrame, cells: pl.Expr, check: Callable[[pl.DataFrame], None]
) -> pl.LazyFrame:
    """As a filter, a check is made whichever columns are read. Polars may reorder them."""
    return frame.filter(cells.map_batches(partial(_passes, check), pl.Boolean, is_elementwise=True))


def _passes(check: Callable[[pl.DataFrame], None], cells: pl.Series) -> pl.Series:
    check(cells.struct.unnest())
    return pl.repeat(True, len(cells), eager=True)


def _check_text(place: Place, name: str, rows: pl.DataFrame) -> None:
    for line, cell, _ in rows.filter("is_faulty").head(1).rows():
        problem = "is not a list in brackets, as the column's other cells are. Was it cut short?"
        raise place.fault(line, name, f"{cell[:60]!r} {problem}")


def _check_given(place: Place, name: str, rows: pl.DataFrame) -> None:
    for line, _ in rows.filter("is_faulty").head(1).rows():
        advice = "For a request that had no items, write []. If the row is no request, remove it."
        raise place.fault(line, name, f"this cell has no list. {advice}")


def _check_lengths(place: Place, name: str, other: str, rows: pl.DataFrame) -> None:
    for line, ours, theirs in rows.filter(pl.col("ours") != pl.col("theirs")).head(1).rows():
        problem = (
            f"this list has {counted(ours, 'item')}, where {other!r} has {theirs}. Lists that go "
            "together must be equally long: write null for an item that has no value."
        )
        raise place.fault(line, name, problem)


def _slots_of(place: Place, offered: str, shown: str, cells: pl.Series) -> pl.Series:
    """For each candidate, its place among the ids that were shown, if it has one."""
    rows = cells.struct.unnest()
    is_alike = rows["offered"].dtype == rows["shown"].dtype
    ids = pl.col("id") if is_alike else pl.col("id").cast(pl.String).str.strip_suffix(".0")
    slots = rows.select(LINE, id="shown", slot=pl.int_ranges(_lengths("shown")))
    slots = slots.explode("id", "slot", empty_as_null=False, keep_nulls=False).with_columns(ids)
    candidates = rows.select(LINE, id="offered").explode("id", empty_as_null=False)
    found = candidates.with_columns(ids).join(slots, [LINE, "id"], "left", maintain_order="left")
    matches = found.drop_nulls("slot")
    # If there are as many matches as slots, and as many slots among them, each has one.
    if found.height > candidates.height or not len(slots) == len(matches) == matches.n_unique(
        [LINE, "slot"]
    ):
        for line, item, _ in slots.join(matches, [LINE, "id"], "anti").sort(LINE).head(1).rows():
            raise place.fault(line, shown, f"{item!r} is not among the candidates in {offered!r}.")
        line, item, _ = matches.filter(pl.struct(LINE, "id").is_duplicated()).row(0)
        problem = f"is there twice, or twice in {offered!r}, so its slot is unclear."
        raise place.fault(line, shown, f"{item!r} {problem}")
    lengths = _lengths("offered")
    every = pl.lit(found["slot"].implode())
    return rows.select(every.list.slice(lengths.cum_sum() - lengths, lengths)).to_series()
