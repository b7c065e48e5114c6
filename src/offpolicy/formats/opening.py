"""Whatever the user calls a log or a policy table, to tables."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from offpolicy.formats import bandit_packages, d3rlpy, memory, recognition, transitions
from offpolicy.formats.currencies import check_one_currency
from offpolicy.formats.decimal_marks import with_plain_text_cells
from offpolicy.formats.encodings import checked_encoding
from offpolicy.formats.failures import explained, reading
from offpolicy.formats.file import File, check_held
from offpolicy.formats.header import Columns
from offpolicy.formats.limits import MAX_POLICY_CELLS
from offpolicy.formats.list_columns import with_observation_columns
from offpolicy.formats.paths import expand
from offpolicy.formats.recognition import FORMATS
from offpolicy.formats.requests.names import may_be_requests, may_hold_lists, may_hold_requests
from offpolicy.formats.rllib import one_hot, rewrites
from offpolicy.formats.table import Table
from offpolicy.formats.text import readable_start
from offpolicy.formats.vw.joining import as_one_log
from offpolicy.support.errors import InputError, listing
from offpolicy.support.files import PathLike
from offpolicy.support.forks import check_fork


def open_tables(
    source: Any,
    *,
    format: str | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
    is_needed: Callable[[str], bool] = lambda name: False,
) -> list[Table]:
    """A log's tables, one for each file or frame. Files are scanned, not read, where they can be.

    `source` is a path, glob, folder or URL, a frame, a dict of arrays, a library's data set, a
    list of these, or a list of row dicts. `format` is one of FORMATS; without it, each file's
    content decides. `columns` maps roles to the user's names, by which a header is found under its
    title. `encoding` is that of the text files that are not UTF-8. Where rows are requests
    with lists in their cells, those that `is_needed` tells must be as long as the others.
    """
    check_fork()
    format, encoding, columns = _checked_format(format), checked_encoding(encoding), columns or {}
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if all(isinstance(item, str | os.PathLike) for item in sources):
        tables = _from_files(expand(sources), format, columns, encoding)
    elif (episodes := d3rlpy.episodes_in(source)) is not None:
        tables = [d3rlpy.from_episodes(episodes, "the log", columns)]
    elif transitions.are_transitions(sources[0], columns):
        tables = [transitions.from_dicts(sources, "the log", columns)]
    elif memory.are_rows(sources, columns) or _are_requests(source, columns):
        tables = [_from_memory(memory.from_rows(sources, "the log"), "the log", columns)]
    elif len(sources) == 1:
        tables = [_from_memory(sources[0], "the log", columns)]
    else:
        numbered = enumerate(sources, 1)
        tables = [_from_memory(item, f"table {i} of the log", columns) for i, item in numbered]
    tables = [with_observation_columns(table, columns) for table in tables]
    check_one_currency(tables, columns)
    tables = [with_plain_text_cells(table, columns) for table in tables]
    return [_with_item_rows(table, columns, is_needed) for table in tables]


def _are_requests(source: Any, columns: Columns) -> bool:
    first = source[0] if isinstance(source, list | tuple) else None
    if not isinstance(first, Mapping) or not may_hold_lists(first, columns):
        return False
    from offpolicy.formats.requests import arrays

    return arrays.is_request(first, columns)


def _with_item_rows(table: Table, columns: Columns, is_needed: Callable[[str], bool]) -> Table:
    if not may_hold_requests(table, columns):
        return table
    from offpolicy.formats.requests import rows

    return rows.with_item_rows(table, columns, is_needed)


def _checked_format(format: object) -> str | None:
    if format is None:
        return None
    if (name := str(format).lower().replace("_", "-")) not in FORMATS:
        raise InputError(f"Unknown format {format!r}. The formats are {listing(FORMATS)}.")
    return name


def open_table(
    source: Any, *, columns: Columns | None = None, encoding: str | None = None
) -> Table:
    """A policy table, from one file or frame."""
    check_fork()
    if not isinstance(source, str | os.PathLike):
        return Table("the policy table", memory.lazy_frame(source, "the policy table"), unit="row")
    files = expand([source])
    if len(files) > 1:
        raise InputError(f"A policy table is one file, but {source} names {len(files)}.")
    table = _from_file(files[0], None, columns or {}, checked_encoding(encoding))
    check_held(table.name, table.size or 0)
    with reading(table):
        most_rows = MAX_POLICY_CELLS // max(len(table.frame.collect_schema()), 1)
        rows = table.frame.head(most_rows + 1).select(pl.len()).collect(engine="streaming").item()
    if rows > most_rows:
        raise InputError(
            f"{table.name} is past the limit of {MAX_POLICY_CELLS:,} cells for a policy table. "
            "Put the policy's probability of each logged action in a column of the log instead."
        )
    return table


def read_predictions(
    path: PathLike, *, first_action: int = 0, events: int | None = None
) -> pl.DataFrame | None:
    """A Vowpal Wabbit predictions file as `event`, `action`, `prob`; None for any other file.

    `event` matches the column of that name in a VW log, and `action` matches the log's numbers
    if `first_action` is that of the log's tables. Given the sum of their `events`, a file that
    was predicted on other data is refused.
    """
    from offpolicy.formats.vw import predictions

    location, *others = expand([path])
    if others or (isinstance(location, Path) and not location.is_file()):
        return None
    with explained(str(location)):
        file = File.at(location)
        if recognition.binary_format(file):
            return None
        return predictions.read(readable_start(file), first_action, events)


def _from_files(
    locations: list[Path | str], format: str | None, columns: Columns, encoding: str | None
) -> list[Table]:
    kept = rewrites.without_repeats(locations)
    tables = as_one_log([_from_file(location, format, columns, encoding) for location in kept])
    if repeats := len(locations) - len(kept):
        note = f"RLlib files left out, as other files repeat all their steps: {repeats:,}."
        tables[0] = replace(tables[0], notes=(*tables[0].notes, note))
    if all(table.global_ids for table in tables):  # which only RLlib has
        return one_hot.with_states(tables)
    return tables


def _from_file(
    location: Path | str, format: str | None, columns: Columns, encoding: str | None
) -> Table:
    with explained(str(location)):
        if isinstance(location, Path) and location.is_dir():
            from offpolicy.formats import minari

            return minari.read(location, columns)
        if format == "minari":
            raise InputError(f"{location} is not in a Minari data set: no metadata.json is there.")
        file = File.at(location, encoding)
        table = recognition.read(file, None if format == "obd" else format, columns)
        return bandit_packages.as_open_bandit(table, required=format == "obd")


def _from_memory(source: Any, name: str, columns: Columns) -> Table:
    if isinstance(source, Mapping) and (table := bandit_packages.from_dict(source, name)):
        return table
    if (episodes := d3rlpy.episodes_in(source)) is not None:
        return d3rlpy.from_episodes(episodes, name, columns)
    if hasattr(source, "iterate_episodes"):
        from offpolicy.formats import minari

        return minari.from_dataset(source, name, columns)
    with explained(name):
        if isinstance(source, Mapping) and may_be_requests(source, columns):
            from offpolicy.formats.requests import arrays

            if requests := arrays.as_requests(source, name, columns):
                return requests
        table = Table(name, memory.lazy_frame(source, name), unit="row")
        return bandit_packages.as_open_bandit(table, required=False)
