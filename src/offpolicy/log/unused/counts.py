"""A column that says how many identical episodes each row is, as after a GROUP BY."""

import numpy as np
import polars as pl

from offpolicy.formats import numerals
from offpolicy.log.layout import Layout, naming
from offpolicy.log.unused import vocabulary
from offpolicy.log.unused.sample import Column, Sample
from offpolicy.support.errors import InputError
from offpolicy.support.roles import plain_name

# In more rows than this, a column whose cells nearly all differ is why the rows differ.
_FEW_ROWS, _NEARLY_ALL = 20, 0.9


def is_named_so(layout: Layout, label: str) -> bool:
    return layout.is_open("count") and plain_name(label) in vocabulary.GROUP_SIZES


def settled_roles(sample: Sample, labels: list[str]) -> dict[str, str]:
    """A column called `count` gets its role, unless the rows say otherwise: then it is refused.

    One of a like name is refused if the rows are as a GROUP BY leaves them.
    """
    for label in labels:
        # Only a column with a role has its marks settled: 480.000 may not be 480.
        if _has_thousands_marks(sample.column(label)) and _is_grouped(sample, label):
            raise _refusal(sample.layout, label)
        if not _holds_counts(sample, sample.column(label)):
            continue
        if plain_name(label) != "count":
            if _is_grouped(sample, label):
                raise _refusal(sample.layout, label)
        elif sample.layout.has_lists:  # It may as well count the request's candidates.
            raise _refusal(sample.layout, label)
        elif sample.layout.has_episodes or _is_grouped(sample, label):
            return {"count": label}
        else:
            raise _refusal(sample.layout, label)
    return {}


def _is_grouped(sample: Sample, label: str) -> bool:
    """Whether no two rows are alike, though their cells recur. The sample has every column."""
    others = [name for name in sample.layout.header if name != label]
    others = [name for name in others if name in sample.rows.frame.columns]
    if (
        sample.layout.has_episodes
        or sample.rows.frame.select(others).hash_rows().is_duplicated().any()
    ):
        return False
    return not _differ_anyway(sample, others)


def _has_thousands_marks(column: Column) -> bool:
    return column.cells.dtype == pl.String and column.cells.str.contains(numerals.AMBIGUOUS).any()


def _holds_counts(sample: Sample, column: Column) -> bool:
    values = column.whole_numbers
    if values is None or not (np.fmin.reduce(values) >= 0 and np.fmax.reduce(values) > 1):
        return False
    return sample.per_episode(values) is not None


def _differ_anyway(sample: Sample, names: list[str]) -> bool:
    """Whether the reward, or a column that is no label or probability, tells the rows apart."""
    layout = sample.layout
    labels = set(layout.columns_of(*layout.roles.keys() - {"reward", "time"}))
    distinct = [sample.rows.column(name).hash().n_unique() for name in names if name not in labels]
    return len(sample) > _FEW_ROWS and bool(np.max(distinct) > _NEARLY_ALL * len(sample))


def _refusal(layout: Layout, label: str) -> InputError:
    return InputError(
        f"{layout.name}: the column {label!r} may say how many episodes each row is, as after a "
        f"GROUP BY. If so, pass {naming('count', label)}; those episodes must be alike in their "
        "reward too, so group by it and do not average it. If not, pass --column count= with "
        "nothing after the sign."
    )
