"""JSON Lines, with an object for each row; and one JSON list of such objects."""

import json
import re
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from offpolicy.formats.file import BYTE_ORDER_MARK, File
from offpolicy.formats.header import LABEL_ROLES, Columns, check_names, names_for
from offpolicy.formats.json_faults import JSON_ERRORS, json_fault
from offpolicy.formats.limits import MAX_NESTING
from offpolicy.formats.table import LINE, Table, lists_objects
from offpolicy.formats.text import reencoded, survey
from offpolicy.support.errors import InputError
from offpolicy.support.roles import plain_name

# Python writes these bare, though JSON has no such words. The first branch steps over strings.
_CONSTANT = re.compile(rb'("(?:[^"\\\n]|\\.)*+"?)|(NaN|-?Infinity)')
_MAYBE_CONSTANT = r"[:,\[]\s*(NaN|-?Infinity)\s*[,}\]]"
_TEXT = pl.col("line")
# The values that each type holds exactly.
_VALUES = {
    pl.Int64(): r"-?[0-9]{1,18}",
    pl.Float64(): r"-?[0-9][-+.0-9eE]*",
    pl.Boolean(): "true|false",
    pl.String(): r'"([^"\\]|\\.)*"',
}


def read(file: File, columns: Columns) -> Table:
    seen = survey(file)
    if not seen.plain:
        file = reencoded(file)
    if file.head.lstrip().startswith(b"["):
        return replace(read(_list_as_lines(file), columns), unit="item")
    _check_first_row(file)
    lines = pl.scan_lines(file.data, glob=False).with_row_index(LINE, 1)
    is_blank = ~_TEXT.str.contains(r"\S")
    if not file.remote and file.magic.startswith(BYTE_ORDER_MARK):
        file = _as_strict_json(file)

    types, has_gaps = _types_if_regular(file.head, lines), False
    if types is None:
        has_gaps = _any_line(lines, is_blank)
        if not file.remote and _any_line(lines, _TEXT.str.contains(_MAYBE_CONSTANT)):
            file = _as_strict_json(file)
        types = _all_types(file)
    check_names(file.name, types.names())
    frame = pl.scan_ndjson(_scannable(file), schema=_lossless(types, columns))
    if has_gaps:  # which Polars skips without counting
        frame = pl.concat([frame, lines.filter(~is_blank).select(LINE)], how="horizontal")
    table = Table(file.name, frame, size=seen.size, find_fault=partial(_find_fault, file))
    return replace(table, nesting="lists of objects") if lists_objects(types) else table


def _check_first_row(file: File) -> None:
    first = file.head.lstrip().partition(b"\n")[0]
    if not first:
        raise InputError(f"{file.name} is empty.")
    try:
        pairs = json.loads(first.decode(), object_pairs_hook=tuple)
    except JSON_ERRORS:
        pairs = None
    if not isinstance(pairs, tuple):
        raise InputError(f"{file.name}, {_find_fault(file)}")
    check_names(file.name, [key for key, _ in pairs])


def _any_line(lines: pl.LazyFrame, condition: pl.Expr) -> bool:
    return not lines.filter(condition).head(1).collect(engine="streaming").is_empty()


def _as_strict_json(file: File) -> File:
    content = file.content().removeprefix(BYTE_ORDER_MARK)
    return file.holding(_CONSTANT.sub(lambda match: match[1] or b'"%s"' % match[2], content))


def _types_if_regular(head: bytes, lines: pl.LazyFrame) -> pl.Schema | None:
    """The first rows' keys and types, if all lines keep to them. That is quick to prove."""
    try:
        types = pl.scan_ndjson(head, infer_schema_length=None).collect_schema()
    except pl.exceptions.PolarsError:
        return None
    if not 0 < len(types) <= 50 or not all(dtype in _VALUES for dtype in types.dtypes()):
        return None
    pairs = (f'"{pl.escape_regex(key)}": ?({_VALUES[dtype]}|null)' for key, dtype in types.items())
    row = rf"^\{{(({'|'.join(pairs)})(, ?)?)*\}}$"
    return None if _any_line(lines, ~_TEXT.str.contains(row)) else types


def _all_types(file: File) -> pl.Schema:
    """Every key in the file, since some, such as `truncated`, may first show near its end."""
    try:
        return pl.scan_ndjson(_scannable(file), infer_schema_length=None).collect_schema()
    except pl.exceptions.PolarsError:
        if fault := _find_fault(file):
            raise InputError(f"{file.name}, {fault}") from None
    # Sound JSON, with a key that holds a list in one row and an object in another.
    keys = (key for _, line in file.lines() if line.strip() for key in json.loads(line))
    return pl.Schema(dict.fromkeys(keys, pl.String))


def _lossless(types: pl.Schema, columns: Columns) -> dict[str, Any]:
    """One float among 64-bit ids would round them all. Lists and objects are labels, as text."""
    ids = names_for(LABEL_ROLES, columns)
    return {
        name: dtype
        if dtype in (pl.Int64, pl.Boolean) or (dtype == pl.Float64 and plain_name(name) not in ids)
        else pl.String
        for name, dtype in types.items()
    }


def _scannable(file: File) -> Any:
    """Polars would take brackets in the name of a JSON file for a glob."""
    if isinstance(file.data, bytes | str):
        return file.data
    return re.sub(r"[\[*?]", r"[\g<0>]", str(file.data))


def _list_as_lines(file: File) -> File:
    try:
        items = json.loads(file.content().removeprefix(BYTE_ORDER_MARK).decode())
    except JSON_ERRORS as error:
        line = getattr(error, "lineno", 1)
        raise InputError(f"{file.name}, line {line}: {json_fault(error)}") from None
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict):
            raise InputError(f"{file.name}, item {number}: a row must be an object of columns.")
    return file.holding("\n".join(map(json.dumps, items)).encode())


def _find_fault(file: File) -> str | None:
    for number, line in file.lines():
        if not line.strip():
            continue
        try:
            row = json.loads(line.decode())
            _check_depth(row, MAX_NESTING)
        except JSON_ERRORS as error:
            if line.strip() == b"{":
                return f"line {number}: an object spans lines. Write each row's on one line."
            return f"line {number}: {json_fault(error)}"
        if not isinstance(row, dict):
            return f"line {number}: a row must be an object of columns."
    return None


def _check_depth(value: object, allowed: int) -> None:
    if isinstance(value, dict | list):
        if not allowed:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, allowed - 1)
