"""Text files as UTF-8 with line feeds, which is all that Polars scans."""

import io
import re
from dataclasses import dataclass
from itertools import filterfalse, islice

import numpy as np

from offpolicy.formats.file import File
from offpolicy.formats.limits import MAX_HELD
from offpolicy.support.errors import InputError

# Left to choose among all encodings, the detector gets half of small files wrong.
NARROW_ENCODINGS = ["cp1252", "gb18030"]
WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]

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


def survey(file: File) -> Survey:
    """Look through as much of a file as could be held in memory."""
    if file.remote:
        return Survey(None, multiline_cells=_breaks_in_quotes(file.head))
    size, apostrophes, multiline = 0, False, False
    for block in file.blocks():
        size += len(block)
        if not _is_plain(block):
            return Survey(size, plain=False)
        apostrophes = apostrophes or b"'" in block
        multiline = multiline or _breaks_in_quotes(block)
        if size > MAX_HELD:
            return Survey(max(size, file.stored_size or 0), multiline_cells=multiline)
    return Survey(size, True, apostrophes, multiline)


def readable_start(file: File) -> File:
    """The file, re-encoded if its first lines show the need."""
    return file if _is_plain(file.head) else reencoded(file)


def reencoded(file: File) -> File:
    content = file.content()
    if not _is_utf8(content):
        try:
            content = content.decode(_encoding(content)).encode()
        except UnicodeError:
            raise InputError(
                f"{file.name} is not text in UTF-8, UTF-16, Windows-1252 or GB18030, nor in a "
                "binary format that offpolicy reads. Save it as UTF-8 CSV or as Parquet."
            ) from None
    return file.holding(re.sub(rb"\r+\n?", b"\n", content))


def _encoding(content: bytes) -> str:
    from charset_normalizer import from_bytes

    if b"\0" in content[:1000]:
        sample, encodings = content, WIDE_ENCODINGS
    else:  # Most lines of a log are ASCII, and would drown out the few that tell.
        telling = filterfalse(bytes.isascii, io.BytesIO(content))
        sample, encodings = b"".join(islice(telling, 1000)), NARROW_ENCODINGS
    # A table never looks like prose, so the threshold for noise is out of reach.
    match = from_bytes(sample, cp_isolation=encodings, threshold=10).best()
    if match is None or "\0\0" in str(match):
        raise UnicodeError
    return match.encoding


def _is_plain(block: bytes) -> bool:
    return _is_utf8(block) and not (b"\r" in block and _LONE_RETURN.search(block))


def _is_utf8(block: bytes) -> bool:
    if b"\0" in block[:2]:  # UTF-16 without its mark is valid UTF-8 too
        return False
    try:
        return block.isascii() or bool(block.decode())
    except UnicodeDecodeError:
        return False


def _breaks_in_quotes(block: bytes) -> bool:
    if b'"' not in block:
        return False
    codes = np.frombuffer(block, np.uint8)
    inside = np.logical_xor.accumulate(codes == ord('"'))
    return bool(np.any(inside & (codes == ord("\n"))))
