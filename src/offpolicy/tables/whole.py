"""A value table of a whole log, in any engine."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from offpolicy.engines.opening import open_parts
from offpolicy.evaluation.plan import policy_pair
from offpolicy.log.layout import Layout, ReadOptions
from offpolicy.policies.forms import columns_wanted, is_estimate, needs_whole_log
from offpolicy.tables.sums import TablePlan


def value_table(
    log: object, target: Any, behavior: Any, plan: TablePlan, reading: ReadOptions
) -> tuple[pl.DataFrame, Layout]:
    """The table, and how the log was read."""
    reading = replace(reading, wanted=columns_wanted([target, behavior]))
    plan = replace(plan, estimated_behavior=is_estimate(behavior))
    whole = partial(needs_whole_log, [target, behavior])
    with open_parts(log, reading, needs_whole=whole) as parts:
        parts.layout.refuse_lists("a table of values")
        sum_part = partial(plan.sums, *policy_pair(parts, target, behavior))
        sums = parts.reduce(partial(sum_part, None, False), operator.add)
        # Each part guessed whether the table is by step. Seldom, the whole log says otherwise.
        while (by_step := plan.is_by_step(sums, parts.layout)) not in sums.kinds:
            again = parts.reduce(partial(sum_part, [by_step], sums.endings.cut > 0), operator.add)
            sums = replace(sums, kinds={**sums.kinds, **again.kinds})
        if plan.lacks_stand_ins(sums, by_step):
            sums = parts.reduce(partial(sum_part, [by_step], True), operator.add)
        return plan.frame(sums, by_step, parts.layout), parts.layout
