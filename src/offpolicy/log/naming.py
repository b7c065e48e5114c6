"""Canonical labels turned back into the columns that the user knows."""

import polars as pl

from offpolicy.log.cells import as_text, natural
from offpolicy.log.layout import Layout


def label_columns(role: str, keys: pl.Series, layout: Layout) -> list[pl.Series]:
    """The role's column, after one for each of its parts if the log names several."""
    names = layout.roles[role] if role in layout.named else layout.roles[role][:1]
    if len(names) == 1:
        return [_retyped(keys, layout.types.get(names[0])).alias(role)]
    parts = as_text(keys).str.extract_all(r"(?:\\,|[^,])+")
    columns = [
        _retyped(
            parts.list.get(i).str.replace_all(r"\,", ",", literal=True), layout.types.get(name)
        )
        for i, name in enumerate(names)
    ]
    named = [
        column.alias(name) for column, name in zip(columns, names, strict=True) if name != role
    ]
    return [*named, keys.alias(role)]


def _retyped(keys: pl.Series, dtype: pl.DataType | None) -> pl.Series:
    if dtype == pl.String:
        return as_text(keys)
    if dtype == pl.Boolean:
        return keys.cast(pl.Int64).cast(pl.Boolean)
    if dtype is not None and dtype.is_numeric():
        return keys.cast(dtype)
    numbers = natural(keys)
    # Text becomes numbers only if that merges no labels, as 1.1 and 1.10 would be.
    return numbers if numbers is keys or numbers.n_unique() == keys.n_unique() else keys
