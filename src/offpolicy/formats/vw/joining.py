"""The files of one Vowpal Wabbit log, as VW sees them when it is fed one after another."""

from dataclasses import replace

import polars as pl

from offpolicy.formats.table import Table
from offpolicy.support.errors import InputError


def as_one_log(tables: list[Table]) -> list[Table]:
    """Events are numbered on through the files, and every file has the same columns."""
    if any(table.events is None for table in tables):
        return tables
    filled, frames = [], []
    events = skipped = 0
    for table in tables:
        if not (frame := table.frame.collect()).is_empty():
            filled.append(table)
            frames.append(frame.with_columns(pl.col("event") + events))
        events += table.events or 0
        skipped += table.skipped
    if not filled:
        raise _nothing_to_evaluate(tables, events, skipped)
    if any("n_candidates" in frame and frame["n_candidates"].null_count() for frame in frames):
        frames = [frame.drop("n_candidates", strict=False) for frame in frames]
    most_actions = max(frame.select(pl.max("action")).item() for frame in frames)
    defaults = {"sample_weight": pl.lit(1.0), "n_candidates": pl.lit(most_actions, pl.Int64)}
    for name, default in defaults.items():
        if any(name in frame for frame in frames):
            frames = [f if name in f else f.with_columns(default.alias(name)) for f in frames]
    first, *others = (
        replace(table, frame=frame.lazy(), events=0, skipped=0)
        for table, frame in zip(filled, frames, strict=True)
    )
    return [replace(first, events=events, skipped=skipped), *others]


def _nothing_to_evaluate(tables: list[Table], events: int, skipped: int) -> InputError:
    name = tables[0].name + (f" and {len(tables) - 1} more" if tables[1:] else "")
    if events:
        return InputError(
            f"None of the {events:,} events in {name} has a contextual-bandit label "
            "(action, cost and probability). It may be test data, or another kind of problem."
        )
    if not skipped:
        return InputError(f"{name} is empty.")
    return InputError(
        f"{name} has no events to evaluate: all {skipped:,} are skipped, as Vowpal Wabbit skips "
        "those with _skipLearn or a pdrop of 1, lone RewardValue lines and checkpoints."
    )
