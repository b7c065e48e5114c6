"""Files and in-memory data to tables of named columns: one reader per format."""

from offpolicy.formats.failures import collect, reading
from offpolicy.formats.opening import open_table, open_tables, read_predictions
from offpolicy.formats.recognition import FORMATS
from offpolicy.formats.table import LINE, Table
from offpolicy.formats.writing import csv_text, write_frame, writer_for

__all__ = [
    "FORMATS",
    "LINE",
    "Table",
    "collect",
    "csv_text",
    "open_table",
    "open_tables",
    "read_predictions",
    "reading",
    "write_frame",
    "writer_for",
]
