"""Which format a file is in, judged by its content, and who reads it."""

import re
from importlib import import_module
from pathlib import PurePosixPath

from offpolicy.formats.columnar import ARROW_STREAM
from offpolicy.formats.file import File
from offpolicy.formats.header import Columns
from offpolicy.formats.table import Table
from offpolicy.formats.text import readable_start
from offpolicy.support.errors import InputError

# Format to module and function. A reader is imported when it is first needed.
_READERS = {
    "csv": ("delimited", "read"),
    "tsv": ("delimited", "read_tabs"),
    "jsonl": ("json_lines", "read"),
    "parquet": ("columnar", "read_parquet"),
    "arrow": ("columnar", "read_arrow"),
    "excel": ("excel", "read"),
    "vw-cb": ("vw.text", "read_cb"),
    "vw-cb-adf": ("vw.text", "read_cb_adf"),
    "vw-json": ("vw.json", "read"),
    "dsjson": ("vw.json", "read"),
    "rllib-json": ("rllib.batches", "read"),
    "rllib-parquet": ("rllib.recordings", "read"),
}
FORMATS = (*_READERS, "minari", "obd")

_BY_MAGIC = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    ARROW_STREAM: "arrow",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
}
_REFUSED = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which could run any code",
    (b"\x89HDF",): "an HDF5 file without the metadata.json of a Minari data set",
    (b"\x93NUMPY",): "a NumPy array, which has no column names",
    (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9"): "compressed by something other than gzip",
    (b"SQLite f",): "an SQLite database",
    (b"%PDF",): "a PDF document",
}
_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".ipc", ".feather"), "arrow"),
}

_VW_JSON = re.compile(rb'"(_label(_cost|_Cost|_ca|Index)?|_multi|_outcomes|_slots)"\s*:')
_RLLIB_JSON = re.compile(rb'"type"\s*:\s*"(Sample|MultiAgent)Batch"|"rewards"\s*:\s*\[')
# A line of VW text starts with its features' bar, or has labels before it.
_VW_LINE = re.compile(
    rb"\s*(\||shared\b[^|,]*\||ccb |slates |ca |[^\s|,;:]+:[^|,;]*\||[-\d. ]+ \|)"
)
_VW_CANDIDATE = re.compile(rb"^[ \t]*shared\b|^0:[^|\s:]+:", re.MULTILINE)


def read(file: File, format: str | None, columns: Columns) -> Table:
    if format is None:
        format = _binary_format(file)
    if format not in (*_BY_MAGIC.values(), "rllib-parquet"):
        file = readable_start(file)
    module, function = _READERS[format or _text_format(file)]
    table: Table = getattr(import_module(f"offpolicy.formats.{module}"), function)(file, columns)
    return table


def _binary_format(file: File) -> str | None:
    if file.remote:
        return _BY_SUFFIX.get(PurePosixPath(file.name.partition("?")[0]).suffix.lower())
    for magics, what in _REFUSED.items():
        if file.magic.startswith(magics):
            raise InputError(f"{file.name} is {what}. Save the table as CSV or Parquet.")
    return next((name for magic, name in _BY_MAGIC.items() if file.magic.startswith(magic)), None)


def _text_format(file: File) -> str:
    head = file.head.lstrip()
    if head.startswith(b"{") or re.match(rb"\[\s*[{\]]", head):
        if _VW_JSON.search(head):
            return "dsjson"
        return "rllib-json" if _RLLIB_JSON.search(head.partition(b"\n")[0]) else "jsonl"
    lines = [line for line in head.split(b"\n", 50)[:50] if line.strip()]
    if lines and all(map(_VW_LINE.match, lines)):
        separated = re.search(rb"\n[ \t\r]*\n", head.rstrip())
        return "vw-cb-adf" if separated or _VW_CANDIDATE.search(head) else "vw-cb"
    return "csv"
