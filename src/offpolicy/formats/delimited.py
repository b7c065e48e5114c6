"""CSV, TSV and their relatives, scanned with every cell as text so that no label is altered."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import polars as pl

from offpolicy.formats import currencies, formulas
from offpolicy.formats.decimal_marks import with_plain_numbers
from offpolicy.formats.file import File
from offpolicy.formats.header import (
    UNNAMED,
    Columns,
    column_names,
    count_known,
    find_header,
    known_names,
)
from offpolicy.formats.limits import MAX_TITLE_LINES
from offpolicy.formats.table import LINE, Nesting, Table
from offpolicy.formats.text import Survey, reencoded, survey
from offpolicy.support.errors import InputError

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 2 * MAX_TITLE_LINES

# Polars overlooks surplus cells unless it reads the last column, so one is added to catch them.
_SURPLUS = "__surplus__"
# A remark, or the fence around a table that was pasted from Markdown.
_COMMENT = re.compile(r"^(#\s|```)")


def read(file: File, columns: Columns, separators: str = SEPARATORS) -> Table:
    seen = survey(file)
    if not seen.plain:
        file = reencoded(file)
        seen = survey(file)
    lines = list(islice(io.StringIO(file.head.decode()), SAMPLE_ROWS))
    known = known_names(columns)
    separator = _separator(lines, separators, known)
    # Titles and comments are split line by line, as they need not balance their quotes.
    rows = [_cells(line, separator) for line in lines]
    if not any(cell.strip() for row in rows for cell in row):
        raise InputError(f"{file.name} is empty.")
    top = _header_position(rows, known)
    header, header_lines = _header(file.name, lines[top:], separator)
    first_line = top + header_lines + 1
    body = rows[first_line - 1 :]

    names = column_names(file.name, header)
    if seen.apostrophes:
        names = column_names(file.name, formulas.unescaped_names(names))
    margins = _empty_margins(names, body)
    records = [row for row in body if not _is_comment(row)]
    comments = len(records) < len(body)
    spaced_quotes = any(f'{separator} "' in line for line in lines)
    scan = partial(_scan, separator, first_line, names, margins, seen, comments, spaced_quotes)
    find_fault = partial(_find_fault, file, separator, first_line, len(names))
    table = Table(file.name, scan(file), first_line, size=seen.size, find_fault=find_fault)
    if not (file.remote or seen.multiline_cells):
        table = replace(table, scan_start=partial(_scan_start, scan, file, first_line))
    sample = {
        name: [row[i] for row in records if i < len(row)]
        for i, name in enumerate(names)
        if name not in margins
    }
    nesting = _nesting("".join(lines[first_line - 1 :]))
    has_amounts = currencies.shown_in(sample, columns)
    table = replace(table, may_hold_amounts=has_amounts, has_plain_numbers=True, nesting=nesting)
    return with_plain_numbers(table, sample, columns, separator, seen)


read_tabs = partial(read, separators="\t")


def _nesting(text: str) -> Nesting:
    if "{" not in text:
        return "lists" if "[" in text else "plain"
    return "lists of objects" if re.search(r"\[\s*\{", text) else "lists"


def _scan_start(
    scan: Callable[[File], pl.LazyFrame], file: File, first_line: int, count: int
) -> pl.LazyFrame:
    lines = islice(file.lines(), first_line - 1 + count)
    return scan(file.holding(b"".join(line for _, line in lines)))


def _scan(
    separator: str,
    first_line: int,
    names: list[str],
    margins: list[str],
    seen: Survey,
    comments: bool,
    spaced_quotes: bool,
    file: File,
) -> pl.LazyFrame:
    frame = pl.scan_csv(
        file.data,
        has_header=False,
        separator=separator,
        skip_lines=first_line - 1,
        schema=dict.fromkeys([*names, _SURPLUS], pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        glob=False,
    )
    if seen.multiline_cells or comments:
        frame = _numbered(frame, first_line, seen.multiline_cells)
    if comments:
        is_comment = pl.first().str.contains(_COMMENT.pattern) & pl.nth(len(names) - 1).is_null()
        frame = frame.filter(~is_comment.fill_null(False))
    fits = pl.col(_SURPLUS).map_batches(_all_blank, pl.Boolean, is_elementwise=True)
    frame = frame.filter(fits).drop(_SURPLUS, *margins)
    if spaced_quotes:
        frame = frame.with_columns(_unquoted(pl.col(pl.String)))
    if seen.apostrophes:
        frame = frame.with_columns(formulas.unescaped(pl.col(pl.String)))
    return frame


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell longer than the module allows; Polars has no such limit
        return line.rstrip("\r\n").split(separator)


def _separator(lines: list[str], separators: str, known: set[str]) -> str:
    """The separator under which a header shows our names; if that is a tie, CleverCSV's."""
    sample = "".join(lines)
    present = [separator for separator in separators if separator in sample]
    if len(present) > 1:
        names = [max(count_known(_cells(line, s), known) for line in lines) for s in present]
        present = [s for s, count in zip(present, names, strict=True) if count == max(names)]
    if len(present) > 1:
        from clevercsv import Detector

        dialect = Detector().detect(sample[:10_000].replace("\0", ""), delimiters=present)
        if dialect is not None and dialect.delimiter in present:
            return str(dialect.delimiter)
    return (present or separators)[0]


def _header_position(rows: list[list[str]], known: set[str]) -> int:
    """A comment is the header only where no other row can be, as in the files NumPy writes."""
    uncommented = [[] if _is_comment(row) else row for row in rows]
    top = find_header(uncommented, known)
    if top and _is_comment(rows[top - 1]) and not count_known(rows[top], known):
        above = [rows[top - 1][0][1:], *rows[top - 1][1:]]
        if len(above) == len(rows[top]) and count_known(above, known):
            return top - 1
    return top


def _is_comment(row: list[str]) -> bool:
    return bool(row and _COMMENT.match(row[0]))


def _header(name: str, lines: list[str], separator: str) -> tuple[list[str], int]:
    """The header's cells, and how many lines they take."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error as error:
        raise InputError(f"{name}: the header cannot be read ({error}).") from error
    return [cells[0].removeprefix("# "), *cells[1:]] if cells else [""], reader.line_num


def _numbered(frame: pl.LazyFrame, first_line: int, multiline: bool) -> pl.LazyFrame:
    frame = frame.with_row_index(LINE, first_line).select(pl.exclude(LINE), LINE)
    if not multiline:
        return frame
    breaks = pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n", literal=True))
    numbered = frame.with_columns(pl.col(LINE) + breaks.cum_sum() - breaks)
    # The filter has every column parsed. In one that is not, an unclosed quote swallows rows.
    return numbered.filter(pl.col(LINE) >= first_line)


def _all_blank(surplus: pl.Series) -> pl.Series:
    if surplus.null_count() < len(surplus) and (surplus.str.strip_chars() != "").any():
        raise pl.exceptions.ComputeError("a row has more cells than the header")
    return pl.repeat(True, len(surplus), eager=True)


def _empty_margins(names: list[str], body: list[list[str]]) -> list[str]:
    """Columns with neither name nor values, as separators at the ends of lines leave."""
    return [
        name
        for i, name in enumerate(names)
        if name == f"{UNNAMED}{i + 1}" and not any(row[i].strip() for row in body if i < len(row))
    ]


def _unquoted(cells: pl.Expr) -> pl.Expr:
    """Polars takes a quote that follows a space as part of the text."""
    return cells.str.replace(r'^ +"([^"]*)"\s*$', "$1")


def _find_fault(file: File, separator: str, first_line: int, width: int) -> str | None:
    between = re.escape(separator)
    cell = rf'(?:"(?:[^"]|"")*+"| +"[^"{between}]*+" *|[^"{between}]*+)'
    well_quoted = re.compile(rf"{cell}(?:{between}{cell})*+")
    stray_quote = (
        'a quote (") is unclosed or in the middle of a cell. Remove it, or quote the cell.'
    )
    parts: list[str] = []
    start, quotes = first_line, 0
    for number, raw in islice(file.lines(), first_line - 1, None):
        try:
            parts.append(raw.decode())
        except UnicodeDecodeError:
            return f"line {number}: this is not UTF-8. Save the file as UTF-8."
        quotes += raw.count(b'"')
        if quotes % 2:
            continue
        record = "".join(parts).rstrip("\r\n")
        if quotes and not well_quoted.fullmatch(record):
            return f"line {start}: {stray_quote}"
        surplus = _cells(record, separator)[width:]
        if any(cell.strip() for cell in surplus):
            return (
                f"line {start}: {width + len(surplus)} cells, but the header has {width}. "
                f"A number or label that holds {separator!r} must be in quotes."
            )
        parts, start, quotes = [], number + 1, 0
    return f"line {start}: {stray_quote}" if parts else None
