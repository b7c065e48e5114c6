"""Which format a file is in, judged by its content, and who reads it."""

import re
import struct
from importlib import import_module
from pathlib import PurePosixPath

import polars as pl

from offpolicy.formats.columnar import ARROW_STREAM
from offpolicy.formats.file import File
from offpolicy.formats.header import Columns
from offpolicy.formats.table import Table
from offpolicy.formats.text import readable_start
from offpolicy.formats.vw import recognition as vw
from offpolicy.support.errors import InputError

# Format to module and function. A reader is imported when it is first needed.
_READERS = {
    "csv": ("delimited", "read"),
    "tsv": ("delimited", "read_tabs"),
    "jsonl": ("json_lines", "read"),
    "parquet": ("columnar", "read_parquet"),
    "arrow": ("columnar", "read_arrow"),
    "excel": ("excel", "read"),
    "hdf5": ("array_files", "read_hdf5"),
    "npz": ("array_files", "read_npz"),
    "vw-cb": ("vw.text", "read_cb"),
    "vw-cb-adf": ("vw.text", "read_cb_adf"),
    "vw-ccb": ("vw.slot_text", "read"),
    "vw-slates": ("vw.slot_text", "read"),
    "vw-json": ("vw.json", "read"),
    "dsjson": ("vw.json", "read"),
    "rllib-json": ("rllib.batches", "read"),
    "rllib-parquet": ("rllib.recordings", "read"),
}
FORMATS = (*_READERS, "minari", "obd")

_BY_MAGIC = {
    b"\x89HDF": "hdf5",
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    ARROW_STREAM: "arrow",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
}
_REFUSED = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which could run any code",
    (b"\x93NUMPY",): "a NumPy array, which has no column names",
    (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9"): "compressed by something other than gzip",
    (b"SQLite f",): "an SQLite database",
    (b"%PDF",): "a PDF document",
}
_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".ipc", ".feather"), "arrow"),
    **dict.fromkeys((".xlsx", ".xls"), "excel"),
    **dict.fromkeys((".hdf5", ".h5"), "hdf5"),
    ".npz": "npz",
}
# Both a workbook and a NumPy archive are zip files, which start with their first member's name.
_ZIP_HEADER = struct.Struct("<4s22xH2x")

# JSON under a comment is still JSON, whose reader will say that it has none.
_JSON = re.compile(rb'((#|//|```)[^\n]*\n\s*)*+(\{\s*["}]|\[\s*[{\]])')
# A request with its slots' rewards is no batch of steps.
_RLLIB_JSON = re.compile(
    rb'"type"\s*:\s*"(Sample|MultiAgent)Batch"'
    rb'|^(?!.*"((slot|draw|list)_probs?|positions?|shown\w*|candidates|request_?[iI]d)"\s*:)'
    rb'.*"rewards"\s*:\s*\['
)


def read(file: File, format: str | None, columns: Columns) -> Table:
    if format is not None:
        return _read_as(format, file, columns)
    format = binary_format(file)
    if format is None:
        file = readable_start(file)
        return _read_as(_text_format(file), file, columns)
    table = _read_as(format, file, columns)
    if format == "parquet" and is_recording(table.frame.collect_schema()):
        return _read_as("rllib-parquet", file, columns)
    return table


def is_recording(types: pl.Schema) -> bool:
    return types.get("item") == pl.Binary or {"eps_id", "actions", "rewards"} <= types.keys()


def _read_as(format: str, file: File, columns: Columns) -> Table:
    if format not in (*_BY_MAGIC.values(), "npz", "rllib-parquet"):
        file = readable_start(file)
    elif format == "excel" and file.remote:
        raise InputError(f"Workbooks are read from local files only. Download {file.name} first.")
    module, function = _READERS[format]
    table: Table = getattr(import_module(f"offpolicy.formats.{module}"), function)(file, columns)
    return table


def binary_format(file: File) -> str | None:
    if file.remote:
        return _BY_SUFFIX.get(PurePosixPath(file.name.partition("?")[0]).suffix.lower())
    for magics, what in _REFUSED.items():
        if file.magic.startswith(magics):
            raise InputError(f"{file.name} is {what}. Save the table as CSV or Parquet.")
    if file.magic.startswith(b"PK") and _first_member(file).endswith(b".npy"):
        return "npz"
    return next((name for magic, name in _BY_MAGIC.items() if file.magic.startswith(magic)), None)


def _first_member(file: File) -> bytes:
    with file.open() as stream:
        header = stream.read(_ZIP_HEADER.size).ljust(_ZIP_HEADER.size, b"\0")
        signature, length = _ZIP_HEADER.unpack(header)
        return stream.read(length) if signature == b"PK\x03\x04" else b""


def _text_format(file: File) -> str:
    head = file.head.lstrip()
    if _JSON.match(head):
        if vw.is_json_log(head):
            return "dsjson"
        return "rllib-json" if _RLLIB_JSON.search(head.partition(b"\n")[0]) else "jsonl"
    return vw.text_format(head) or "csv"
