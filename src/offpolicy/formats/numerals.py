"""Numbers as they are written around the world: 1,234.5 and 1.234,5 and 1 234,5."""

import re
from collections.abc import Iterable

import polars as pl

# One mark before three digits may be either: 1,234 is about one, or over a thousand.
AMBIGUOUS = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*%?\s*$"


def _pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} '\u2019\u00a0\u202f]\d{{3}})+"
    return rf"^\s*[-+]?(?:{grouped}|\d*)(?:[{decimal}]\d+)?(?:[eE][-+]?\d+)?\s*%?\s*$"


_WRITTEN_WITH = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these cells show to be the decimal one; None if they show both or neither."""
    point, comma = map(re.compile, _WRITTEN_WITH.values())
    fits = {(bool(point.match(cell)), bool(comma.match(cell))) for cell in cells}
    points, commas = (True, False) in fits, (False, True) in fits
    return None if points == commas else "." if points else ","


def plain(cells: pl.Expr, mark: str) -> pl.Expr:
    """Numbers that have this decimal mark, as programs write them. Other cells stay as they are."""
    digits = cells.str.replace_all(rf"[^\d{mark}eE%+-]", "").str.replace(",", ".", literal=True)
    return pl.when(cells.str.contains(_WRITTEN_WITH[mark])).then(digits).otherwise(cells)


def plain_by_column(cells: pl.Expr) -> pl.Expr:
    """Numbers with either mark, as programs write them, and null where that would be a guess.

    1,234 is read as the rest of its column is written. 1.234 is taken as it stands, except
    among decimal commas.
    """
    point, comma = (cells.str.contains(pattern) for pattern in _WRITTEN_WITH.values())
    points, commas = (point & ~comma).any(), (comma & ~point).any()
    has_comma = cells.str.contains(",", literal=True)
    guess = pl.when(has_comma).then(points == commas).otherwise(commas & ~points)
    return (
        pl.when(cells.str.contains(AMBIGUOUS) & guess)
        .then(None)
        .when(point & ~(comma & has_comma & commas))
        .then(plain(cells, "."))
        .otherwise(plain(cells, ","))
    )
