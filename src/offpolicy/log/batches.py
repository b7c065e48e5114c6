"""A log that arrives batch by batch, where an episode may go on in a later batch."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from offpolicy.log.cells import whole_numbers
from offpolicy.log.episodes import arrange, ended
from offpolicy.log.labels import positions
from offpolicy.log.layout import Layout, ReadOptions
from offpolicy.log.log import Log
from offpolicy.log.reading import OpenLog, load
from offpolicy.log.rows import Rows
from offpolicy.log.tally import Tally
from offpolicy.support.arrays import Flags, Ints
from offpolicy.support.errors import InputError


@dataclass(frozen=True)
class Batches:
    options: ReadOptions
    open: list[Log] = field(default_factory=list)
    """The episodes that may yet go on: none, or one log of them."""
    layout: Layout | None = None
    first_step: int | None = None
    tally: Tally = field(default_factory=Tally)
    """Of the episodes that are whole."""

    def after(self, batch: object) -> tuple[list[Log], "Batches"]:
        """The episodes that this batch shows to be whole, and what is then still open."""
        if isinstance(batch, Log):
            return self._sorted_out(load(batch, self.options))
        closed, batches = self._sorted_out(OpenLog.of(batch, self.options).gather(whole=False))
        tally = sum((Tally.of(log) for log in closed), self.tally)
        if closed:
            tally.check(closed[0].layout)
        return closed, replace(batches, tally=tally)

    def _sorted_out(self, log: Log) -> tuple[list[Log], "Batches"]:
        log.layout.refuse_lists("a table of values")
        if log.layout.split_at_endings and log.layout.has_episodes:
            log = _joined([*self.open, log])
            still_open = ~ended(log.rows.take(log.starts[1:] - 1))
            batches = replace(self, open=_those(log, still_open), layout=log.layout)
            return _those(log, ~still_open), batches
        if log.ids is None or not log.has("step"):
            return [log], replace(self, layout=log.layout)
        first = int(_first_steps(log).min()) if self.first_step is None else self.first_step
        closed, last_id = [], log.ids[-1:]
        for held in self.open:
            assert held.ids is not None and log.ids is not None
            again = positions(held.ids, log.ids)
            goes_on = (again >= 0) & (_first_steps(log)[again] > first)
            waits = (again < 0) & (held.endings is not None)
            closed += _those(held, ~(goes_on | waits))
            log = _joined([*_those(held, goes_on | waits), log])
        assert log.ids is not None
        if (late := _first_steps(log) > first).any():
            raise InputError(
                f"Episode {log.ids[int(late.argmax())]!r} goes on from an earlier batch, where it "
                "was taken as whole. Add a terminated column, or cut batches between episodes."
            )
        if log.endings is None:
            still_open = np.arange(log.episodes) == positions(last_id, log.ids)[0]
        else:
            still_open = log.endings[0] & ~log.endings[1]
        batches = replace(self, open=_those(log, still_open), layout=log.layout, first_step=first)
        return closed + _those(log, ~still_open), batches


def _first_steps(log: Log) -> Ints:
    return log.rows.take(log.starts[:-1]).role("step", whole_numbers)


def _those(log: Log, chosen: Flags) -> list[Log]:
    return [log.take(np.flatnonzero(chosen))] if chosen.any() else []


def _joined(logs: list[Log]) -> Log:
    if len(logs) == 1:
        return logs[0]
    frames = [
        log.rows.frame if log.rows.order is None else log.rows.frame[log.rows.order] for log in logs
    ]
    return Log(arrange(Rows(pl.concat(frames, how="diagonal_relaxed"), logs[-1].layout)))
