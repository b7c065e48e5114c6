"""A column called `request` or the like that repeats beside a position: a log of ranked lists."""

import polars as pl

from offpolicy.log.layout import Files
from offpolicy.log.list_roles import PLACING_ROLES, spelled
from offpolicy.log.rewards import filled_cells
from offpolicy.log.unused import written
from offpolicy.log.unused.drawing import SAMPLE_ROWS, comes_back, first_rows
from offpolicy.support.roles import REQUEST_NAMES


def settled_roles(files: Files) -> dict[str, str]:
    layout = files.layout
    if layout.has_lists or layout.options.one_step or layout.split_at_endings:
        return {}
    if not layout.named.isdisjoint(("request", "step")) or "position" in layout.declined:
        return {}
    unused = layout.unused()
    if not (placing := spelled(PLACING_ROLES, unused)) or written.has_our_header(layout):
        return {}
    ids = spelled(REQUEST_NAMES, unused)
    if len(ids) != 1 or any(files.schemas[0][name].is_nested() for name in (*ids, *placing)):
        return {}
    parts, is_whole = first_rows(files, ids, all_needed=False)
    first = filled_cells(pl.concat(part[ids[0]] for part in parts))[1]
    repeats = any(each.n_unique() < len(each) for each in (first.head(SAMPLE_ROWS), first))
    if not repeats and not is_whole:
        repeats = comes_back(ids[0], files.tables, [], files.frames(ids))
    return {"request": ids[0]} if repeats else {}
