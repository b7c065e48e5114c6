"""Rows put together into episodes. A log that is in order already is checked, not sorted."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from offpolicy.log.cells import as_text, clock_readings, flags, is_filled, refuse, whole_numbers
from offpolicy.log.labels import canonical, encode, joined
from offpolicy.log.layout import FILE, Layout
from offpolicy.log.rows import Rows
from offpolicy.support.arrays import Array, Ints, extremes
from offpolicy.support.errors import InputError
from offpolicy.support.threads import in_threads, spans

_read_steps = partial(
    whole_numbers, advice="Steps count by 1; name a column of clock values with --column time=NAME."
)


@dataclass(frozen=True)
class Episodes:
    rows: Rows
    """Episode after episode, each in the order of its steps."""
    starts: Ints
    """Episode i has rows starts[i] up to starts[i + 1]."""
    ids: pl.Series | None
    notes: tuple[str, ...] = ()


def arrange(rows: Rows) -> Episodes:
    layout = rows.layout
    if not layout.has_episodes:
        if not layout.one_step:
            _refuse_doubtful_one_step(rows)
        note = "Each row is taken as an episode of one step."
        return Episodes(rows, np.arange(len(rows) + 1), None, (note,))
    starts = run_starts(rows, "episode")
    ids = identifiers(rows.take(starts[:-1]), "episode")
    steps = rows.role("step", _read_steps) if "step" in layout.roles else None
    together = all_distinct(ids)
    if steps is not None:
        in_order = together and _first_break(steps, starts) is None
    else:
        in_order = together and "time" not in layout.roles
    if not in_order:
        codes, distinct = encode(ids)
        episode = codes if len(codes) == len(rows) else np.repeat(codes, np.diff(starts))
        starts, ids = np.append(0, np.cumsum(np.bincount(episode))), canonical(distinct)
        if steps is not None and (placed := _placed(episode, starts, steps)) is not None:
            return Episodes(rows.take(placed), starts, ids)
        order = _sorted(rows, episode, steps)
        rows = rows.take(order)
        if steps is not None:
            steps = steps[order]
            _check_steps(rows, steps, starts, ids)
    if steps is None:
        _check_files(rows, starts, ids)
        _check_unused_clocks(rows, starts)
    elif np.ptp(steps[starts[:-1]]) > 0:
        note = "Episodes begin at different steps; each is taken to begin at its first logged row."
        return Episodes(rows, starts, ids, (note,))
    return Episodes(rows, starts, ids)


def identifiers(rows: Rows, role: str) -> pl.Series:
    """Each row's episode or cluster id, spelled canonically."""
    names = rows.layout.roles[role]
    parts = []
    for name in names:
        column = rows.column(name)
        locate = rows.locator(name)
        if column.dtype.is_float():
            limit = 2.0 ** (24 if column.dtype == pl.Float32 else 53)
            if (rounded := column.abs().fill_nan(None) >= limit).any():
                advice = "has lost digits as a float. Store ids as integers or text."
                refuse(rounded.fill_null(False), column, locate, advice)
        parts.append(canonical(column))
        if parts[-1].null_count():
            refuse(parts[-1].is_null(), column, locate, f"is no {role} id. Every row needs one.")
    if role not in rows.layout.named:
        for name, part in zip(names[1:], parts[1:], strict=True):
            rows.check_agree(role, names[0], name, (as_text(part) == as_text(parts[0])).to_numpy())
        parts = parts[:1]
    if _per_file(rows, role):
        parts.append(rows.column(FILE))
    return parts[0] if len(parts) == 1 else joined(parts)


def _per_file(rows: Rows, role: str) -> bool:
    return role == "episode" and rows.layout.episode_ids == "per-file" and FILE in rows.frame


def run_starts(rows: Rows, role: str) -> Ints:
    """The bounds of the runs of rows whose ids are written alike. One id a run needs respelling."""
    names = [*rows.layout.roles[role], *[FILE] * _per_file(rows, role)]
    changes = [_changes(rows.column(name)) for name in names]
    inner = changes[0] if len(changes) == 1 else np.unique(np.concatenate(changes))
    return np.concatenate([[0], inner, [len(rows)]])


def _changes(column: pl.Series) -> Ints:
    if not column.dtype.is_integer() or column.dtype == pl.Int128 or column.null_count():
        return np.flatnonzero(column[1:].ne_missing(column[:-1]).to_numpy()) + 1
    values = column.to_numpy()
    before, after = values[:-1], values[1:]
    found = in_threads(
        lambda span: np.flatnonzero(before[span] != after[span]) + (span.start + 1),
        spans(len(before), 1 << 20),
    )
    return np.concatenate([np.empty(0, np.int64), *found])


def all_distinct(ids: pl.Series) -> bool:
    if ids.dtype == pl.Int64 and (np.diff(ids.to_numpy()) > 0).all():
        return True
    # A shuffled log nearly always gives itself away early.
    return all(part.n_unique() == len(part) for part in (ids.head(1 << 14), ids))


def _first_break(steps: Array, starts: Ints) -> int | None:
    """The first row inside an episode whose step is not one more than the last."""

    def search(span: slice) -> int | None:
        broken = steps[1:][span] - steps[:-1][span] != 1
        first, last = np.searchsorted(starts, [span.start + 1, span.stop + 1])
        broken[starts[first:last] - (span.start + 1)] = False
        return span.start + 1 + int(broken.argmax()) if broken.any() else None

    return next((row for row in in_threads(search, spans(len(steps) - 1)) if row is not None), None)


def _placed(episode: Ints, starts: Ints, steps: Array) -> Ints | None:
    """Steps that count by 1 from a common start say where each row belongs, with no sort."""
    first, order = extremes(steps)[0], np.full(len(episode), -1)

    def place(span: slice) -> bool:
        own = episode[span]
        places = starts.take(own) + (steps[span] - first)
        if fits := bool(places.min() >= 0 and (places < starts[1:].take(own)).all()):
            order[places] = np.arange(span.start, span.stop)
        return fits

    return order if all([*in_threads(place, spans(len(order)))]) and order.min() >= 0 else None


def _sorted(rows: Rows, episode: Ints, steps: Array | None) -> Ints:
    """The order that brings episodes together. Ties keep the file's order."""
    clocks: list[Array | None] = [steps]
    if steps is None and "time" in rows.layout.roles:
        clocks = [*_clocks(rows)]
    orders = [_order(episode, clock) for clock in clocks]
    if any(not np.array_equal(order, orders[0]) for order in orders[1:]):
        raise InputError(
            f"{rows.layout.name}, column {rows.layout.roles['time'][0]!r}: the dates could be day "
            "first or month first, and the two put steps in different orders. Write 2024-01-31."
        )
    return orders[0]


def _clocks(rows: Rows) -> list[Array]:
    """Each reading of the time column that also fits the rest of the log."""
    name, sample = rows.layout.roles["time"][0], rows.layout.sample_time
    if sample is None:
        return rows.read(name, clock_readings)
    column, locate = pl.Series([sample]).append(as_text(rows.column(name))), rows.locator(name)
    return [each[1:] for each in clock_readings(column, lambda row: locate(max(row - 1, 0)))]


def _order(episode: Ints, clock: Array | None) -> Ints:
    keys = pl.DataFrame([episode] if clock is None else [episode, clock], orient="col")
    order_by = pl.arg_sort_by(keys.columns, maintain_order=True).cast(pl.Int64)
    return keys.select(order_by).to_series().to_numpy()


def _check_steps(rows: Rows, steps: Array, starts: Ints, ids: pl.Series) -> None:
    if (row := _first_break(steps, starts)) is None:
        return
    episode = ids[int(np.searchsorted(starts, row, side="right")) - 1]
    where = f"{rows.locator(rows.layout.roles['step'][0])(row)}: episode {episode!r}"
    if steps[row] != steps[row - 1]:
        raise InputError(
            f"{where} has a gap, from step {steps[row - 1]} to step {steps[row]}. Rows may have "
            "been filtered out; if this column is a clock, name it with --column time=NAME."
        )
    cause = "The row may be duplicated, or the id used for two episodes."
    if rows.origin(row)[0] != rows.origin(row - 1)[0]:
        cause = "If each file numbers its own episodes, pass --episode-ids per-file."
    raise InputError(f"{where} has step {steps[row]} twice (also {rows.place(row - 1)}). {cause}")


def _check_unused_clocks(rows: Rows, starts: Ints) -> None:
    """Steps follow the file's order. A column that looks like a clock must not say otherwise."""
    for name in rows.layout.clock_columns:
        try:
            readings = rows.read(name, clock_readings)
        except InputError:
            continue
        backward = [np.setdiff1d(np.flatnonzero(np.diff(r) < 0) + 1, starts) for r in readings]
        if all(len(each) for each in backward):
            raise InputError(
                f"{rows.locator(name)(int(backward[0][0]))}: this goes backward within an episode, "
                f"and there is no step column. To order steps by it, pass --column time={name}. "
                "To keep the file's order, pass --column time= with nothing after the sign."
            )


def _check_files(rows: Rows, starts: Ints, ids: pl.Series) -> None:
    if len(rows.layout.files) == 1 or rows.layout.episode_ids:
        return
    if len(crossings := np.setdiff1d(_changes(rows.column(FILE)), starts)):
        row = int(crossings[0])
        episode = ids[int(np.searchsorted(starts, row)) - 1]
        raise InputError(
            f"Episode {episode!r} is in both {rows.place(row - 1)} and {rows.place(row)}, and "
            "there is no step column to tell whether it is one episode or two. "
            "Pass --episode-ids global or --episode-ids per-file."
        )


def _refuse_doubtful_one_step(rows: Rows) -> None:
    roles = rows.layout.roles
    endings = [role for role in ("terminated", "truncated") if role in roles]
    unended = None
    if endings and not np.any([rows.role(role, flags) for role in endings], axis=0).all():
        unended = roles[endings[0]][0]
    repeating = (name for name in rows.layout.id_columns if not all_distinct(id_cells(rows, name)))
    check_one_step(rows.layout, next(repeating, None), unended)


def id_cells(rows: Rows, column: str) -> pl.Series:
    """The cells of an unused id column that could show rows to belong together."""
    cells = rows.column(column)
    return pl.Series(dtype=pl.Int64) if cells.dtype.is_nested() else cells.filter(is_filled(cells))


def check_one_step(layout: Layout, repeating: str | None, unended: str | None = None) -> None:
    """Refuse a log without episode ids if it has steps, repeating ids or rows that end nothing."""
    if "step" in layout.roles:
        sign = f"it has the step column {layout.roles['step'][0]!r}"
    elif unended:
        sign = f"its column {unended!r} has rows that end nothing"
    elif repeating:
        sign = f"its column {repeating!r} repeats"
    else:
        return
    name = repeating or "NAME"
    raise InputError(
        f"{layout.name} has no episode column, yet {sign}. If rows follow one another, "
        f"pass --column episode={name}. If they only belong together, pass --column "
        f"cluster={name}. If each row stands alone, pass --one-step (one_step=True)."
    )
