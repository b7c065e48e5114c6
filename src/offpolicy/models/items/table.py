"""Every item that the log or a catalog shows, with its mean description."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from offpolicy.log.catalog import Catalog
from offpolicy.log.labels import Labels, encode, match, positions, stacked
from offpolicy.log.log import Log
from offpolicy.log.rows import Rows
from offpolicy.models.items.descriptions import Block, Described, ItemCode, indicators
from offpolicy.support.arrays import Floats, Ints, divide, sum_by
from offpolicy.support.errors import InputError

# A catalog is for another log if it puts more than this share of logged rows in other groups.
# Fewer may have moved since.
_MOST_DISAGREEING = 0.5
# A block is kept dense once this share of it is filled, since products are then faster.
_DENSE = 0.1


@dataclass(frozen=True)
class Examples:
    """The first row of each item that a sample of the log lacks."""

    items: pl.Series
    places: Ints
    frame: pl.DataFrame

    @staticmethod
    def of(sampled: pl.Series, log: Log) -> "Examples":
        is_new = positions(log.actions.keys, sampled) < 0
        rows = np.flatnonzero(is_new[log.actions.codes])
        items = log.actions.keys.gather(log.actions.codes[rows])
        return Examples(items, log.rows.positions(rows), log.rows.take(rows).portable())._firsts()

    def __add__(self, other: "Examples") -> "Examples":
        frame = pl.concat([self.frame, other.frame], how="vertical_relaxed")
        places = np.concatenate([self.places, other.places])
        return Examples(stacked([self.items, other.items]), places, frame)._firsts()

    def _firsts(self) -> "Examples":
        order = np.argsort(self.places, kind="stable")
        kept = order[self.items.gather(order).is_first_distinct().to_numpy()]
        return Examples(self.items.gather(kept), self.places[kept], self.frame[kept])


@dataclass(frozen=True)
class ItemTable:
    """Arrays are by item, and end with zeros for any item that is not here."""

    keys: pl.Series
    blocks: tuple[Block, ...]
    """As a description's, so those of labels hold each label's chance."""
    rows: Floats
    """How many rows each mean is of. Infinite where the chances are given."""

    @staticmethod
    def of(code: ItemCode, logged: Sequence[Rows], catalog: Catalog | None) -> "ItemTable":
        """The log's rows say more than a catalog's, unless that gives chances."""
        sources = [*logged, *([catalog.rows] if catalog else [])]
        keys, items = _numbered([rows.labels("action") for rows in sources])
        described, size = [*map(code, sources)], len(keys) + 1
        counts = sum_by(np.concatenate(items[: len(logged)]), None, size)
        used = [np.ones(len(each)) for each in items]
        chances: list[Floats | None] = [None] * len(described[0].sizes)
        if catalog and catalog.chances:
            chances[: len(code.columns)] = [catalog.chances[each.name] for each in code.columns]
            items, described, used = items[-1:], described[-1:], used[-1:]
            counts = np.full(size, np.inf)
        elif catalog:
            _check_agrees(code, logged[0], catalog.rows, items, described, size)
            used[-1] = used[-1] * (counts[items[-1]] == 0)

        item, weight = np.concatenate(items), np.concatenate(used)
        means = indicators(item, size, divide(weight, sum_by(item, weight, size)[item])).T
        blocks: list[Block] = [means @ np.concatenate([each.numbers for each in described])]
        for column, (labels, given) in enumerate(zip(described[0].sizes, chances, strict=True)):
            codes = np.concatenate([each.labels[column] for each in described])
            if given is None:
                blocks.append(_compact(means @ indicators(codes, labels)))
            else:
                blocks.append(_compact(indicators(item, size).T @ indicators(codes, labels, given)))
        return ItemTable(keys, tuple(blocks), np.maximum(counts, 1))

    def places(self, keys: pl.Series) -> Ints:
        found = match(keys, self.keys, "the log")
        return np.where(found < 0, len(self.keys), found)


def at(block: Block, rows: Ints, columns: Ints) -> Floats:
    """One entry for each pair."""
    return np.asarray(block[rows, columns], np.float64).ravel()


def _compact(block: sparse.csc_array | sparse.csr_array) -> Block:
    return block.toarray() if block.nnz > _DENSE * np.prod(block.shape) else sparse.csr_array(block)


def _numbered(actions: Sequence[Labels]) -> tuple[pl.Series, list[Ints]]:
    """The distinct items, and each row's place among them. Later sources may spell loosely."""
    keys, places = actions[0].seen.sort(), []
    for labels in actions:
        find = partial(match, labels.keys, source="the log")
        if (is_new := (find(keys) < 0) & labels.present).any():
            both = stacked([keys, labels.keys.filter(is_new)])
            keys = both.gather(np.sort(np.unique(encode(both)[0], return_index=True)[1]))
        places.append(find(keys)[labels.codes])
    return keys, places


def _check_agrees(
    code: ItemCode,
    logged: Rows,
    listed: Rows,
    items: Sequence[Ints],
    described: Sequence[Described],
    size: int,
) -> None:
    row_of = np.full(size, -1)
    row_of[items[-1]] = np.arange(len(listed))
    name, shared = listed.layout.name, np.flatnonzero(row_of[items[0]] >= 0)
    if not len(shared):
        raise InputError(f"{name} has none of the log's items. List those too, spelled alike.")
    for number, column in enumerate(code.columns):
        theirs, ours = described[-1].labels[number], described[0].labels[number][shared]
        pairs = indicators(items[-1], size).T @ indicators(theirs, len(column.known) + 1)
        differs = at(pairs, items[0][shared], ours) == 0
        if differs.mean() > _MOST_DISAGREEING:
            first = int(differs.argmax())
            row = int(row_of[items[0][shared[first]]])
            raise InputError(
                f"{listed.locator(column.name)(row)}: {column.known[int(theirs[row])]!r}, but "
                f"{logged.place(int(shared[first]))} has {column.known[int(ours[first])]!r} for "
                "the same item, and most items differ so. Spell the labels as the log does."
            )
