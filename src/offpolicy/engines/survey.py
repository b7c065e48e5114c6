"""Facts about a whole log that no part of it can show, each from a pass over a column or two."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from offpolicy.engines.keys import run_keys
from offpolicy.engines.shards import Scheduler, Shards, bucket_column
from offpolicy.log.cells import as_text, clock_readings, is_filled
from offpolicy.log.episodes import all_distinct, check_one_step, id_cells
from offpolicy.log.layout import Layout
from offpolicy.log.rows import Rows

# More keys than this are compared bucket by bucket.
MOST_KEYS = 1 << 22

_KEY = "__key__"
_EITHER_WAY_ROUND = r"^\s*(0?[1-9]|1[0-2])[/-](0?[1-9]|1[0-2])[/-]\d{4}"


def surveyed(scheduler: Scheduler, layout: Layout) -> Layout:
    """The layout under which each part is read, or refused, as it would be with the others."""
    for name in layout.id_columns:
        shards = scheduler.scan(layout, [name])
        if _count_if_distinct(shards, partial(_cell_keys, name), runs=False) is None:
            check_one_step(layout, repeating=name)
    sample = None
    if layout.has_episodes and "step" not in layout.roles and "time" in layout.roles:
        cells = scheduler.scan(layout, layout.roles["time"]).map(_telling_time, "Checking dates")
        sample = next((cell for cell in cells if cell is not None), None)
    return replace(layout, id_columns=(), sample_time=sample or None)


def count_if_contiguous(scheduler: Scheduler, layout: Layout, role: str) -> int | None:
    """How many episodes or clusters there are; None if an id comes back after another."""
    shards = scheduler.scan(layout, layout.roles[role])
    return _count_if_distinct(shards, partial(run_keys, role), runs=True)


def _count_if_distinct(
    shards: Shards, keys_of: Callable[[Rows], pl.Series], *, runs: bool
) -> int | None:
    """With `runs`, a batch may begin with the key that ended the last one."""
    count, last, rising = 0, None, True
    held: list[pl.Series] = []
    for keys in shards.map(keys_of, "Checking ids"):
        if runs and len(keys) and keys[0] == last:
            keys = keys[1:]
        if keys.is_empty():
            continue
        rising = rising and (last is None or keys[0] > last) and (keys[1:] > keys[:-1]).all()
        if not rising and not all_distinct(keys):
            return None
        count, last = count + len(keys), keys[-1]
        held = [*held, keys] if count <= MOST_KEYS else []
    if rising:
        return count
    if held:
        return count if all_distinct(pl.concat(held)) else None
    buckets = 4 * count // MOST_KEYS
    sorted_out = shards.shuffle(partial(_bucketed_keys, keys_of, buckets), buckets)
    return count if sum(sorted_out.map(_count_keys, "Checking ids")) == count else None


def _bucketed_keys(keys_of: Callable[[Rows], pl.Series], buckets: int, rows: Rows) -> pl.DataFrame:
    keys = keys_of(rows).alias(_KEY)
    low_bits = keys.cast(pl.Int64, wrap_numerical=True).to_numpy()
    return pl.DataFrame([keys, bucket_column(low_bits, buckets)])


def _count_keys(rows: Rows) -> int:
    return rows.column(_KEY).n_unique()


def _cell_keys(name: str, rows: Rows) -> pl.Series:
    """A wide key for each cell. Among billions, 64 bits would make some ids look alike."""
    cells = id_cells(rows, name)
    if cells.dtype.is_integer():
        return cells
    if isinstance(cells.dtype, pl.Categorical | pl.Enum):
        cells = as_text(cells)
    high, low = (pl.first().hash(seed).cast(pl.Int128) for seed in (0, 1))
    return cells.to_frame().select(high * (1 << 62) + low).to_series()


def _telling_time(rows: Rows) -> str | None:
    """The first date that reads only one way, if any. "" where times are not text."""
    name = rows.layout.roles["time"][0]
    column = rows.column(name)
    if column.dtype.is_temporal() or column.dtype.is_numeric():
        return ""
    text = as_text(column)
    telling = (is_filled(text) & ~text.str.contains(_EITHER_WAY_ROUND)).arg_true()
    if telling.is_empty():
        return None
    row: int = telling[0]
    rows.cut(row, row + 1).read(name, clock_readings)
    return str(text[row])
