"""Text files as UTF-8 with line feeds, which is all that Polars scans."""

import re
from dataclasses import dataclass

import numpy as np

from offpolicy.formats.encodings import as_utf8
from offpolicy.formats.file import File
from offpolicy.formats.limits import MAX_HELD

_LONE_RETURN = re.compile(rb"\r(?!\n)")


@dataclass(frozen=True)
class Survey:
    """What a quick pass over a file shows. It spares plain files the care that others need."""

    size: int | None
    """Bytes of content, at least."""
    plain: bool = True
    """UTF-8, with every line ended by a line feed."""
    apostrophes: bool = True
    multiline_cells: bool = False
    marks: frozenset[str] = frozenset(".,")
    """Which of these occur at all."""
    quoted_commas: bool = True


def survey(file: File) -> Survey:
    """Look through as much of a file as could be held in memory."""
    if file.remote:
        quoted = _in_quotes(file.head)
        return Survey(None, multiline_cells=b"\n" in quoted, quoted_commas=b"," in quoted)
    size = 0
    apostrophes = multiline = quoted_commas = False
    marks: frozenset[str] = frozenset()
    for block in file.blocks():
        size += len(block)
        if not _is_plain(block):
            return Survey(size, plain=False)
        quoted = _in_quotes(block)
        apostrophes = apostrophes or b"'" in block
        multiline = multiline or b"\n" in quoted
        marks |= {mark for mark in ".," if mark.encode() in block}
        quoted_commas = quoted_commas or b"," in quoted
        if size > MAX_HELD:
            size = max(size, file.stored_size or 0)
            return Survey(size, True, True, multiline, marks, quoted_commas)
    return Survey(size, True, apostrophes, multiline, marks, quoted_commas)


def readable_start(file: File) -> File:
    """The file, re-encoded if its first lines show the need."""
    return file if _is_plain(file.head) else reencoded(file)


def reencoded(file: File) -> File:
    content = file.content()
    if not _is_utf8(content):
        content = as_utf8(file.name, content, file.encoding)
    return file.holding(re.sub(rb"\r{1,3}\n|\r", b"\n", content))


def _is_plain(block: bytes) -> bool:
    return _is_utf8(block) and not (b"\r" in block and _LONE_RETURN.search(block))


def _is_utf8(block: bytes) -> bool:
    if b"\0" in block[:2]:  # UTF-16 without its mark is valid UTF-8 too
        return False
    try:
        return block.isascii() or bool(block.decode())
    except UnicodeDecodeError:
        return False


def _in_quotes(block: bytes) -> bytes:
    """Which of a line feed and a comma occur between quotes."""
    if b'"' not in block:
        return b""
    codes = np.frombuffer(block, np.uint8)
    inside = np.logical_xor.accumulate(codes == ord('"'))
    return bytes(code for code in b"\n," if np.any(inside & (codes == code)))
