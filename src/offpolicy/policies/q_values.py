"""What a user passes as `q=`: values for each row, or a table of states."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from offpolicy.log.labels import keys_of
from offpolicy.log.log import Log
from offpolicy.policies.context import Context
from offpolicy.policies.declared import ByRow, LogProb, Rule
from offpolicy.policies.functions import ask
from offpolicy.policies.indexing import indexed
from offpolicy.policies.rowwise import by_action, in_log_order
from offpolicy.policies.table import PolicyTable
from offpolicy.policies.tabulate import as_array, tabulate
from offpolicy.support.arrays import Array
from offpolicy.support.errors import InputError


@dataclass(frozen=True, eq=False)
class RowQ:
    source: Any
    """A function of a frame of rows, or an array with a line for each row as written."""

    def on(self, log: Log) -> tuple[Array, pl.Series | None]:
        """Values [row, action], and the actions of the columns; None if there is only one axis."""
        if callable(self.source):
            return by_action(ask(self.source, log.to_polars()), log, "q")
        values = in_log_order(as_array(self.source, "q"), log)
        if hasattr(self.source, "columns"):
            return values, keys_of(self.source.columns)
        return by_action(values, log, "q")


def parse_q(q: Any, context: Context) -> RowQ | PolicyTable:
    """Decided on the whole log, for any form but a single number."""
    if isinstance(q, Rule):
        raise InputError("q holds a value for every action, and a rule gives only an action.")
    if isinstance(q, LogProb):
        raise InputError("q holds a value for every action, and op.log_prob gives a policy.")
    if callable(q):
        return RowQ(q)
    q = indexed(q, "q", context)
    return RowQ(q.values) if isinstance(q, ByRow) else tabulate(q, "q", context.layout, q=True)
