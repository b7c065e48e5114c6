"""Fitted models, doubly robust estimators, `auto`, features and estimated behavior."""

import numpy as np
import polars as pl
import pytest
import reference
from pytest import approx
from sklearn.linear_model import LogisticRegression, Ridge

import offpolicy as op
from offpolicy.evaluation import model_pass
from offpolicy.models.tabular.counts import ModelLimits
from offpolicy.worlds import random_mdp


def value(log, target, name, **options):
    return op.evaluate(log, target, estimators=[name], **options).value


def errors(world, episodes, logs=40):
    results = [op.evaluate(world.log(episodes, seed), world.policy) for seed in range(logs)]
    found = {name: [r.estimates[name].value for r in results] for name in results[0].estimates}
    rms = {name: np.sqrt(np.mean((np.array(v) - world.value()) ** 2)) for name, v in found.items()}
    return rms["auto"] / min(rms[name] for name in ("ois", "wis", "pdis", "wpdis"))


@pytest.mark.parametrize("horizon", [None, 7, 300])
@pytest.mark.parametrize("gamma", [0.9, 1.0])
def test_the_model_is_dynamic_programming_on_the_counts(horizon, gamma):
    world = random_mdp(4, 2, horizon=horizon, ending=0.1 * (horizon != 300), gamma=gamma)
    log = world.log(500 if horizon != 300 else 20)
    following = pl.col("state").shift(-1).over("episode").fill_null(4)
    state, action, after, step, reward = log.select(
        "state", "action", following.alias("next"), "step", "reward"
    ).get_columns()
    moves, earned, visits = np.zeros((4, 2, 5)), np.zeros((4, 2)), np.zeros((4, 2))
    np.add.at(moves, (state, action, after), (step + 1 != (horizon or 0)).to_numpy())
    np.add.at(earned, (state, action), reward.to_numpy())
    np.add.at(visits, (state, action), 1)
    start = np.bincount(state.filter(step == 0), minlength=4) / (step == 0).sum()
    fitted = op.worlds.World(
        *("fitted", moves / moves.sum(axis=2, keepdims=True), (earned / visits)[:, :, None]),
        *(start, world.behavior, world.target, gamma, horizon),
    )
    assert value(log, world.policy, "model", gamma=gamma) == approx(fitted.value(), rel=1e-8)


def test_an_unseen_action_is_taken_as_its_states_average():
    log = {"state": [0, 0, 1], "action": [0, 1, 2], "reward": [1, 3, 8], "pscore": [0.3] * 3}
    assert value(log, "always:2", "model") == approx(2 / 3 * 2 + 1 / 3 * 8)


def test_a_model_that_never_ends_is_stopped():
    log = {
        "episode": [0, 0, 0, 1],
        "state": [0] * 4,
        "action": [0, 0, 1, 1],
        "reward": [1, 1, 0, 0],
    }
    result = op.evaluate(log, "always:0", "uniform", estimators=["model"])
    assert result.value == approx(3)
    assert "never ends" in " ".join(result.notes)


@pytest.mark.parametrize("name", ["model", "dr", "wdr", "mis"])
def test_estimates_approach_the_truth_with_honest_intervals(world, name):
    results = [op.evaluate(world.log(600, s), world.policy, estimators=[name]) for s in range(60)]
    assert np.mean([r.value for r in results]) == approx(world.value(), rel=0.02)
    assert np.mean([r.interval[0] <= world.value() <= r.interval[1] for r in results]) >= 0.9


def test_marginalized_sampling_needs_only_the_logged_ratios():
    log = {
        "state": [0, 0, 1],
        "reward": [1, 0, 5],
        "pscore": [0.25] * 3,
        "target_prob": [0.5, 0.125, 1],
    }
    assert value(log, None, "mis") == approx(2 / 3 * 0.8 + 1 / 3 * 5)
    with pytest.raises(op.InputError, match="every action"):
        value(log, None, "model")
    assert "model" not in op.evaluate(log).estimates


def test_doubly_robust_with_given_q_follows_its_recursion(log, world):
    q = np.random.default_rng(0).normal(size=world.policy.shape)
    total = 0
    for episode in reference.episodes_of(log, world.policy):
        ahead = 0
        for s, a, ratio, reward in reversed(episode):
            ahead = world.policy[s] @ q[s] + ratio * (reward + 0.9 * ahead - q[s, a])
        total += ahead
    long = pl.DataFrame(
        {"state": np.arange(15) // 3, "action": np.arange(15) % 3, "value": q.ravel()}
    )
    for form in (q, q[log["state"]], long, lambda rows: q[rows["state"]]):
        assert value(log, world.policy, "dr", q=form, gamma=0.9) == approx(total / 400)


def test_a_target_given_by_rows_fits_the_same_model(log, world):
    by_rows = op.evaluate(log, lambda rows: world.policy[rows["state"]]).estimates
    for name, estimate in op.evaluate(log, world.policy).estimates.items():
        assert by_rows[name].value == approx(estimate.value, rel=1e-4)


def test_auto_gains_where_the_state_is_markov():
    assert errors(op.worlds.model_win(), 300) < 0.35


@pytest.mark.parametrize(
    "world",
    [op.worlds.model_fail(), random_mdp(8, horizon=4, shown_states=2, behavior_sees_all=True)],
)
def test_auto_loses_nothing_where_it_is_not(world):
    assert errors(world, 1000) < 1.15


def test_past_its_limits_auto_does_without_a_model(log, world, monkeypatch):
    monkeypatch.setattr(model_pass, "AUTO_LIMITS", ModelLimits(3, 3, 1e6))
    monkeypatch.setattr(model_pass, "NAMED_LIMITS", ModelLimits(3, 3, 1e6))
    assert "model" not in op.evaluate(log, world.policy).estimates
    with pytest.raises(op.InputError, match="too large for a tabular model"):
        value(log, world.policy, "model")


def test_counted_behavior_is_each_actions_share(log, world):
    share = pl.len().over("state", "action") / pl.len().over("state")
    counted = op.evaluate(log, world.policy, "estimate").estimates["wis"].value
    assert counted == approx(value(log.with_columns(behavior_prob=share), world.policy, "wis"))


def test_the_sensitivity_is_no_more_than_what_overturns_the_lift():
    world = random_mdp(4, 3, horizon=1, mismatch=0.8)
    log = world.log(5000)
    result = op.evaluate(log, world.policy, "estimate", estimators=["wis"])
    rows = op.weights(log, world.policy, "estimate")
    tilt = np.where(
        rows["return"] > result.logged.value, 1 / result.sensitivity, result.sensitivity
    )
    worst = np.average(rows["return"], weights=rows["weight"] * tilt)
    assert result.logged.value <= worst < result.logged.value + 0.3 * result.lift.value


def confounded(rows, seed=0):
    """Treatment helps by 1, and goes mostly to those with a low x, who do worse. Treat all: 1."""
    rng = np.random.default_rng(seed)
    x, ward = rng.normal(size=rows), rng.choice(["a", "b", "c"], rows)
    treated = 1 / (1 + np.exp(x))
    action = (rng.random(rows) < treated).astype(int)
    reward = 2 * x + action + (ward == "a") * 1.0 - (ward == "b") + rng.normal(size=rows) / 2
    return pl.DataFrame(
        {
            "x": x,
            "ward": ward,
            "patchy": np.where(rng.random(rows) < 0.3, np.nan, rng.random(rows)),
            "action": action,
            "reward": reward,
            "behavior_prob": np.where(action, treated, 1 - treated),
        }
    )


@pytest.mark.parametrize("learner", [None, Ridge()])
def test_features_narrow_the_interval(learner, tmp_path):
    confounded(4000).write_csv(path := tmp_path / "log.csv")
    result = op.evaluate(path, "always:1", features=["x", "ward", "patchy"], learner=learner)
    assert result.value == approx(1, abs=0.1)
    assert np.ptp(result.interval) < 0.8 * np.ptp(result.estimates["wis"].interval)


@pytest.mark.parametrize("learner", [None, LogisticRegression()])
def test_behavior_estimated_from_features(learner):
    log = confounded(4000).drop("behavior_prob")
    result = op.evaluate(log, "always:1", "estimate", features="x,ward,patchy", learner=learner)
    assert log.filter(action=1)["reward"].mean() < 0.4
    assert result.value == approx(1, abs=0.15)
    assert result.interval[0] < 1 < result.interval[1] and result.verdict != "reliable"


def test_features_that_repeat_serve_as_states(world):
    log = world.log(2000).with_columns(x=pl.col("state") / 7, y=pl.col("state") % 2)
    policy = lambda rows: world.policy[(rows["x"] * 7).round().cast(int)]  # noqa: E731
    options = {"behavior": "estimate", "estimators": "auto,mis,wdr"}
    found = op.evaluate(log.drop("state"), policy, features=["x", "y"], **options).estimates
    expected = op.evaluate(log, world.policy, **options).estimates
    assert found["mis"].value == approx(expected["mis"].value)
    assert found["wdr"].value == approx(world.value(), rel=0.08)


def test_an_outcome_cannot_be_a_feature():
    with pytest.raises(op.InputError, match="known before the action"):
        op.evaluate(confounded(100), "always:1", features=["x", "reward"])


def test_a_feature_recorded_after_the_action_is_caught():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=3000)
    reward = rng.random(3000) < 0.2 + 0.4 * action
    log = {"action": action, "reward": reward, "dwell": 30 * reward + rng.normal(10, 8, 3000)}
    result = op.evaluate(log, (0.1, 0.9), "uniform", features="dwell")
    assert result.value == approx(0.56, abs=0.03)
    assert "recorded after the action" in result.reasons[0]


def test_a_model_that_sampling_contradicts_is_unreliable():
    world = op.worlds.model_fail()
    assert op.evaluate(world.log(5000), world.policy, estimators="model").verdict == "unreliable"


@pytest.mark.parametrize("behavior", [None, "estimate"])
def test_a_pipeline_that_picks_columns_by_name(behavior):
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rng = np.random.default_rng(0)
    age, ward = rng.normal(60, 10, 4000), rng.choice(["east", "west"], 4000)
    chance = np.where(ward == "east", 0.8, 0.2)
    action = rng.random(4000) < chance
    log = {
        "age": age,
        "ward": ward,
        "action": action,
        "reward": rng.random(4000) < 0.2 + 0.4 * (ward == "east") + 0.2 * action,
        "treatment_prob": chance,
    }
    columns = make_column_transformer(
        (OneHotEncoder(), ["ward"]), (StandardScaler(), ["age"]), remainder="passthrough"
    )
    learner = make_pipeline(columns, LogisticRegression())
    options = {"features": ["age", "ward"], "learner": learner, "estimators": "dr"}
    assert op.evaluate(log, "always:1", behavior, **options).value == approx(0.6, abs=0.03)
    with pytest.raises(op.InputError, match="fits neither a matrix"):
        op.evaluate(log, "always:1", behavior, **{**options, "features": ["age"]})
