"""Numbers as they are written around the world: 1,234.5 and 1.234,5 and 1 234,5."""

import re
from collections.abc import Iterable

import polars as pl

_OTHER = {".": ",", ",": "."}

# One mark before three digits may be either: 1,234 is about one, or over a thousand.
AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}\s*%?$"


def _pattern(mark: str) -> str:
    """Numbers with this decimal mark, and any other between their thousands."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]} '’\u00a0\u202f]\d{{3}})+"  # noqa: RUF001
    return rf"^[-+]?(?:{grouped}|\d*)(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?\s*%?$"


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The one mark that these cells show to be decimal; None if they show both or neither."""
    telling = [cell for cell in map(str.strip, cells) if not re.match(AMBIGUOUS, cell)]
    patterns = {mark: re.compile(_pattern(mark)) for mark in _OTHER}
    shown = [
        mark
        for mark, pattern in patterns.items()
        if any(mark in cell and pattern.match(cell) for cell in telling)
    ]
    return shown[0] if len(shown) == 1 else None


def with_points(cells: pl.Series, file_mark: str | None) -> pl.Series:
    """Trimmed cells with decimal points and no thousands marks; null where that is a guess.

    1,234 and 1.234 are read as the other numbers in their column are written. Failing that, the
    rest of the file can show that the mark is a decimal one, but not that it marks thousands.
    """
    cell = pl.col("cell")
    ambiguous = cell.str.contains(AMBIGUOUS)
    fits = {mark: cell.str.contains(_pattern(mark)) for mark in _OTHER}
    frame = cells.to_frame("cell")
    shown = [
        mark for mark in _OTHER if frame.select((fits[mark] & ~fits[_OTHER[mark]]).any()).item()
    ]

    def read(mark: str) -> pl.Expr:
        return cell.str.replace_all(rf"[^\d{mark}eE%+-]", "").str.replace(",", ".", literal=True)

    if len(shown) == 1:
        settled = read(shown[0])
    else:
        mark = file_mark or "."
        settled = pl.when(cell.str.contains(mark, literal=True)).then(read(mark))
    result = (
        pl.when(ambiguous)
        .then(settled)
        .when(fits["."])
        .then(read("."))
        .when(fits[","])
        .then(read(","))
        .otherwise(cell)
    )
    return frame.select(result).to_series().alias(cells.name)
