"""JSON Lines, with an object for each row; and one JSON list of such objects."""

import json
import re
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from offpolicy.formats.failures import explained
from offpolicy.formats.file import BYTE_ORDER_MARK, File
from offpolicy.formats.header import LABEL_ROLES, Columns, check_names, names_for
from offpolicy.formats.json_faults import JSON_ERRORS, json_fault
from offpolicy.formats.limits import MAX_NESTING
from offpolicy.formats.table import LINE, Table
from offpolicy.formats.text import reencoded, survey
from offpolicy.support.errors import InputError
from offpolicy.support.roles import plain_name

# Python writes these bare, though JSON has no such words. The first branch steps over strings.
_CONSTANT = re.compile(rb'("(?:[^"\\\n]|\\.)*+"?)|(NaN|-?Infinity)')
_MAYBE_CONSTANT = r"[:,\[]\s*(NaN|-?Infinity)\s*[,}\]]"


def read(file: File, columns: Columns) -> Table:
    seen = survey(file)
    if not seen.plain:
        file = reencoded(file)
    if file.head.lstrip().startswith(b"["):
        return replace(read(_list_as_lines(file), columns), unit="item")
    if not file.head.strip():
        raise InputError(f"{file.name} is empty.")

    text = pl.col("line")
    lines = pl.scan_lines(file.data, glob=False).with_row_index(LINE, 1)
    is_blank = ~text.str.contains(r"\S")
    has_gaps, has_constants = (
        lines.select(gaps=is_blank.any(), constants=text.str.contains(_MAYBE_CONSTANT).any())
        .collect(engine="streaming")
        .row(0)
    )
    if not file.remote and (has_constants or file.magic.startswith(BYTE_ORDER_MARK)):
        content = file.content().removeprefix(BYTE_ORDER_MARK)
        file = file.holding(_CONSTANT.sub(lambda match: match[1] or b'"%s"' % match[2], content))

    find_fault = partial(_find_fault, file)
    with explained(file.name, find_fault):
        frame = pl.scan_ndjson(_scannable(file), schema=_schema(file, columns))
    if has_gaps:  # which Polars skips without counting
        frame = pl.concat([frame, lines.filter(~is_blank).select(LINE)], how="horizontal")
    return Table(file.name, frame, size=seen.size, find_fault=find_fault)


def _scannable(file: File) -> Any:
    """Polars would take brackets in the name of a JSON file for a glob."""
    if isinstance(file.data, bytes | str):
        return file.data
    return re.sub(r"[\[*?]", r"[\g<0>]", str(file.data))


def _schema(file: File, columns: Columns) -> dict[str, Any]:
    """Every key in the file, since some, such as `truncated`, may first show near its end."""
    first = file.head.lstrip().partition(b"\n")[0]
    try:
        check_names(file.name, [key for key, _ in json.loads(first, object_pairs_hook=list)])
    except InputError:
        raise
    except (*JSON_ERRORS, TypeError):
        raise InputError(f"{file.name}, {_find_fault(file)}") from None
    try:
        types = pl.scan_ndjson(_scannable(file), infer_schema_length=None).collect_schema()
    except pl.exceptions.PolarsError:
        if _find_fault(file):
            raise
        # Sound JSON, with a key that holds a list in one row and an object in another.
        keys = (key for _, line in file.lines() if line.strip() for key in json.loads(line))
        types = pl.Schema(dict.fromkeys(keys, pl.String))
    check_names(file.name, types.names())
    ids = names_for(LABEL_ROLES, columns)
    # One float among 64-bit ids would round them all. Lists and objects become labels as text.
    return {
        name: dtype
        if dtype in (pl.Int64, pl.Boolean) or (dtype == pl.Float64 and plain_name(name) not in ids)
        else pl.String
        for name, dtype in types.items()
    }


def _list_as_lines(file: File) -> File:
    try:
        items = json.loads(file.content())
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
