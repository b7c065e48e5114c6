"""Labels that a spreadsheet would run as formulas, kept as text by a leading apostrophe.

A label that already has apostrophes before such a start gets one more, so that reading undoes
exactly what writing did.
"""

import polars as pl

_FORMULA = r"'*[=+\-@\t\r]"


def escaped(labels: pl.Expr) -> pl.Expr:
    is_number = labels.cast(pl.Float64, strict=False).is_finite().fill_null(False)
    return pl.when(is_number).then(labels).otherwise(labels.str.replace(f"^({_FORMULA})", "'$1"))


def unescaped(labels: pl.Expr) -> pl.Expr:
    return labels.str.replace(f"^'({_FORMULA})", "$1")


def escaped_names(names: list[str]) -> list[str]:
    return pl.select(escaped(pl.lit(pl.Series(names, dtype=pl.String)))).to_series().to_list()


def unescaped_names(names: list[str]) -> list[str]:
    return pl.select(unescaped(pl.lit(pl.Series(names, dtype=pl.String)))).to_series().to_list()
