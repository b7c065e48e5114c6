"""The dict that obp keeps a log of slates in: a row for each slot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from offpolicy.formats import memory
from offpolicy.formats.table import Table
from offpolicy.formats.vectors import vector_columns
from offpolicy.support.errors import InputError
from offpolicy.support.tensors import to_numpy

_KINDS = {"pscore": "list_prob", "pscore_item_position": "slot_prob", "pscore_cascade": "draw_prob"}
_ROLE_OF = _KINDS | {f"evaluation_policy_{key}": f"target_{role}" for key, role in _KINDS.items()}
# These have a line for each action, which may happen to be as many as the rows or the slates.
_OF_ACTIONS = ("action_context", "action_embed")
# A running product may rise by this share where it was rounded.
_ROUNDING = 1e-6


def read(data: Mapping[Any, Any], name: str) -> Table:
    given = {
        str(key): values
        for key, values in data.items()
        if values is not None and not memory.is_single(values) and key not in _OF_ACTIONS
    }
    for key in ("slate_id", "position", "reward"):
        if key not in given:
            raise InputError(f"{name} is obp's slate feedback, but it has no array {key!r}.")
    height, essential = len(given["slate_id"]), ("position", "reward", "action", *_ROLE_OF)
    context = given.pop("context", None)
    per_row = {
        key: values
        for key, values in given.items()
        if key in essential or key.startswith("target_") or len(values) == height
    }
    frame = memory.from_arrays(per_row, name)
    if frame.height != height or not per_row.keys() & {*essential, "slate_id"} <= {*frame.columns}:
        raise InputError(f"The arrays of {name} must be flat, with one value for each slot.")
    if context is not None:
        frame = frame.with_columns(_context(context, frame["slate_id"], name))
    roles = {"request": "slate_id", "position": "position"}
    for key, role in _ROLE_OF.items():
        if key in frame and role not in frame:
            if role.endswith("draw_prob"):
                frame = frame.with_columns(_draws(frame, key, name).alias(role))
            roles[role] = role if role in frame else key
    if isinstance(count := data.get("n_unique_action"), int | np.integer):
        frame = frame.with_columns(n_candidates=pl.lit(int(count)))
    # Only obp's factorizable policies, which draw each slot apart, put one action in two slots.
    repeats = "action" in frame and frame.n_unique(["slate_id", "action"]) < height
    return Table(name, frame.lazy(), unit="row", roles=roles, independent_slots=repeats)


def _context(context: Any, ids: pl.Series, name: str) -> list[pl.Series]:
    """A line for each slate, in the order of their ids; or one for each row."""
    parts = [memory.series(*each) for each in vector_columns("context", to_numpy(context)).items()]
    if not parts or len(parts[0]) == len(ids) != ids.n_unique():
        return parts
    if len(parts[0]) != ids.n_unique() or ids.null_count():
        raise InputError(
            f"{name} has {ids.n_unique():,} slates, but its context has {len(parts[0]):,} lines."
        )
    return [part.gather(ids.rank("dense") - 1) for part in parts]


def _draws(frame: pl.DataFrame, key: str, name: str) -> pl.Series:
    """Each slot's factor in a running product. After a product of 0, they are 0."""
    product = pl.col(key).cast(pl.Float64, strict=False)
    before = product.shift(fill_value=1.0).over("slate_id", order_by="position")
    draws = frame.select(
        pl.when((before == 0) & (product == 0)).then(0.0).otherwise(product / before)
    )
    rises = draws.to_series().fill_nan(None) > 1 + _ROUNDING
    if rises.any():
        row = rises.arg_true()[0]
        raise InputError(
            f"{name}, row {row + 1}, column {key!r}: {frame[key][row]!r} is above 1 or the slot "
            "before, but this is the probability of the slots so far. If each is that of its own "
            f"slot, call the array {_ROLE_OF[key]} in place of {key}."
        )
    return draws.to_series()
