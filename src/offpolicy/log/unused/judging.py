"""The one place where unused columns are looked at.

The first look is at the log's first rows, before it is read. A column that they cannot settle is
read with the log, and gets a second look: at the log's last rows, and at all rows of some ids.
Both looks depend on the files alone, so every engine comes to the same decision.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import polars as pl

from offpolicy.formats import Table
from offpolicy.log.layout import Files, Layout, ReadOptions, naming
from offpolicy.log.unused import (
    counts,
    endings,
    order,
    people,
    repeats,
    requests,
    sequences,
    weights,
    written,
)
from offpolicy.log.unused.drawing import Sampler, comes_back, first_rows, first_sample
from offpolicy.log.unused.names import Name
from offpolicy.log.unused.sample import Column, Sample
from offpolicy.support.errors import InputError

# At most this many columns are looked at for their names, and as many again for their cells alone.
_MOST_COLUMNS = 32
# This many columns that differ only in a number, such as x1 to x8, are a vector of features.
_LEAST_VECTOR = 8
# These are wanted by every call, for the policies of some formats, whether or not it names them.
_READ_ANYWAY = ("event", "position")


class Sign(Protocol):
    """A way in which an unused column shows that the log is being misread."""

    def concerns(self, layout: Layout, name: Name) -> bool:
        """Whether a column of this name is worth a look."""

    def check(self, sample: Sample, columns: list[Column]) -> list[Column]:
        """Refuse the log, or return the columns that rows outside the sample could yet refute."""


# In the order in which a user should answer them.
_SIGNS: tuple[Sign, ...] = (sequences, order, endings, repeats, people, weights)


@dataclass(frozen=True)
class Judged:
    """A log after the first look."""

    files: Files
    suspects: Sequence[str] = ()
    """The unused columns that were looked at."""
    watched: Sequence[str] = ()
    """Those about which the log's other rows may say otherwise."""
    followed: Sequence[str] = ()
    """The ids that did not repeat, and may yet."""
    whole: Sequence[pl.DataFrame] | None = None
    """Every file's rows, if the log was so small that they were all read."""

    def look_again(self, frames: Sequence[pl.LazyFrame], *, scattered: bool) -> None:
        """`frames` have each file's watched and followed columns, and those with a role."""
        tables, layout = self.files.tables, self.files.layout
        playing = layout.columns_of(*layout.roles)
        if self.watched:
            sampler = Sampler(tables, layout, frames, [*playing, *self.watched])
            ids = layout.columns_of("episode")
            _check(sampler.following(ids) if scattered else sampler.both_ends(), self.watched)
        for name in self.followed:
            if comes_back(name, tables, layout.columns_of("episode"), frames):
                names = [*playing, *self.suspects]
                sampler = Sampler(tables, layout, self.files.frames(names), names)
                _check(sampler.following([name]), self.suspects)


def judge(tables: Sequence[Table], options: ReadOptions) -> Judged:
    """Refuse a log that an unused column shows to be misread, or give that column its role."""
    files = Files.of(tables, options)
    if roles := requests.settled_roles(files):
        return judge(_with_roles(tables, roles), options)
    if notes := requests.check(files):
        files = replace(files, layout=replace(files.layout, notes=(*files.layout.notes, *notes)))
    layout = files.layout
    unused, types = _unused(layout, options), files.schemas[0]
    suspects = _suspects(files, unused)
    may_count = [n for n in unused if counts.is_named_so(layout, n) and _is_plain(types[n])]
    if not suspects and not may_count:
        _check_endings_option(layout)
        return Judged(files)
    needed = files.needed(None if may_count else options.wanted)
    parts, is_whole = first_rows(files, [*needed, *suspects], all_needed=options.wanted is None)
    if (sample := first_sample(parts, layout)) is None:
        return Judged(files)
    roles = endings.settled_roles(sample, _concerning(endings, sample, suspects))
    if roles := roles or counts.settled_roles(sample, may_count) or written.settled_roles(sample):
        return judge(_with_roles(tables, roles), options)
    _check_endings_option(layout)
    unsettled = _check(sample, suspects)
    whole = parts if is_whole else None
    if sample.is_all:
        return Judged(files, whole=whole)
    ids = [c.label for sign, c in unsettled if sign in (people, sequences) and c.distinct != 1]
    followed = list(dict.fromkeys(ids))
    watched = [
        c.label for sign, c in unsettled if sign not in (people, sequences) or c.distinct == 1
    ]
    return Judged(files, suspects, list(dict.fromkeys(watched)), followed, whole)


def _with_roles(tables: Sequence[Table], roles: dict[str, str]) -> list[Table]:
    return [replace(each, roles={**each.roles, **roles}) for each in tables]


def _check(sample: Sample | None, suspects: Sequence[str]) -> list[tuple[Sign, Column]]:
    """The columns that some sign leaves unsettled."""
    if sample is None:
        return []
    unsettled = []
    for sign in _SIGNS:
        if columns := _concerning(sign, sample, suspects):
            unsettled += [(sign, column) for column in sign.check(sample, columns)]
    return unsettled


def _concerning(sign: Sign, sample: Sample, suspects: Sequence[str]) -> list[Column]:
    return [sample.column(n) for n in suspects if sign.concerns(sample.layout, Name.of(n))]


def _check_endings_option(layout: Layout) -> None:
    if not layout.split_at_endings or layout.one_step:
        return
    if not layout.ending_roles:
        advice = "Name it with --column terminated=NAME or --column truncated=NAME."
        raise layout.missing("column of endings for --episode-ids endings", advice)
    if "episode" in layout.roles:
        name = layout.roles["episode"][0]
        raise InputError(
            f"{layout.name} has the episode column {name!r}, so it needs no --episode-ids endings. "
            f"If one id has several episodes, pass {naming('cluster', name)} in its place."
        )


def _unused(layout: Layout, options: ReadOptions) -> tuple[str, ...]:
    unused = layout.unused(options.in_use)
    if layout.has_lists and len(parts := layout.roles["episode"]) > 1:
        unused += tuple(name for name in parts if Name.of(name).is_person)  # It may be a cluster.
    if options.wanted is None:
        return unused
    anyway = _READ_ANYWAY if layout.has_episodes else ()
    return tuple(name for name in unused if name in anyway or not options.wanted(name))


def _suspects(files: Files, unused: Sequence[str]) -> list[str]:
    """The unused columns that are worth a look, in the order of the header."""
    layout, types = files.layout, files.schemas[0]
    if len(unused) >= _LEAST_VECTOR:
        stems = Counter(Name.of(name) for name in unused)
        unused = tuple(name for name in unused if stems[Name.of(name)] < _LEAST_VECTOR)
    found = [
        name
        for name in unused
        if any(sign.concerns(layout, Name.of(name)) for sign in _SIGNS) and _is_plain(types[name])
    ]
    if len(found) <= _MOST_COLUMNS:
        return found
    telling = [name for name in found if Name.of(name).is_telling]
    rest = [name for name in found if not Name.of(name).is_telling and not types[name].is_float()]
    chosen = {*telling[:_MOST_COLUMNS], *rest[:_MOST_COLUMNS]}
    return [name for name in found if name in chosen]


def _is_plain(dtype: pl.DataType) -> bool:
    return not (dtype.is_nested() or dtype.is_object() or isinstance(dtype, pl.Null))
