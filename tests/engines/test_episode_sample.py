"""The sample that models are fitted to."""

import json

import numpy as np
import polars as pl
import pytest
from engines.logs import INTERLEAVED, LOG, ONE_STEP, assert_same_sample, sample_of, written

import offpolicy as op
from offpolicy.engines.parts import InMemory
from offpolicy.scoring.groups import GROUPS, groups
from offpolicy.sums import episode_sample as sampling
from offpolicy.sums.episode_sample import episode_sample

ENDED = LOG.with_columns(terminated=pl.col("episode").is_last_distinct())
LOGS = {
    "in order": (LOG, {}),
    "interleaved": (INTERLEAVED.with_columns(episode=pl.format("e{}", "episode")), {}),
    "reversed": (LOG.reverse().cast({"state": pl.String}).cast({"state": pl.Categorical}), {}),
    "clusters": (LOG.with_columns(cluster=pl.col("episode") % 90), {}),
    "weights": (LOG.with_columns(sample_weight=pl.col("episode") // 100), {}),
    "endings": (ENDED.drop("episode"), {"episode_ids": "endings"}),
    "no ids": (ONE_STEP, {}),
    "no ids, clusters": (ONE_STEP.with_columns(cluster=pl.int_range(pl.len()) % 300), {}),
}


@pytest.mark.parametrize("most_rows", [600, 10**6])
@pytest.mark.parametrize("files, suffix", [(1, ".csv"), (3, ".parquet")])
@pytest.mark.parametrize("name", LOGS)
def test_streaming_draws_the_sample_of_memory(tmp_path, name, files, suffix, most_rows):
    frame, reading = LOGS[name]
    sample = assert_same_sample(written(tmp_path, frame, files, suffix), most_rows, **reading)
    assert sample.is_whole == (most_rows > frame.height and name != "weights")
    assert sample.endings.steps == frame.height
    if most_rows < frame.height:
        assert most_rows <= sample.log.steps < most_rows + 12


@pytest.mark.parametrize("most_rows", [600, 10**6])
def test_episodes_that_share_a_line(tmp_path, most_rows):
    log = ENDED.select(
        eps_id=pl.col("episode") * 7919 % 1009,
        t="step",
        obs="state",
        actions="action",
        rewards="reward",
        dones="terminated",
    )
    batches = [each.to_dict(as_series=False) for each in log.iter_slices(200)]
    batches = [{"type": "SampleBatch", **each} for each in batches]
    (path := tmp_path / "output.json").write_text("\n".join(map(json.dumps, batches)))
    assert assert_same_sample(path, most_rows).log.steps >= min(most_rows, LOG.height)


def test_a_small_log_in_memory_is_its_own_sample():
    log = op.read_log(LOG)
    assert episode_sample(InMemory(log), log.steps, 0).log is log


def test_sampled_episodes_keep_their_groups_and_spread_over_all():
    log = op.read_log({"action": np.zeros(40_000, int), "reward": np.ones(40_000)})
    sample = episode_sample(InMemory(log), 4000, 0)
    found = groups(sample.log, sample.log.block(), 0)
    assert (found == groups(log, log.block(), 0)[sample.episodes]).all()
    assert len(set(found)) == GROUPS
    assert sample.episodes.mean() == pytest.approx(20_000, rel=0.04)
    other = episode_sample(InMemory(log), 4000, 1)
    assert len(np.intersect1d(sample.episodes, other.episodes)) < 500


@pytest.mark.parametrize("engine", ["memory", "stream"])
def test_long_episodes_stretch_the_sample_up_to_a_limit(monkeypatch, engine):
    assert sample_of(LOG, 10, engine).log.episodes == sampling.FEWEST_EPISODES
    monkeypatch.setattr(sampling, "MOST_EXTRA_ROWS", 90)
    with pytest.raises(op.InputError, match=r"too long to fit .* 48 whole episodes.* 100 rows"):
        sample_of(LOG, 10, engine)
    with pytest.raises(op.InputError, match="every sample weight is 0"):
        sample_of(LOG.with_columns(sample_weight=0), 10, engine)
