"""An id that repeats beside a position, in a log that nobody said to hold ranked lists.

If both have their usual names, the log is read as lists. Otherwise it is refused with the choices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offpolicy.log.layout import Files, Layout, naming
from offpolicy.log.list_roles import PLACING_ROLES, request_columns, spelled
from offpolicy.log.rows import Rows
from offpolicy.log.unused import vocabulary, written
from offpolicy.log.unused.drawing import Sampler, comes_back, first_rows, first_sample
from offpolicy.log.unused.names import Name
from offpolicy.log.unused.sample import Column, Sample
from offpolicy.log.unused.sequences import LEAST_EXPECTED, STRAYS, collisions
from offpolicy.support.arrays import Array, Floats, Ints
from offpolicy.support.errors import InputError
from offpolicy.support.roles import REQUEST_NAMES

# Of the ids with several positions, this share must count them without a gap.
_WITHOUT_GAPS = 0.8
# So many columns are tried as the id, and so many are followed through a log to see them repeat.
_MOST_IDS, _MOST_FOLLOWED = 256, 3


class _Ranking(NamedTuple):
    request: str
    position: str


def settled_roles(files: Files) -> dict[str, str]:
    """The request, if a column that is called so repeats beside `position` or `shown`."""
    layout = files.layout
    if not _may_hold_lists(layout) or layout.options.one_step or "step" in layout.named:
        return {}
    unused = _plain_columns(files)
    if not (placing := spelled(PLACING_ROLES, unused)):
        return {}
    if len(ids := request_columns(unused)) != 1 or written.has_our_header(layout):
        return {}
    if layout.has_episodes and layout.columns_of("step", *layout.ending_roles):
        # Beside episodes that have steps, a position may well be a place in the world.
        found = _ranking(files, ids, spelled(["position"], placing)) is not None
    else:
        found = _repeats(files, ids[0], placing[0])
    return {"request": ids[0]} if found else {}


def _repeats(files: Files, request: str, placing: str) -> bool:
    names = [*files.layout.columns_of(*files.layout.roles), request, placing]
    sample = first_sample(first_rows(files, names, all_needed=False)[0], files.layout)
    if sample is None:
        return False
    ids = Column(request, sample.as_written).codes
    if ids.max() + 1 < np.count_nonzero(ids >= 0):
        return True
    if sample.is_all or _numbers_rows(ids, Column(placing, sample.as_written).codes):
        return False
    return comes_back(request, files.tables, [], files.frames([request]))


def _numbers_rows(ids: Ints, positions: Array) -> bool:
    """Whether ids rise row by row through mixed positions, as they do in no order of lists."""
    return bool((np.diff(ids) > 0).all() and (np.diff(positions) < 0).any())


def check(files: Files) -> tuple[str, ...]:
    """Refuse a log that looks like lists. If the user said that rows stand alone, give a note."""
    layout = files.layout
    if not _may_hold_lists(layout) or (layout.has_episodes and layout.ending_roles):
        return ()
    if "step" in layout.roles and (layout.has_episodes or "step" in layout.named):
        return ()
    unused = _plain_columns(files)
    positions = [name for name in unused if _is_position(Name.of(name))]
    if not positions:
        return ()
    tying = [
        names[0] for role in ("episode", "cluster") if len(names := layout.roles.get(role, ()))
    ]
    others = [name for name in unused if name not in positions and _may_be_id(files, name)]
    others.sort(key=lambda name: (not spelled(REQUEST_NAMES, [name]), not Name.of(name).is_id))
    if (found := _ranking(files, [*tying, *others[:_MOST_IDS]], positions)) is None:
        return ()
    sign = f"{found.position!r} numbers the rows of each {found.request!r}, like a ranked list"
    options = f"{naming('request', found.request)} {naming('position', found.position)}"
    if layout.options.one_step:
        return (f"Rows stand alone, as asked, though {sign}. To read lists, pass {options}.",)
    raise InputError(
        f"{layout.name}: the column {sign}. Slots affect one another, so they are neither steps "
        f"nor independent rows. If they were shown together, pass {options}. If they follow one "
        f"another in time, pass {naming('episode', found.request)} "
        f"{naming('step', found.position)}. If the log holds no lists, pass --column request= "
        "with nothing after the sign."
    )


def _may_hold_lists(layout: Layout) -> bool:
    if layout.has_lists or layout.split_at_endings:
        return False
    return layout.declined.isdisjoint(("request", "position"))


def _plain_columns(files: Files) -> list[str]:
    types = files.schemas[0]
    return [n for n in files.layout.unused() if not (types[n].is_nested() or types[n].is_object())]


def _is_position(name: Name) -> bool:
    return name.head in vocabulary.POSITIONS and name.words[0] not in vocabulary.QUALIFIER


def _may_be_id(files: Files, label: str) -> bool:
    layout, name = files.layout, Name.of(label)
    if files.schemas[0][label].is_float() and not name.is_id:
        return False
    if layout.one_step and not layout.options.one_step:  # The format's own columns are no ids.
        return bool(name.is_id or spelled(REQUEST_NAMES, [label]))
    return not (name.is_measure or name.is_clock or name.is_row_number or name.is_weight)


def _ranking(files: Files, ids: Sequence[str], positions: Sequence[str]) -> _Ranking | None:
    """An id within which a position is unique: in the first rows, or in all rows of some ids."""
    if not ids or not positions:
        return None
    layout = files.layout
    names = [*layout.columns_of(*layout.roles), *ids, *positions]
    if (sample := first_sample(first_rows(files, names, all_needed=False)[0], layout)) is None:
        return None
    open_pairs = []
    for pair in (_Ranking(request, position) for request in ids for position in positions):
        if verdict := _is_ranking(sample, pair):
            return pair
        if verdict is None and not sample.is_all:
            open_pairs.append(pair)
    for request in list(dict.fromkeys(pair.request for pair in open_pairs))[:_MOST_FOLLOWED]:
        kept = [*layout.columns_of(*layout.roles), request, *positions]
        followed = Sampler(files.tables, layout, files.frames(kept), kept).following([request])
        for pair in (each for each in open_pairs if each.request == request):
            if followed is not None and _is_ranking(followed, pair):
                return pair
    return None


def _is_ranking(sample: Sample, pair: _Ranking) -> bool | None:
    """None where only the log's other rows can tell."""
    rows = sample.as_written
    positions = Column(pair.position, rows).whole_numbers
    if positions is None or (group := _groups(rows, pair.request)) is None:
        return False
    if _numbers_rows(group, positions):
        return False
    # -1 or 0 may stand for a candidate that was not shown.
    verdicts = [_counts_slots(group, positions, least) for least in (0, 1)]
    if any(verdicts):
        return True
    # Following an id takes a pass, which a column whose cells all differ gets only for its name.
    is_named = Name.of(pair.request).is_id or bool(spelled(REQUEST_NAMES, [pair.request]))
    repeats = group.max() + 1 < np.count_nonzero(group >= 0)
    may_repeat = is_named or repeats or pair.request not in sample.layout.unused()
    return None if None in verdicts and may_repeat else False


def _groups(rows: Rows, label: str) -> Ints | None:
    """A number for each row's id; None if the column holds no ids of requests."""
    column = Column(label, rows)
    if column.is_fractional or column.is_date or column.distinct < 2:
        return None
    # An item's rows may fill each position once, in a table of totals. A query's lie together.
    runs = 1 + np.count_nonzero(column.codes[1:] != column.codes[:-1])
    is_item = column.name.is_thing and column.name.head not in vocabulary.PAGES
    return None if is_item and runs > column.distinct else column.codes


def _counts_slots(group: Ints, positions: Floats, least: int) -> bool | None:
    kept = (group >= 0) & (positions >= least) & (positions <= len(positions))
    if np.count_nonzero(kept) < 2:
        return False
    group, slots = group[kept], positions[kept].astype(np.int64)
    if (first := slots.min()) > 1:
        return False
    found, by_chance = collisions(group, slots)
    if found > STRAYS * by_chance:
        return False
    sizes = np.bincount(group)
    last = np.zeros(len(sizes), np.int64)
    np.maximum.at(last, group, slots)
    several, is_whole = sizes > 1, last - first + 1 == sizes
    if np.count_nonzero(several) < 2 or is_whole[several].mean() < _WITHOUT_GAPS:
        return None
    # Where chance could have kept them apart, every id must have a whole list, and most a long one.
    is_plain = is_whole[sizes > 0].all() and sizes[several].sum() > len(group) / 2
    return True if by_chance >= LEAST_EXPECTED or is_plain else None
