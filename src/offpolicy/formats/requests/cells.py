"""The columns whose cells hold lists, however they are written, as expressions of plain lists."""

import ast
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from offpolicy.formats.table import LINE, Table
from offpolicy.support.errors import InputError
from offpolicy.support.roles import plain_name

# As JSON, Python and NumPy write a list, or as PostgreSQL does.
_LIST = r"(?s)^\s*(\[.*\]|\{[^:]*\})\s*$"
_NO_LIST = r"(?i)^\s*(null|none|nan|n/?a)?\s*$"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_BETWEEN_COMMAS, _BETWEEN_SPACES = rf"{_QUOTED}|[^,\s](?:[^,]*[^,\s])?", rf"{_QUOTED}|\S+"
_NUMPY_SCALAR = r"np\.\w+\(([^()]*)\)|np\.(True|False)_"
_NOT_PYTHON = (ValueError, SyntaxError, RecursionError, MemoryError, TypeError)


class Place(NamedTuple):
    """What a check within a query needs of its table."""

    name: str
    unit: str

    @staticmethod
    def of(table: Table) -> "Place":
        return Place(table.name, table.unit)

    def fault(self, line: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {line}, column {column!r}: {problem}")


class ListColumn(NamedTuple):
    source: str
    """The table's column: this one, or the list of structs of which this is a field."""
    lists: pl.Expr
    is_text: bool = False

    @property
    def is_faulty(self) -> pl.Expr:
        """Whether a cell holds something that is no list."""
        if not self.is_text:
            return pl.lit(False)
        cell = pl.col(self.source)
        return ~(cell.str.contains(_LIST) | cell.str.contains(_NO_LIST)).fill_null(True)


def list_columns(
    place: Place, first: pl.DataFrame, is_named: Callable[[str], bool]
) -> dict[str, ListColumn]:
    """By name. A struct's field goes by its own, unless that is taken or `slots.click` is named."""
    found, fields = {}, []
    for name, dtype in first.schema.items():
        lists = pl.col(name).arr.to_list() if isinstance(dtype, pl.Array) else pl.col(name)
        keys: Iterable[str] = ()
        if isinstance(dtype, pl.List | pl.Array):
            if isinstance(dtype.inner, pl.Struct):
                keys = [field.name for field in dtype.inner.fields]
            else:
                found[name] = ListColumn(name, lists)
        elif dtype == pl.String and _mostly_lists(first[name]):
            if keys := _keys(first[name]):
                lists = _decoded(place, name, keys)
            else:
                found[name] = ListColumn(name, _items(lists), is_text=True)
        fields += [(name, key, lists.list.eval(pl.element().struct.field(key))) for key in keys]
    times = Counter(map(plain_name, [*first.columns, *(key for _, key, _ in fields)]))
    for name, key, lists in fields:
        is_dotted = times[plain_name(key)] > 1 or is_named(f"{name}.{key}")
        found[f"{name}.{key}" if is_dotted else key] = ListColumn(name, lists)
    return found


def with_lists(frame: pl.LazyFrame, lists: Mapping[str, ListColumn]) -> pl.LazyFrame:
    structs = {each.source for each in lists.values()}.difference(lists)
    return frame.with_columns(each.lists.alias(name) for name, each in lists.items()).drop(structs)


def _mostly_lists(cells: pl.Series) -> bool:
    lists = cells.str.contains(_LIST).sum()
    return bool(lists) and 2 * lists >= (~cells.str.contains(_NO_LIST)).sum()


def _items(cell: pl.Expr) -> pl.Expr:
    inner = cell.str.strip_chars().str.slice(1).str.head(-1).str.replace_all(_NUMPY_SCALAR, "$1$2")
    items = (
        pl.when(~cell.str.contains(_LIST))
        .then(None)
        .when(inner.str.contains(",", literal=True))
        .then(inner.str.extract_all(_BETWEEN_COMMAS))
        .otherwise(inner.str.extract_all(_BETWEEN_SPACES))
    )
    item = pl.element()
    unquoted = item.str.strip_chars("\"'")
    return items.list.eval(pl.when(~item.is_in(["null", "None", "NULL"])).then(unquoted))


def _parsed(cell: str) -> list[dict[str, Any]] | None:
    for parse in (json.loads, ast.literal_eval):
        try:
            items = parse(cell.strip())
        except _NOT_PYTHON:
            continue
        if isinstance(items, list) and all(isinstance(item, dict) for item in items):
            return items
    return None


def _keys(cells: pl.Series) -> list[str]:
    """Of the plain values in lists of objects."""
    objects = cells.filter(cells.str.contains(r"^\s*\[\s*\{"))
    items = [item for cell in objects for item in _parsed(cell) or ()]
    nested = {key for item in items for key, its in item.items() if isinstance(its, list | dict)}
    return [*{str(key): None for item in items for key in item if key not in nested}]


def _decoded(place: Place, name: str, keys: Iterable[str]) -> pl.Expr:
    dtype = pl.List(pl.Struct(dict.fromkeys(keys, pl.String)))
    decode = partial(_decode, place, name, dtype)
    return pl.struct(name, LINE).map_batches(decode, dtype, is_elementwise=True)


def _decode(place: Place, name: str, dtype: pl.List, rows: pl.Series) -> pl.Series:
    cells = rows.struct.field(name)
    cells = cells.set(cells.str.contains(_NO_LIST).fill_null(False), None)
    try:
        return cells.str.json_decode(dtype)
    except pl.exceptions.PolarsError:
        pass  # Python's own way of writing them, or a fault to find.
    assert isinstance(dtype.inner, pl.Struct)
    keys, lists = [field.name for field in dtype.inner.fields], []
    for cell, line in zip(cells, rows.struct.field(LINE), strict=True):
        if (items := [] if cell is None else _parsed(cell)) is None:
            raise place.fault(line, name, f"{cell[:60]!r} is not a list of objects.")
        lists.append([{k: None if i.get(k) is None else str(i[k]) for k in keys} for i in items])
    return pl.Series(lists, dtype=dtype)
