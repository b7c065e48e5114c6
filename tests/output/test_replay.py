"""The numbers behind the plots, against the public functions that they must agree with."""

import pickle

import numpy as np
import polars as pl
import pytest

import offpolicy as op
from offpolicy.output import replay
from offpolicy.output.replay import Replay

ENDING = op.worlds.random_mdp(horizon=8, ending=0.2)
LAST = pl.col("step") == pl.col("step").max().over("episode")
SHAPES = {
    "plain": lambda log: log,
    "text ids": lambda log: log.with_columns(episode=pl.format("e{}", "episode")),
    "clusters": lambda log: log.with_columns(cluster=pl.col("episode") // 7),
    "sample weights": lambda log: log.with_columns(sample_weight=pl.col("episode") % 3),
    "time limit": lambda log: log.with_columns(truncated=pl.col("step") == 7),
    "unfinished": lambda log: log.with_columns(terminated=LAST & (pl.col("episode") % 9 > 0)),
    "one step": lambda log: log.filter(step=0),
    "no ids": lambda log: log.filter(step=0).drop("episode", "step"),
    "logarithms": lambda log: log.with_columns(behavior_logp=pl.col("behavior_prob").log()),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_both_paths_reach_the_result(shape):
    log = SHAPES[shape](ENDING.log(600))
    result = op.evaluate(log, ENDING.target, gamma=0.9, seed=3, level=0.9, estimators=["wpdis"])
    again = Replay(result)
    *_, whole = again.accumulated("wpdis")
    for found in (whole, again.mixed("wpdis")[0.0]):
        assert found.episodes == result.episodes
        assert (found.value, *found.interval) == pytest.approx((result.value, *result.interval))


def test_a_checkpoint_is_the_log_so_far():
    log = ENDING.log(600)
    for found in Replay(op.evaluate(log, ENDING.target)).accumulated("ois"):
        so_far = log.filter(pl.col("episode") < found.episodes)
        assert found.value == pytest.approx(
            op.evaluate(so_far, ENDING.target, estimators="ois").value
        )


def test_mixing_is_the_mixed_policy():
    log = ENDING.log(600)
    result = op.evaluate(log, ENDING.target)
    path = Replay(result).mixed("wis")
    halfway = op.evaluate(log, (ENDING.target + ENDING.behavior) / 2, estimators="wis")
    assert path[0.5].value == pytest.approx(halfway.value)
    assert path[1.0].value == pytest.approx(result.logged.value)


def test_a_large_log_is_sampled_for_mixing_and_the_report_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(replay, "MOST_MIXED_STEPS", 500)
    result = op.evaluate(ENDING.log(600), ENDING.target)
    used = Replay(result).mixed("wis")[0.0]
    assert 350 < used.steps < 650
    page = result.report(tmp_path / "report.html").read_text("utf-8")
    assert f"a sample of {used.episodes} episodes" in page
    assert "It is drawn from a random" in page


def test_no_point_is_reliable_when_the_behavior_is_an_estimate():
    result = op.evaluate(ENDING.log(2000), ENDING.target, "estimate")
    assert "reliable" not in {each.verdict for each in Replay(result).mixed("wis").values()}


def test_weights_and_sizes_by_step_follow_the_rows():
    log = ENDING.log(300)
    rows = op.weights(log, ENDING.target)
    padded = np.full((300, 8), np.nan)
    padded[rows["episode"], rows["step"]] = rows["weight"]
    for step in range(1, 8):
        padded[:, step] = np.where(np.isnan(padded[:, step]), padded[:, step - 1], padded[:, step])
    result = op.evaluate(log, ENDING.target)
    again = Replay(result)
    assert again.ess_by_step == pytest.approx(padded.sum(axis=0) ** 2 / (padded**2).sum(axis=0))
    assert again.ess_by_step[-1] == pytest.approx(result.diagnostics.ess)
    assert np.exp(again.log_weights) == pytest.approx(np.sort(padded[:, -1]))


def test_weights_beyond_the_range_of_a_float():
    log = {"reward": [1, 0], "target_logp": [-1000, -1001], "behavior_logp": [0, 0]}
    again = Replay(op.evaluate(log))
    assert again.log_weights == pytest.approx([-1001, -1000])
    assert again.mixed("wis")[0.0].value == pytest.approx(0.7311, abs=1e-4)
    assert again.mixed("wis")[0.1].value == pytest.approx(0.5)


def test_each_metric_has_its_own_rewards(healthy):
    cost = healthy.metrics["<b>cost</b>"]
    assert Replay(cost).mixed("wis")[0.0].value == pytest.approx(cost.estimates["wis"].value)


def test_a_result_without_rows_is_refused(healthy, compared):
    with pytest.raises(op.InputError, match="needs the log's rows"):
        Replay(pickle.loads(pickle.dumps(healthy)))
    with pytest.raises(op.InputError, match="one evaluation"):
        Replay(compared)
