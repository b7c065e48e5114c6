"""RLlib's fields as the columns of a log."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import polars as pl

from offpolicy.formats.table import LINE, Table
from offpolicy.formats.vectors import action_columns, are_densities, flat_frame, state_columns
from offpolicy.support.errors import InputError

# Column to the fields that may hold it, the best first.
_FIELDS = {
    "episode": ("eps_id",),
    "step": ("t",),
    "reward": ("rewards",),
    "behavior_logp": ("action_logp",),
    "behavior_prob": ("action_prob",),
    "terminated": ("terminateds", "dones"),
    "truncated": ("truncateds",),
}
PACKED = (
    "RLlib stored the observations as pickles, which are never opened, so the log has no states. "
    "To keep them, record with output_compress_columns=[]."
)
MULTI_AGENT = "this is multi-agent data. Only the episodes of a single agent can be evaluated."


def plain_fields(fields: Collection[str]) -> dict[str, str]:
    """Column to field, for those that hold one plain value in each step."""
    found = {
        column: present[0]
        for column, names in _FIELDS.items()
        if (present := [name for name in names if name in fields])
    }
    if "behavior_logp" in found:  # the same fact, and it cannot underflow
        found.pop("behavior_prob", None)
    return found


def steps_of(batch: Mapping[str, Any], line: int) -> pl.DataFrame:
    """A batch's rows. Raises ValueError with what is wrong with it."""
    columns = {column: batch[field] for column, field in plain_fields(batch).items()}
    if "reward" not in columns:
        raise ValueError("this is not an RLlib batch: it has no 'rewards'.")
    if any(isinstance(values, str) for values in (*columns.values(), batch.get("actions"))):
        raise ValueError(
            "actions, rewards or probabilities are stored as pickles, which are never opened. "
            "Record with output_compress_columns=[]."
        )
    columns |= state_columns(batch.get("obs")) | action_columns(batch.get("actions"))
    return flat_frame(columns).with_columns(pl.lit(line, pl.Int64).alias(LINE))


def joined(name: str, parts: Iterable[pl.DataFrame]) -> pl.LazyFrame:
    if not (frames := list(parts)):
        raise InputError(f"{name} is empty.")
    return pl.concat(frames, how="diagonal_relaxed", rechunk=True).lazy()


def table_of(name: str, frame: pl.LazyFrame, unit: str, *, packed: bool) -> Table:
    notes = (PACKED,) if packed else ()
    return Table(name, frame, unit=unit, notes=notes, global_ids=True, density=are_densities(frame))
