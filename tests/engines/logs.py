"""Logs as production systems write them, and checks that an engine reads them as memory does."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import offpolicy as op
from offpolicy.engines.opening import open_parts
from offpolicy.formats import write_frame
from offpolicy.log.layout import ReadOptions
from offpolicy.scoring.groups import groups
from offpolicy.sums.episode_sample import episode_sample
from offpolicy.worlds import random_mdp

WORLD = random_mdp(6, 3, horizon=12, ending=0.15, noise="normal")
POLICY = WORLD.policy
LOG = WORLD.log(500)
ONE_STEP = LOG.drop("episode", "step")
INTERLEAVED = LOG.sort("step", maintain_order=True)


def written(folder, frame, files=1, suffix=".parquet"):
    """The frame in this many files, cut with no regard for episodes."""
    bounds = np.linspace(0, frame.height, files + 1).astype(int)
    return each_written(folder, [frame[start:stop] for start, stop in pairwise(bounds)], suffix)


def each_written(folder, frames, suffix=".parquet"):
    paths = [folder / f"part-{number}{suffix}" for number in range(len(frames))]
    for frame, path in zip(frames, paths, strict=True):
        write_frame(frame, path)
    return paths


def changed(frame, row, **cells):
    here = pl.int_range(pl.len()) == row
    return frame.with_columns(
        pl.when(here).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in cells.items()
    )


def with_blank_rows(frame, every=97):
    rows = [each for row in range(frame.height) for each in [None] * (row % every == 0) + [row]]
    return frame.select(pl.all().gather(pl.Series(rows)))


def figures(result):
    found = {
        "counts": (result.episodes, result.steps),
        "diagnostics": (result.diagnostics.ess, result.diagnostics.pareto_k or 0),
        "headline": (result.value, *result.interval),
        "logged": (result.logged.value, *result.logged.interval),
        "lift": (result.lift.value, *result.lift.interval),
    }
    return found | {name: (each.value, *each.interval) for name, each in result.estimates.items()}


def assert_same(found, expected):
    assert figures(found) == {
        name: pytest.approx(values, rel=1e-9, abs=1e-9)
        for name, values in figures(expected).items()
    }
    assert (found.verdict, set(found.notes)) == (expected.verdict, set(expected.notes))


def assert_agrees(log, target=POLICY, engine="stream", **options):
    found = op.evaluate(log, target, engine=engine, **options)
    expected = op.evaluate(log, target, engine="memory", **options)
    assert_same(found, expected)
    return found, expected


def assert_tables_agree(log, table=op.state_values, engine="stream", **options):
    options = {"horizon": "average", **options}
    found, expected = (table(log, POLICY, engine=name, **options) for name in (engine, "memory"))
    assert_frame_equal(found, expected, rel_tol=1e-9, abs_tol=1e-9)


def assert_same_refusal(log, match, call=op.evaluate, engine="stream", target=POLICY, **options):
    messages = []
    for name in (engine, "memory"):
        with pytest.raises(op.InputError, match=match) as caught:
            call(log, target, engine=name, **options)
        assert caught.type is op.InputError
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def sample_of(source, most_rows, engine, **reading):
    with open_parts(source, ReadOptions(engine=engine, **reading), whole_clusters=False) as parts:
        return episode_sample(parts, most_rows, seed=5)


def assert_same_sample(source, most_rows, engine="stream", **reading):
    def facts(sample):
        log = sample.log
        return (
            [log.rows.origin(row) for row in range(log.steps)],
            [None if log.ids is None else log.ids.to_list(), log.starts.tolist()],
            [groups(log, log.block(), 5).tolist(), log.reward.tolist()],
            [sample.is_whole, sample.endings],
        )

    found = sample_of(source, most_rows, engine, **reading)
    assert facts(found) == facts(sample_of(source, most_rows, "memory", **reading))
    return found
