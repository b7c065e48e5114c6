"""Rows put together into episodes. A log that is in order already is checked, not sorted."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from offpolicy.log.cells import as_text, clock_readings, flags, whole_numbers
from offpolicy.log.ids import checked_ids
from offpolicy.log.labels import canonical, encode, joined
from offpolicy.log.layout import FILE, Layout, naming
from offpolicy.log.list_roles import PLACING_ROLES
from offpolicy.log.rows import Rows
from offpolicy.support.arrays import Array, Flags, Ints, extremes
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
    scattered: bool = False
    """Whether the rows of some episode lay apart."""
    first_steps: Array | None = None
    """Each episode's first step, where steps are numbered."""
    ties: Ints | None = None
    """The rows that have the time of the row before, where the time gives their order."""

    def places(self) -> tuple[Ints, Ints]:
        episode = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        return episode, np.arange(len(episode)) - self.starts[episode]

    def describe_row(self, row: int) -> str:
        episode = int(np.searchsorted(self.starts, row, side="right")) - 1
        word = self.rows.layout.episode_word
        return "this row" if self.ids is None else f"{word} {self.ids[episode]!r}"

    def take(self, episodes: Ints) -> "Episodes":
        lengths = self.starts[episodes + 1] - self.starts[episodes]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.arange(starts[-1]) + np.repeat(self.starts[episodes] - starts[:-1], lengths)
        ids = None if self.ids is None else self.ids.gather(episodes)
        first_steps = None if self.first_steps is None else self.first_steps[episodes]
        return Episodes(self.rows.take(rows), starts, ids, self.notes, self.scattered, first_steps)


def arrange(rows: Rows) -> Episodes:
    layout = rows.layout
    if not layout.has_episodes:
        if not layout.one_step:
            _refuse_doubtful_one_step(rows)
        note = "Each row is taken as an episode of one step."
        return Episodes(rows, np.arange(len(rows) + 1), None, (note,))
    steps = rows.role("step", _read_steps) if "step" in layout.roles else None
    episodes = _by_endings(rows, steps) if layout.split_at_endings else _by_ids(rows, steps)
    if episodes.first_steps is not None and np.ptp(episodes.first_steps) > 0:
        note = "Episodes begin at different steps; each is taken to begin at its first logged row."
        return replace(episodes, notes=(note,))
    return episodes


def _by_ids(rows: Rows, steps: Array | None) -> Episodes:
    starts = run_starts(rows, "episode")
    ids = identifiers(rows.take(starts[:-1]), "episode")
    scattered, ties = not all_distinct(ids), None
    if steps is not None:
        in_order = not scattered and _first_break(steps, starts) is None
    else:
        in_order = not scattered and "time" not in rows.layout.roles
    if not in_order:
        codes, distinct = encode(ids)
        episode = codes if len(codes) == len(rows) else np.repeat(codes, np.diff(starts))
        starts, ids = np.append(0, np.cumsum(np.bincount(episode))), canonical(distinct)
        if steps is not None and (placed := _placed(episode, starts, steps)) is not None:
            first_steps = np.full(len(ids), steps[placed[0]])
            return Episodes(rows.take(placed), starts, ids, (), scattered, first_steps)
        order, clock = _sorted(rows, episode, steps)
        rows = rows.take(order)
        if steps is not None:
            steps = steps[order]
            _check_steps(rows, steps, starts, ids)
        elif clock is not None:
            in_turn = clock[order]
            ties = _inside(in_turn[1:] == in_turn[:-1], starts)
    if steps is None:
        _check_files(rows, starts, ids)
        return Episodes(rows, starts, ids, (), scattered, ties=ties)
    return Episodes(rows, starts, ids, (), scattered, steps[starts[:-1]])


def _by_endings(rows: Rows, steps: Array | None) -> Episodes:
    """Rows stay in the file's order, and an episode's id is the position of its first row."""
    starts = np.concatenate([[0], np.flatnonzero(ended(rows)[:-1]) + 1, [len(rows)]])
    ids = pl.Series(rows.positions(starts[:-1]))
    if steps is not None:
        if (row := _first_break(steps, starts)) is not None:
            raise _unmarked_ending(rows, "step", row)
        return Episodes(rows, starts, ids, first_steps=steps[starts[:-1]])
    if "time" not in rows.layout.roles:
        return Episodes(rows, starts, ids)
    for clock in (clocks := _clocks(rows)):
        if not len(_inside(clock[1:] < clock[:-1], starts)):
            return Episodes(rows, starts, ids, ties=_inside(clock[1:] == clock[:-1], starts))
    raise _unmarked_ending(rows, "time", int(_inside(clocks[0][1:] < clocks[0][:-1], starts)[0]))


def _unmarked_ending(rows: Rows, role: str, row: int) -> InputError:
    return InputError(
        f"{rows.locator(rows.layout.roles[role][0])(row)}: this does not follow from the row "
        "before, which ends no episode. With --episode-ids endings, the rows must be in order, "
        "and each episode but the last must be marked terminated or truncated."
    )


def ended(rows: Rows) -> Flags:
    """Whether each row is marked terminated or truncated."""
    marks = [rows.role(role, flags) for role in rows.layout.ending_roles]
    return np.asarray(np.any(marks, axis=0))


def _inside(since_previous: Flags, starts: Ints) -> Ints:
    """The rows of which this holds, given from the second row on, unless they begin episodes."""
    since_previous[starts[1:-1] - 1] = False
    return np.flatnonzero(since_previous) + 1


def identifiers(rows: Rows, role: str) -> pl.Series:
    """Each row's episode or cluster id, spelled canonically."""
    names = rows.layout.roles[role]
    word = rows.layout.episode_word if role == "episode" else role
    parts = [checked_ids(rows.column(n), rows.locator(n), word, len(names) > 1) for n in names]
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
    names = rows.layout.columns_of(role)
    if _per_file(rows, role):
        names.append(FILE)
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


def _sorted(rows: Rows, episode: Ints, steps: Array | None) -> tuple[Ints, Array | None]:
    """The order that brings episodes together, and its clock. Ties keep the file's order."""
    clocks: list[Array | None] = [steps]
    if steps is None and "time" in rows.layout.roles:
        clocks = [*_clocks(rows)]
    orders = [_order(episode, clock) for clock in clocks]
    if any(not np.array_equal(order, orders[0]) for order in orders[1:]):
        raise InputError(
            f"{rows.layout.name}, column {rows.layout.roles['time'][0]!r}: the dates could be day "
            "first or month first, and the two put steps in different orders. Write 2024-01-31."
        )
    return orders[0], clocks[0]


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


def _check_files(rows: Rows, starts: Ints, ids: pl.Series) -> None:
    if len(rows.layout.files) == 1 or rows.layout.episode_ids:
        return
    if rows.layout.columns_of(*PLACING_ROLES):  # Two requests of one id would fill a slot twice.
        return
    if len(crossings := np.setdiff1d(_changes(rows.column(FILE)), starts)):
        row = int(crossings[0])
        episode = ids[int(np.searchsorted(starts, row)) - 1]
        word, counter = rows.layout.episode_word, "position" if rows.layout.has_lists else "step"
        raise InputError(
            f"{word.title()} {episode!r} is in both {rows.place(row - 1)} and {rows.place(row)}, "
            f"and there is no {counter} column to tell whether it is one {word} or two. "
            "Pass --episode-ids global or --episode-ids per-file."
        )


def _refuse_doubtful_one_step(rows: Rows) -> None:
    layout = rows.layout
    if "step" in layout.roles:
        raise lacks_episodes(layout, f"it has the step column {layout.roles['step'][0]!r}")
    if layout.ending_roles and not ended(rows).all():
        name = layout.roles[layout.ending_roles[0]][0]
        raise lacks_episodes(layout, f"its column {name!r} has rows that end nothing")


def lacks_episodes(layout: Layout, sign: str, id_column: str = "NAME") -> InputError:
    """The choices for a log without episode ids whose rows show a sign of belonging together."""
    by_endings = ", or --episode-ids endings" if layout.ending_roles else ""
    return InputError(
        f"{layout.name} has no episode column, yet {sign}. If rows follow one another, "
        f"pass {naming('episode', id_column)}{by_endings}. If they only belong together, pass "
        f"{naming('cluster', id_column)}. If each row stands alone, pass --one-step "
        "(one_step=True)."
    )
