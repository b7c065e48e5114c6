"""From a file, or data in memory, to a `Log`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from offpolicy.formats import Table, collect, open_tables
from offpolicy.log.layout import Columns, EpisodeIds, Layout, ReadOptions, traced
from offpolicy.log.log import Log
from offpolicy.log.patterns import matcher
from offpolicy.log.tally import Tally
from offpolicy.log.totals import check_total, files_to_add_up
from offpolicy.log.unused.judging import Judged, judge
from offpolicy.support.errors import InputError
from offpolicy.support.forks import check_fork


def read_log(
    source: object,
    *,
    columns: Columns | None = None,
    format: str | None = None,
    encoding: str | None = None,
    density: bool = False,
    one_step: bool = False,
    episode_ids: EpisodeIds | None = None,
) -> Log:
    """Read a log into memory, with all of its columns, and check it.

    Args:
        source: A path, glob or list of paths; a Polars, pandas or Arrow table; or a dict of
            arrays, flat or all shaped [episode, step].
        columns: Role to column, for columns under other names: `{"reward": "click"}`.
            None says that no column plays a role.
        format: Overrides the format that the content suggests.
        encoding: Of a text file that is not UTF-8, such as "shift_jis" or "cp1251".
        density: The probabilities are densities of continuous actions, and may exceed 1.
        one_step: Every row is an episode, whatever the columns suggest.
        episode_ids: Whether an id means one episode in all files ("global") or not ("per-file").
            With "endings", a log needs no ids: a new episode starts after each row that is
            terminated or truncated.
    """
    log = load(
        source, ReadOptions(columns, format, density, one_step, episode_ids, encoding=encoding)
    )
    _ = log.lists if log.layout.has_lists else log.rewards
    _ = log.behavior, log.target, log.endings, log.sample_weights, log.units
    return log


def load(source: object, options: ReadOptions) -> Log:
    """A log whose columns are checked when they are first used."""
    check_fork()
    if isinstance(source, Log):
        if options.columns or options.density or options.one_step or options.episode_ids:
            raise InputError("This log is read already. Reading options belong in read_log.")
        return source
    return OpenLog.of(source, options).gather()


@dataclass(frozen=True)
class OpenLog:
    """A log whose roles are settled, and whose rows any engine may now read."""

    judged: Judged
    columns: Sequence[str]

    @staticmethod
    def of(source: object, options: ReadOptions) -> "OpenLog":
        tables = open_tables(
            source,
            format=options.format,
            columns=options.columns,
            encoding=options.encoding,
            is_needed=options.wanted or matcher(options.in_use),
        )
        judged = judge(tables, options)
        needed = judged.files.needed(options.wanted)
        return OpenLog(judged, [*needed, *judged.watched, *judged.followed])

    @property
    def tables(self) -> Sequence[Table]:
        return self.judged.files.tables

    @property
    def layout(self) -> Layout:
        return self.judged.files.layout

    @property
    def is_held(self) -> bool:
        """Whether all rows are in memory already."""
        return self.judged.whole is not None or not any(each.is_stored for each in self.tables)

    @cached_property
    def frames(self) -> list[pl.LazyFrame]:
        return self.judged.files.frames(self.columns)

    def gather(self, *, whole: bool = True) -> Log:
        """The log in memory. Unless it is `whole`, it is for the caller to tally it."""
        layout, parts = self.layout, self._parts()
        log = Log.of(parts[0] if len(parts) == 1 else pl.concat(parts), layout)
        if log is None:
            raise layout.empty()
        if self.judged.watched or self.judged.followed:
            frames = [part.lazy() for part in parts]
            self.judged.look_again(frames, scattered=log.arranged.scattered)
        if whole:
            self.check(Tally.of(log, whole=True), parts)
        else:
            self.check(Tally(files_to_add_up=files_to_add_up(log.rows)), parts)
        return log

    def look_again(self, scattered: bool) -> None:
        self.judged.look_again(self.frames, scattered=scattered)

    def check(self, tally: Tally, parts: Sequence[pl.DataFrame] | None = None) -> None:
        """Refuse what the tally of all rows shows. `parts` are the files, if they are in memory."""
        for file in sorted(tally.files_to_add_up):
            frame = self.frames[file] if parts is None else parts[file].lazy()
            check_total(self.tables[file], frame, self.layout, file)
        tally.check(self.layout)

    def _parts(self) -> list[pl.DataFrame]:
        if (whole := self.judged.whole) is not None:
            spare = set(self.layout.header).difference(self.columns)
            parts = [_without(part, spare) for part in whole]
            if len(parts) == 1:
                return parts
            frames = [part.lazy() for part in parts]
        else:
            frames = self.frames
        if len(frames) > 1:
            frames = [traced(frame, self.layout, file) for file, frame in enumerate(frames)]
        return [collect(table, frame) for table, frame in zip(self.tables, frames, strict=True)]


def _without(frame: pl.DataFrame, names: set[str]) -> pl.DataFrame:
    """As `drop`, which plans a query and so takes several times as long on a small log."""
    frame = frame.clone()
    for name in names.intersection(frame.columns):
        frame.drop_in_place(name)
    return frame
