"""A bounded sample of a log's whole episodes, the same however the log is cut into parts."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from offpolicy.formats.table import LINE
from offpolicy.kernels.codes import hashed_groups
from offpolicy.log.episodes import arrange
from offpolicy.log.layout import ROW, Layout
from offpolicy.log.log import Log, id_numbers
from offpolicy.log.rows import Rows
from offpolicy.sums.endings import Endings
from offpolicy.support.arrays import Array, Flags, Ints
from offpolicy.support.errors import InputError

Result = TypeVar("Result")

# However long they are, so that each of three folds holds more than a dozen.
FEWEST_EPISODES = 48
# Long episodes may take a sample this far beyond its size. With 20 features that is 800 MB.
MOST_EXTRA_ROWS = 5_000_000
# Added to the seed, since the draw must not follow the hash by which episodes fall into groups.
_SEED, _HASHES = 1 << 42, 1 << 32


class Reducible(Protocol):
    """What the sample needs of an engine's parts."""

    def whole_log(self) -> Log | None: ...

    def reduce(
        self, task: Callable[[Log], Result], merge: Callable[[Result, Result], Result]
    ) -> Result: ...


@dataclass(frozen=True)
class EpisodeSample:
    log: Log
    """Its episodes have the ids, clusters, groups and lines that they have in the whole log."""
    is_whole: bool
    """Nothing was left out or put in another order. A log in memory is then its own sample."""
    episodes: Ints | None
    """For a log in memory, the numbers of these episodes in it."""
    endings: Endings
    """Of the whole log."""


def episode_sample(parts: Reducible, most_rows: int, seed: int) -> EpisodeSample:
    """The episodes of least hash, up to the one that reaches `most_rows`. None has weight 0.

    It takes a pass, unless the log is in memory.
    """
    if (log := parts.whole_log()) is None:
        draw: _Draw = parts.reduce(partial(_Draw.of, most_rows, seed), operator.add)
        return draw.sample()
    if log.steps <= most_rows and _has_weight(log).all() and not _share_lines(log):
        return EpisodeSample(log, True, np.arange(log.episodes), _endings(log))
    episodes = _drawn(log, most_rows, seed)[0]
    _check_size(np.diff(log.starts)[episodes], most_rows, log.layout)
    if len(episodes) == log.episodes and not _share_lines(log):
        return EpisodeSample(log, True, episodes, _endings(log))
    episodes = episodes[_by_place(log.take(episodes))]
    return EpisodeSample(log.take(episodes), False, episodes, _endings(log))


@dataclass(frozen=True)
class _Draw:
    """The episodes of some parts that may yet be in the sample."""

    hashes: Ints
    lengths: Ints
    frame: pl.DataFrame
    """Their rows, episode after episode."""
    layout: Layout
    endings: Endings
    offered: int
    """How many episodes they were drawn from."""
    most_rows: int

    @staticmethod
    def of(most_rows: int, seed: int, log: Log) -> "_Draw":
        episodes, hashes = _drawn(log, most_rows, seed)
        taken = log.take(episodes)
        frame = taken.rows.portable()
        if log.units is None:  # Then a row's number decides its group.
            frame = frame.with_columns(pl.Series(ROW, taken.rows.numbers(np.arange(taken.steps))))
        lengths = np.diff(taken.starts)
        return _Draw(hashes, lengths, frame, log.layout, _endings(log), log.episodes, most_rows)

    def __add__(self, other: "_Draw") -> "_Draw":
        hashes = np.concatenate([self.hashes, other.hashes])
        lengths = np.concatenate([self.lengths, other.lengths])
        kept = _least_hashed(hashes, lengths, self.most_rows)
        frame = pl.concat([self.frame, other.frame], how="vertical_relaxed")
        return _Draw(
            hashes[kept],
            lengths[kept],
            _compacted(frame.filter(np.repeat(kept, lengths))),
            self.layout,
            self.endings + other.endings,
            self.offered + other.offered,
            self.most_rows,
        )

    def sample(self) -> EpisodeSample:
        _check_size(self.lengths, self.most_rows, self.layout)
        rows = Rows(self.frame, self.layout)
        every = np.arange(len(rows))
        written = np.lexsort([rows.numbers(every), rows.positions(every)])
        # Put back as they were written, all of a log's rows are arranged as they are in memory.
        log = Log(arrange(Rows(self.frame[written], self.layout)))
        is_whole = log.episodes == self.offered and not _share_lines(log)
        ordered = log if is_whole else log.take(_by_place(log))
        return EpisodeSample(ordered, is_whole, None, self.endings)


def _compacted(frame: pl.DataFrame) -> pl.DataFrame:
    """A copy. Filtered text still holds the buffers of every part that it came from."""
    return pl.read_ipc(frame.rechunk().write_ipc(None).getvalue())


def _drawn(log: Log, most_rows: int, seed: int) -> tuple[Ints, Ints]:
    """The numbers of the episodes that this log alone would give, and their hashes."""
    episodes = np.flatnonzero(_has_weight(log))
    hashes = hashed_groups(_keys(log)[episodes], seed + _SEED, _HASHES)
    kept = _least_hashed(hashes, np.diff(log.starts)[episodes], most_rows)
    return episodes[kept], hashes[kept]


def _keys(log: Log) -> Array:
    """For each episode a number that it has in every engine."""
    if log.ids is not None:
        return id_numbers(log.ids)
    firsts = log.starts[:-1]
    return log.rows.numbers(firsts) if log.units is None else log.rows.positions(firsts)


def _least_hashed(hashes: Ints, lengths: Ints, most_rows: int) -> Flags:
    """Which episodes to keep, those of equal hash alike.

    Only the episodes of less hash count against one, so what a part drops the whole drops too.
    """
    most = max(most_rows, FEWEST_EPISODES)
    low = np.arange(len(hashes))
    if len(hashes) > most:
        low = np.flatnonzero(hashes <= np.partition(hashes, most)[most])
    low = low[np.argsort(hashes[low])]
    rows_before = np.cumsum(lengths[low]) - lengths[low]
    too_few = np.arange(len(low)) < FEWEST_EPISODES
    wanted = (rows_before < most_rows) | (too_few & (rows_before <= most_rows + MOST_EXTRA_ROWS))
    return hashes <= int(hashes[low[wanted]].max(initial=-1))


def _by_place(log: Log) -> Ints:
    """The episodes in the order of their first rows. One line may hold several."""
    return np.lexsort([_keys(log), log.rows.positions(log.starts[:-1])])


def _share_lines(log: Log) -> bool:
    """Whether episodes begin on one line, as in RLlib's batches. Parts lose their order there."""
    if log.ids is None or LINE not in log.rows.frame:
        return False
    return len(np.unique(log.rows.positions(log.starts[:-1]))) < log.episodes


def _has_weight(log: Log) -> Flags:
    weights = log.sample_weights
    return np.ones(log.episodes, np.bool_) if weights is None else weights > 0


def _endings(log: Log) -> Endings:
    return Endings.of(np.diff(log.starts), log.endings, log.counts)


def _check_size(lengths: Ints, most_rows: int, layout: Layout) -> None:
    if not len(lengths):
        raise InputError(f"{layout.name}: every sample weight is 0.")
    if lengths.sum() > (limit := most_rows + MOST_EXTRA_ROWS):
        raise InputError(
            f"The episodes of {layout.name} are too long to fit anything to features. A fit needs "
            f"{FEWEST_EPISODES} whole episodes, or all that there are, within {limit:,} rows. Cut "
            "them into shorter ones that are marked truncated, or leave out --features."
        )
