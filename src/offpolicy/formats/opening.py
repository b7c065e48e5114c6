"""Whatever the user calls a log or a policy table, to tables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offpolicy.formats import bandit_packages, memory, recognition
from offpolicy.formats.failures import explained
from offpolicy.formats.file import File
from offpolicy.formats.header import Columns
from offpolicy.formats.paths import expand
from offpolicy.formats.recognition import FORMATS
from offpolicy.formats.table import Table
from offpolicy.support.errors import InputError, listing


def open_tables(
    source: Any, *, format: str | None = None, columns: Columns | None = None
) -> list[Table]:
    """A log's tables, one for each file or frame. Files are scanned, not read, where they can be.

    `source` is a path, glob, folder or URL, a frame, a dict of arrays, or a list of these.
    `format` is one of FORMATS; without it, each file's content decides. `columns` maps roles to
    the user's names, by which a header is found under its title.
    """
    if format is not None:
        format = format.lower().replace("_", "-")
        if format not in FORMATS:
            raise InputError(f"Unknown format {format!r}. The formats are {listing(FORMATS)}.")
    columns = columns or {}
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if all(isinstance(item, str | os.PathLike) for item in sources):
        return [_from_file(item, format, columns) for item in expand(sources)]
    if len(sources) == 1:
        return [_from_memory(sources[0], "the log", columns)]
    return [
        _from_memory(item, f"table {i} of the log", columns) for i, item in enumerate(sources, 1)
    ]


def open_table(source: Any, *, columns: Columns | None = None) -> Table:
    """A policy table, from one file or frame."""
    if not isinstance(source, str | os.PathLike):
        return Table("the policy table", memory.lazy_frame(source, "the policy table"), unit="row")
    files = expand([source])
    if len(files) > 1:
        raise InputError(f"A policy table is one file, but {source} names {len(files)}.")
    return _from_file(files[0], None, columns or {})


def as_file(location: Path | str) -> File:
    return File(location, location) if isinstance(location, str) else File.at(location)


def _from_file(location: Path | str, format: str | None, columns: Columns) -> Table:
    with explained(str(location)):
        if isinstance(location, Path) and location.is_dir():
            from offpolicy.formats import minari

            return minari.read(location, columns)
        if format == "minari":
            raise InputError(f"{location} is not in a Minari data set: no metadata.json is there.")
        table = recognition.read(as_file(location), None if format == "obd" else format, columns)
        return bandit_packages.as_open_bandit(table, required=format == "obd")


def _from_memory(source: Any, name: str, columns: Columns) -> Table:
    if isinstance(source, Mapping) and (table := bandit_packages.from_dict(source, name)):
        return table
    with explained(name):
        table = Table(name, memory.lazy_frame(source, name), unit="row")
        return bandit_packages.as_open_bandit(table, required=False)
