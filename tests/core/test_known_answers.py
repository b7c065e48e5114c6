"""Small logs whose answers can be worked out by hand, and published values."""

import math

import numpy as np
import pytest
from pytest import approx

import offpolicy as op

SAMPLING = ["ois", "wis", "pdis", "wpdis", "discounted_ois", "discounted_wis"]


def with_ratios(ratios, **columns):
    return {"target_prob": np.divide(ratios, 4), "behavior_prob": [0.25] * len(ratios), **columns}


def values(log, names=SAMPLING, **options):
    estimates = op.evaluate(log, estimators=names, **options).estimates
    return {name: estimate.value for name, estimate in estimates.items()}


def test_the_logged_action_is_scored():
    log = {"action": [0], "behavior_prob": [0.5], "reward": [1]}
    assert values(log, target=(0.1, 0.9))["ois"] == approx(0.2)


def test_the_last_step_counts():
    log = with_ratios([1, 1, 1], episode=[0, 0, 0], reward=[0, 0, 1])
    assert values(log, [*SAMPLING, "auto"]) == approx(dict.fromkeys([*SAMPLING, "auto"], 1))


def test_ended_episodes_stay_in_the_denominator():
    log = with_ratios([1, 1, 1], episode=[0, 1, 1], reward=[0, 0, 1])
    assert values(log) == approx(dict.fromkeys(SAMPLING, 0.5))


def test_two_thousand_steps_do_not_underflow():
    reward = np.random.default_rng(0).random((3, 2000))
    log = {"reward": reward, "behavior_prob": reward * 0 + 0.25, "target_prob": reward * 0 + 0.25}
    names = [*SAMPLING, "auto"]
    assert values(log, names) == approx(dict.fromkeys(names, reward.sum(axis=1).mean()))


def test_ordinary_and_weighted():
    found = values(with_ratios([2, 0.5], reward=[1, 0]))
    assert (found["ois"], found["wis"]) == approx((1, 0.8))


def test_q_leaves_out_its_own_ratio():
    log = with_ratios([2], state=[0], action=[0], reward=[1])
    assert op.state_values(log, estimator="ois")["value"][0] == 2
    assert op.action_values(log, estimator="ois")["value"][0] == 1


def test_an_episode_split_over_files(file):
    header = "episode,step,reward,behavior_prob,target_prob\n"
    files = [file(header + "7,1,1,.25,.5\n", "b.csv"), file(header + "7,0,0,.25,.5\n", "a.csv")]
    assert values(files)["ois"] == 4


def test_ids_past_the_precision_of_a_float(file):
    rows = "896748521681811000,1,1,1\n896748521681811001,0,1,1\n"
    assert op.evaluate(file("eps_id,reward,pscore,target_prob\n" + rows)).episodes == 2


def test_log_weights_far_outside_a_float():
    small = {"target_logp": [-1000, -1001], "behavior_logp": [0, 0], "reward": [1, 0]}
    found = values(small, [*SAMPLING, "auto"])
    for name in ("wis", "wpdis", "discounted_wis", "auto"):
        assert found[name] == approx(1 / (1 + math.exp(-1)))
    large = {"target_logp": [0, 0], "behavior_logp": [-800, 0], "reward": [0, 1]}
    assert values(large)["ois"] == values(large)["pdis"] == 0.5


def test_a_weight_that_leaves_the_range_and_comes_back():
    ratios = [4.0] * 600 + [0.25] * 600
    log = with_ratios(ratios, episode=[0] * 1200, reward=[0] * 1199 + [3])
    assert values(log)["ois"] == 3
    assert op.weights(log)["log_weight"][599] == approx(600 * math.log(4))


@pytest.mark.parametrize("q", [0, np.zeros((1, 2))])
def test_doubly_robust_with_a_model_that_says_nothing(q):
    log = with_ratios([2, 0.5], episode=[0, 0], reward=[1, 0])
    assert values(log, ["dr"], q=q)["dr"] == 2


def test_densities():
    log = {"behavior_prob": [2.0], "target_prob": [4.0], "reward": [1]}
    assert values(log, density=True)["ois"] == 2
    with pytest.raises(op.InputError, match="--density"):
        op.evaluate(log)


def test_sample_weights():
    result = op.evaluate(with_ratios([1, 1], reward=[1, 0], sample_weight=[1, 10]))
    assert result.value == approx(1 / 11)
    assert result.diagnostics.ess == approx(121 / 101)


def test_a_behavior_that_sees_more_than_the_state():
    rng = np.random.default_rng(0)
    hidden = rng.integers(2, size=100_000)
    first = np.array([0.9, 0.1])[hidden]
    action = (rng.random(len(hidden)) > first).astype(int)
    log = {
        "state": 0 * hidden,
        "action": action,
        "reward": rng.random(len(hidden)) < np.array([0.8, 0.2])[hidden],
        "behavior_prob": np.where(action, 1 - first, first),
    }
    result = op.evaluate(log, target="always:0")
    assert result.value == approx(0.5, abs=0.015)
    assert result.estimates["model"].value == approx(0.74, abs=0.01)
    assert "hides something" in result.basis


def test_estimated_behavior_is_marked():
    result = op.evaluate({"action": [0, 0, 0, 1], "reward": [0, 0, 0, 1]}, "always:1", "estimate")
    assert result.value == 1
    assert any("is an estimate" in reason for reason in result.reasons)


def test_no_overlap_gives_no_value():
    log = {"state": [0, 0], "action": [0, 0], "reward": [0, 0], "behavior_prob": [0.5, 0.5]}
    result = op.evaluate(log, "always:1")
    assert (result.value, result.verdict) == (None, "unreliable")
    assert result.interval != (0, 0)
    assert result.estimates["wis"].value is result.estimates["model"].value is None


@pytest.mark.parametrize("behavior", [None, (2 / 3, 1 / 3, 0.0)])
def test_a_tenth_of_the_target_outside_the_log(behavior):
    rng = np.random.default_rng(0)
    action = (rng.random(20_000) < 1 / 3).astype(int)
    log = {"action": action, "reward": rng.random(20_000) < 0.5, "behavior_prob": (2 - action) / 3}
    result = op.evaluate(log, (0.6, 0.3, 0.1), behavior)
    assert "10% of the target is outside" in " ".join(result.reasons)
    assert result.interval[0] < 0.45 and result.interval[1] > 0.55
    assert result.diagnostics.unsupported == approx(0.1)


def test_rewards_that_are_all_zero_ask_for_a_range():
    log = with_ratios([1] * 2000, reward=[0] * 2000)
    result = op.evaluate(log)
    assert result.verdict == "unreliable" and "--return-range" in result.reasons[0]
    assert 0.001 < op.evaluate(log, return_range=(0, 1)).interval[1] < 0.002


@pytest.mark.parametrize("ratios", [[1, 2, 3, 4, 0.5, 0.1], [1] * 500])
def test_pareto_k_cannot_always_tell(ratios):
    log = with_ratios(ratios, reward=np.arange(len(ratios)))
    assert op.evaluate(log).diagnostics.pareto_k is None


@pytest.mark.parametrize(
    ("make", "value"),
    [
        (op.worlds.blackjack, -0.277204),
        (op.worlds.one_state, 1),
        (op.worlds.model_fail, -0.762),
        (op.worlds.model_win, 0.924),
    ],
)
def test_published_worlds(make, value):
    world = make()
    assert world.value() == approx(value, abs=1e-6)
    result = op.evaluate(world.log(20_000), world.policy)
    assert result.value == approx(value, abs=0.12)
    assert result.interval[0] <= value <= result.interval[1] + 1e-12


def test_weighted_sampling_is_exact_where_ordinary_has_infinite_variance():
    world = op.worlds.one_state()
    for seed in range(10):
        result = op.evaluate(world.log(300, seed), world.policy)
        assert (result.estimates["wis"].value, result.value) == approx((1, 1))
