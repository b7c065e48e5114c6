"""Parquet and Arrow files, which bring their own names and types."""

from pathlib import Path

import polars as pl

from offpolicy.formats.file import File
from offpolicy.formats.header import Columns
from offpolicy.formats.table import Table

ARROW_STREAM = b"\xff\xff\xff\xff"


def read_parquet(file: File, columns: Columns) -> Table:
    file = file.gunzipped()
    # Folders such as day=3/ hold a column that the files inside them leave out.
    partitioned = not isinstance(file.data, bytes) and "=" in str(Path(file.name).parent)
    return _table(file, pl.scan_parquet(file.data, glob=False, hive_partitioning=partitioned))


def read_arrow(file: File, columns: Columns) -> Table:
    file = file.gunzipped()
    if not file.remote and file.magic.startswith(ARROW_STREAM):
        return Table(file.name, pl.read_ipc_stream(file.content()).lazy(), unit="row")
    return _table(file, pl.scan_ipc(file.data, glob=False))


def _table(file: File, frame: pl.LazyFrame) -> Table:
    frame.collect_schema()  # so that a damaged file fails here, under its own name
    return Table(file.name, frame, unit="row", size=file.stored_size)
