"""A streamed log is refused as it is in memory, with the true file and line."""

import polars as pl
import pytest
from engines.logs import (
    INTERLEAVED,
    LOG,
    ONE_STEP,
    POLICY,
    assert_agrees,
    assert_same_refusal,
    changed,
    each_written,
    with_blank_rows,
    written,
)

import offpolicy as op
from offpolicy.engines import opening, survey
from offpolicy.evaluation import segments

EPISODE, STEP = pl.col("episode"), pl.col("step")
EITHER_ORDER = pytest.mark.parametrize("log", [LOG, INTERLEAVED], ids=["contiguous", "interleaved"])


@EITHER_ORDER
@pytest.mark.parametrize("files, suffix", [(1, ".parquet"), (1, ".csv"), (30, ".csv")])
@pytest.mark.parametrize("row", [0, 499, 500, 1234, LOG.height - 1])
def test_a_bad_cell(tmp_path, log, files, suffix, row):
    bad = with_blank_rows(changed(log, row, behavior_prob=0.0), every=700)
    assert_same_refusal(written(tmp_path, bad, files, suffix), r"part-\d+\.\w+, (row|line) \d+")


@EITHER_ORDER
def test_gaps_repeats_and_missing_ids(tmp_path, log):
    episode = LOG.filter(STEP == 5)["episode"][100]
    middle = (episode == EPISODE) & (STEP == 3)
    assert_same_refusal(written(tmp_path, log.filter(~middle), 2), "has a gap")
    assert_same_refusal(written(tmp_path, pl.concat([log, log.filter(middle)]), 2), "twice")
    assert_same_refusal(written(tmp_path, changed(log, 1500, episode=None), 2), "no episode id")


def test_an_id_in_two_files_without_steps(tmp_path):
    frames = [LOG.drop("step"), LOG.drop("step").filter(EPISODE == 250)]
    assert_same_refusal(each_written(tmp_path, frames), "--episode-ids")


@pytest.mark.parametrize("held", [100, 10_000])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.String, pl.Categorical])
def test_an_unused_id_that_repeats_only_across_parts(monkeypatch, dtype, held):
    monkeypatch.setattr(survey, "MOST_KEYS", held)
    distinct = ONE_STEP.with_columns(user_id=pl.int_range(pl.len()).shuffle(0))
    repeating = changed(distinct, LOG.height - 1, user_id=distinct["user_id"][0])
    typed = pl.col("user_id").cast(pl.String).cast(dtype)
    assert_agrees(distinct.with_columns(typed))
    assert_same_refusal(repeating.with_columns(typed), "'user_id' repeats")


def test_steps_without_episodes():
    assert_same_refusal(LOG.drop("episode"), "step column")


def test_dates_that_read_two_ways_or_disagree():
    day = pl.when(STEP % 2 == 0).then(1).otherwise(12)
    log = LOG.with_columns(time=pl.date(2024, STEP // 2 + 1, day).dt.strftime("%d/%m/%Y"))
    assert_same_refusal(log.drop("step"), "day first or month first")
    mixed = changed(changed(log, 10, time="20/01/2024"), 2000, time="01/20/2024")
    assert_same_refusal(mixed.drop("step"), "row 2001.*not a time like the others")


@EITHER_ORDER
def test_an_episode_in_two_clusters(log):
    row = log["step"].to_list().index(4)
    bad = changed(log.with_columns(cluster=EPISODE % 40), row, cluster=77)
    assert_same_refusal(bad, "changes within episode", op.state_values)


def test_actions_that_are_missing():
    assert_same_refusal(changed(LOG, 900, action=None), "row 901", target="uniform:3")
    assert_same_refusal(LOG.drop("action"), "no action column", target="uniform")


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize("blanks", [0, 3])
@pytest.mark.parametrize("log", [LOG, ONE_STEP], ids=["episodes", "one step"])
def test_no_rows(tmp_path, log, blanks, suffix):
    assert_same_refusal(written(tmp_path, log.clear(blanks), 1, suffix), "no rows")


def test_a_line_that_cannot_be_parsed(tmp_path):
    (path,) = written(tmp_path, LOG, 1, ".csv")
    path.write_text(path.read_text() + "500,0,1,1,0,5,0.5\n")
    assert_same_refusal(path, f"line {LOG.height + 2}: 7 cells")


@pytest.mark.parametrize("engine", ["stream", "ray"])
def test_options_that_need_the_whole_log_are_refused_before_it_is_opened(engine):
    with pytest.raises(op.InputError, match=f"--guaranteed needs the whole log.*--engine {engine}"):
        op.evaluate("no such file", POLICY, guaranteed=True, return_range=(0, 1), engine=engine)


def test_an_array_of_rows_loads_the_whole_log_or_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "LARGE_BYTES", 0)
    paths, by_row = written(tmp_path, LOG.drop("state")), POLICY[LOG["state"]]
    assert_agrees(paths, by_row, engine="auto")
    with pytest.raises(op.InputError, match="array of rows needs the whole log"):
        op.evaluate(paths, by_row, engine="stream")


def test_too_many_segments_that_no_one_part_shows(monkeypatch):
    monkeypatch.setattr(segments, "MOST_SEGMENTS", 8)
    log = LOG.with_columns(region=EPISODE // 50)
    assert_same_refusal(log, "more than 8 segments", by="region")


def test_an_unknown_engine():
    with pytest.raises(op.InputError, match="'auto', 'memory', 'stream', 'ray'"):
        op.evaluate(LOG, POLICY, engine="spark")
