"""Logs on which a verdict or an interval can go wrong. benchmarks/study_logs.py has more."""

import operator
from functools import reduce

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from pytest import approx
from scipy import stats

import offpolicy as op
from offpolicy.cli.main import main
from offpolicy.intervals.monitoring import monitoring_stretch
from offpolicy.sums.extremes import Extremes
from offpolicy.worlds import random_mdp

ALL = ["auto", "ois", "wis", "pdis", "wpdis", "discounted_wis", "model", "dr", "wdr", "mis"]


def covers(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


def width(estimate):
    return estimate.interval[1] - estimate.interval[0]


def fooled(results, truth):
    return np.mean([each.verdict == "reliable" and not covers(each, truth) for each in results])


def generators(count):
    return map(np.random.default_rng, range(count))


def trial(rng, rows, reward_of):
    action = rng.integers(2, size=rows)
    return {"action": action, "reward": reward_of(action), "behavior_prob": np.full(rows, 0.5)}


def two_slots(rng, visitors):
    """30% click one item whatever is shown: the second if it is item 0, and else the first."""
    shown = rng.integers(2, size=(visitors, 2))
    reward = np.column_stack([shown[:, 1] == 1, shown[:, 1] == 0])
    reward &= rng.random((visitors, 1)) < 0.3
    return {"action": shown, "reward": reward, "behavior_prob": np.full(shown.shape, 0.5)}


def test_later_actions_that_affect_earlier_rewards():
    log = two_slots(np.random.default_rng(0), 20_000)
    result = op.evaluate(log, (0.6, 0.4))
    assert result.estimates["wpdis"].value == approx(0.3 * (0.5 + 0.6), abs=0.01)
    assert covers(result.lift, 0) and "later actions affect earlier rewards" in result.basis
    assert result.value == result.estimates["wis"].value
    assert "earlier reward" in result.assumptions["wpdis"]
    named = op.evaluate(log, (0.6, 0.4), estimators="wpdis")
    assert named.verdict == "unreliable" and "Later actions" in named.reasons[0]


def test_rewards_that_depend_on_how_actions_go_together():
    rng = np.random.default_rng(0)
    shown = rng.integers(2, size=(20_000, 2))
    chance = np.full(shown.shape, 0.5)
    chance[:, 0] = np.where(shown[:, 0] == shown[:, 1], 0.7, 0.3)
    log = {"action": shown, "reward": rng.random(shown.shape) < chance}
    result = op.evaluate(log, (0.1, 0.9), "uniform:2")
    assert covers(result, 0.82 * 0.7 + 0.18 * 0.3 + 0.5)
    assert "later actions affect earlier rewards" in result.basis


def slots_that_pay_together(rng, gain):
    shown = rng.integers(3, size=(1000, 2))
    chance = np.full(shown.shape, 0.3)
    chance[:, 0] += gain * (shown[:, 0] == shown[:, 1])
    return {"action": shown, "reward": rng.random(shown.shape) < chance}


def test_an_effect_too_weak_for_the_test_is_covered():
    target = np.array([0.9, 0.05, 0.05])
    logs = [slots_that_pay_together(rng, gain=0.15) for rng in generators(100)]
    results = [op.evaluate(log, target, "uniform:3") for log in logs]
    assert np.mean(["later actions" in each.basis for each in results]) < 0.2
    assert np.mean([covers(each, 0.6 + 0.15 * target @ target) for each in results]) >= 0.93
    lift = 0.15 * (target @ target - 1 / 3)
    assert np.mean([covers(each.lift, lift) for each in results]) >= 0.93


def test_what_later_actions_may_do_cancels_between_like_targets():
    log = slots_that_pay_together(np.random.default_rng(1), gain=0.1)
    targets = {"one": (0.7, 0.15, 0.15), "other": (0.701, 0.15, 0.149)}
    found = op.compare(log, targets, "uniform:3")
    assert "later actions" not in found["one"].basis
    assert width(found.differences[0]) < 0.02 * width(found["one"])


def test_states_that_move_by_chance_spare_short_episodes_that_allowance():
    rng = np.random.default_rng(1)
    log = slots_that_pay_together(rng, gain=0)
    slot = np.tile([0, 1], (1000, 1))

    def over_its_samplers(state):
        given = {**log, "state": state}, np.tile([0.8, 0.1, 0.1], (2, 1)), "uniform:3"
        result = op.evaluate(*given, estimators=["auto", "wdr"])
        assert "doubly robust" in result.basis
        return width(result) / width(result.estimates["wdr"])

    assert over_its_samplers(rng.integers(2, size=slot.shape)) == approx(1)
    assert over_its_samplers(slot) > 1.01


def test_a_shortfall_of_weight_is_no_effect_on_rewards_that_come_last():
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=(5000, 4))
    reward = np.zeros(action.shape)
    reward[:, -1] = rng.random(5000) < 0.8
    result = op.evaluate({"action": action, "reward": reward}, (0.45, 0.45, 0.1), (0.5, 0.5, 0))
    assert "later actions" not in result.basis


def test_sound_logs_keep_their_per_decision_estimators():
    world = random_mdp(horizon=8)
    results = [op.evaluate(world.log(500, seed).drop("state"), "uniform") for seed in range(60)]
    assert not any("later actions" in each.basis for each in results)


def test_a_lift_keeps_the_heavy_tail_of_its_target():
    target, covered = stats.t(6), []
    for seed in range(60):
        x = np.random.default_rng(seed).normal(size=5000)
        logs = {"target_logp": target.logpdf(x), "behavior_logp": stats.norm.logpdf(x)}
        covered.append(covers(op.evaluate({"reward": x * x, **logs}).lift, target.var() - 1))
    assert np.mean(covered) >= 0.93


def test_equal_returns_give_no_certainty():
    log = random_mdp(horizon=10).log(3000).with_columns(reward=pl.col("step") == 9)
    result = op.evaluate(log, "uniform", estimators=ALL)
    assert result.verdict == "unreliable" and "--return-range" in result.reasons[0]
    for estimate in (*result.estimates.values(), result.logged, result.lift):
        assert estimate.interval == (-np.inf, np.inf)
    assert 0 < width(op.evaluate(log, "uniform", return_range=(0, 1))) < 0.5


def test_lifts_allow_for_how_many_were_compared():
    """Twenty targets, all worth what the logged policy is."""
    targets, winners = [f"always:{action}" for action in range(20)], []
    for rng in generators(30):
        log = {"action": rng.integers(20, size=4000), "reward": rng.normal(size=4000)}
        found = op.compare({**log, "behavior_prob": np.full(4000, 0.05)}, targets, estimators="wis")
        winners.append(found[found.ranking[0]].lift.interval[0] > 0)
    assert np.mean(winners) <= 0.1


@pytest.mark.parametrize("p", [stats.norm(0, 2), stats.t(3)])
@pytest.mark.parametrize("as_action", [False, True])
def test_weights_that_grow_with_the_reward(p, as_action):
    results = []
    for rng in generators(50):
        x = rng.normal(size=5000)
        log_p, log_q = p.logpdf(x), stats.norm.logpdf(x)
        if as_action:
            found = op.evaluate({"reward": x * x, "target_logp": log_p, "behavior_logp": log_q})
        else:
            found = op.expectation(x * x, log_p=log_p, log_q=log_q, self_normalize=True)
        results.append(found)
    assert fooled(results, p.var()) <= 0.06


@pytest.mark.parametrize("sign", [1, -1])
def test_revenue_with_a_pareto_tail(sign):
    results = []
    for rng in generators(50):
        spent = sign * (rng.random(10_000) < 0.05) * (1 + rng.pareto(1.16, 10_000))
        results.append(op.evaluate(trial(rng, 10_000, lambda _, s=spent: s), (0.3, 0.7)))
    assert fooled(results, sign * 0.05 * 1.16 / 0.16) <= 0.06
    assert np.median([each.diagnostics.return_pareto_k for each in results]) == approx(
        0.86, abs=0.1
    )


def test_a_log_normal_tail_is_no_doubt():
    logs = [trial(rng, 5000, lambda a, rng=rng: rng.lognormal(a / 10)) for rng in generators(30)]
    assert np.mean([op.evaluate(log, (0.3, 0.7)).verdict == "reliable" for log in logs]) >= 0.9


def test_rare_failures_are_as_rare_successes():
    rng = np.random.default_rng(0)
    log = trial(rng, 3000, lambda _: rng.random(3000) < 0.002)
    successes = op.evaluate(log, (0.3, 0.7), estimators="wis")
    failures = op.evaluate({**log, "reward": ~log["reward"]}, (0.3, 0.7), estimators="wis")
    assert failures.interval == approx([1 - end for end in successes.interval[::-1]])
    assert failures.diagnostics.reward_ess == approx(successes.diagnostics.reward_ess)
    assert failures.verdict == successes.verdict != "reliable"


def test_a_value_below_every_float_has_its_logarithm():
    log_weights = np.random.default_rng(0).normal(-1500, 0.1, 1000)
    result = op.expectation(np.ones(1000), log_p=log_weights, log_q=0, self_normalize=False)
    exact = -1500 + np.log(np.exp(log_weights + 1500).mean())
    assert result.log_value == approx(exact, abs=1e-9) and "log E[f]" in repr(result)
    assert result.log_interval[0] < -1500 + 0.005 < result.log_interval[1]
    assert result.verdict == "unreliable" and width(result) > 0


@pytest.mark.parametrize("name", ["auto", "wpdis", "pdis"])
def test_a_matching_prefix_is_no_value(name):
    log = random_mdp(horizon=30).log(200).drop("state")
    found = op.compare(log, ["always:0", "uniform"], estimators=name)
    assert found["always:0"].value is found["always:0"].lift.value is None
    assert "follows the target for more than" in found["always:0"].reasons[0]
    assert "no rank, for always:0" in found.statement
    assert op.evaluate(log, "always:0", gamma=0.1, estimators=name).value is not None


@pytest.mark.parametrize("name", ALL)
def test_nothing_depends_on_which_others_were_asked_for(name):
    world = random_mdp(30, horizon=8, mismatch=0.5)
    log = world.log(150)
    alone, among = (op.evaluate(log, world.policy, estimators=e) for e in ([name], [name, *ALL]))
    for field in ("value", "interval", "lift", "logged", "verdict", "reasons", "diagnostics"):
        assert getattr(alone, field) == getattr(among, field)
    assert (
        op.evaluate(log, world.policy, estimators=ALL[::-1]).estimates[name].interval
        == alone.interval
    )


def unfinished(log, episodes):
    stop = np.random.default_rng(0).geometric(0.002, episodes)[log["episode"].to_numpy()]
    log = log.with_columns(terminated=pl.col("episode").is_last_distinct())
    return log.filter(pl.col("step") < stop)


@pytest.mark.parametrize("name", ["auto", "wis"])
def test_unfinished_tails_are_paired(name):
    world = random_mdp(horizon=10, mismatch=0.15)
    whole, lift = world.log(20_000), world.value() - world.value(world.behavior)
    log = unfinished(whole, 20_000)
    same = op.evaluate(log, world.behavior, estimators=name)
    assert 300 < same.unfinished < 400 and same.lift.interval == approx((0, 0), abs=1e-9)
    found, ideal = (op.evaluate(each, world.policy, estimators=name).lift for each in (log, whole))
    assert covers(found, lift) and width(found) < 2 * width(ideal)


def test_thirty_seven_people():
    """Each has a level of their own, noise of 2, and an effect of 0.3."""
    person, differences = np.repeat(np.arange(37), 170), []
    for rng in generators(40):
        level = rng.normal(size=37)[person]
        log = trial(rng, len(person), lambda a, rng=rng, m=level: rng.normal(m + 0.3 * a, 2))
        found = op.compare({**log, "cluster": person}, ["always:1", "always:0"])
        differences.append(found.differences[0])
    oracle = 3.92 * 2 * np.sqrt(5 / len(person))
    assert np.mean([width(each) for each in differences]) < 1.3 * oracle
    assert np.mean([covers(each, 0.3) for each in differences]) >= 0.9


def rare_clicks(rng, rows=10_000):
    shape = np.random.default_rng(0)
    behavior = np.exp(1.5 * shape.normal(size=80))
    behavior /= behavior.sum()
    action = rng.choice(80, rows, p=behavior)
    return {"action": action, "reward": rng.random(rows) < 0.005, "behavior_prob": behavior[action]}


def test_a_bound_on_the_mean_narrows_rare_clicks():
    logs = [rare_clicks(rng) for rng in generators(40)]
    bounded = [op.evaluate(log, "uniform:80", mean_range=(0, 0.05)) for log in logs]
    weights = 1 / 80 / np.concatenate([log["behavior_prob"] for log in logs])
    oracle = 3.92 * np.sqrt(0.005 * np.mean(weights**2) / 10_000)
    assert np.mean([width(each) for each in bounded]) < 1.6 * oracle
    assert np.mean([covers(each, 0.005) for each in bounded]) >= 0.95
    plain = op.evaluate(logs[0], "uniform:80")
    assert width(plain) > 2 * width(bounded[0]) and "--mean-range" in " ".join(plain.reasons)


def test_clipping_covers_rare_items_that_earn_the_most_allowed():
    covered = []
    for rng in generators(40):
        log = rare_clicks(rng)
        log["reward"] = rng.random(10_000) < np.where(log["behavior_prob"] < 0.002, 0.05, 0.002)
        rare = np.exp(1.5 * np.random.default_rng(0).normal(size=80))
        truth = np.where(rare / rare.sum() < 0.002, 0.05, 0.002).mean()
        covered.append(covers(op.evaluate(log, "uniform:80", mean_range=(0, 0.05)), truth))
    assert np.mean(covered) >= 0.9


def test_a_bound_that_the_log_contradicts():
    result = op.evaluate(
        rare_clicks(np.random.default_rng(0), 50_000), "uniform", mean_range=(0, 0.001)
    )
    assert result.verdict == "unreliable" and "contradicts --mean-range" in " ".join(result.reasons)


def test_monitoring_holds_over_every_look():
    """Random walks, read at 200 sizes from 30 to 100,000 steps."""
    looks = np.unique(np.geomspace(30, 100_000, 200).astype(int))
    steps = np.random.default_rng(0).normal(size=(4000, len(looks))) * np.sqrt(
        np.diff(looks, prepend=0)
    )
    z = np.abs(steps.cumsum(axis=1)) / np.sqrt(looks)
    stretches = np.array([monitoring_stretch(size, 0.95) for size in looks])
    assert (z > 1.96).any(axis=1).mean() > 0.4
    assert (z > 1.96 * stretches).any(axis=1).mean() < 0.05
    assert max(monitoring_stretch(10.0**power, 0.95) for power in range(2, 10)) < 2


def test_monitoring_widens_every_interval(tmp_path):
    rng = np.random.default_rng(0)
    log = pl.DataFrame(trial(rng, 5000, lambda _: rng.normal(size=5000)))
    usual, watched = (op.compare(log, ["always:0", "always:1"], monitor=m) for m in (False, True))
    for pick in (lambda c: c["always:0"], lambda c: c["always:0"].lift, lambda c: c.differences[0]):
        assert 1.7 < width(pick(watched)) / width(pick(usual)) < 2
    log.write_csv(path := tmp_path / "log.csv")
    command = [
        "evaluate",
        str(path),
        "--target",
        "always:0",
        "--monitor",
        "--mean-range",
        "-1",
        "1",
    ]
    assert "every look" in CliRunner().invoke(main, command).stdout


def test_advice_on_sample_size_is_by_the_usual_formula():
    rng = np.random.default_rng(1)
    result = op.evaluate(trial(rng, 4000, lambda a: rng.normal(0.02 * a)), "always:1")
    assert covers(result.lift, 0)
    # The lift's terms are ±G, of variance 1.
    assert result.episodes_needed == approx((2.8 / result.lift.value) ** 2, rel=0.35)
    assert f"{result.episodes_needed:,} episodes" in repr(result)
    assert op.evaluate(trial(rng, 4000, lambda a: rng.normal(a)), "always:1").advice is None


def test_advice_says_where_no_number_would_do():
    world = random_mdp(horizon=100, mismatch=0.6)
    result = op.evaluate(world.log(300), world.policy, estimators="wis")
    assert result.episodes_needed is None and "No feasible number" in result.advice
    assert "No feasible number" in result.reasons[0]


@pytest.mark.parametrize("sizes", [(50, 70), (40_000, 300, 40_000, 20_000, 20_000, 5)])
def test_extremes_merge_to_those_of_the_whole(sizes):
    rng = np.random.default_rng(0)
    parts = [(rng.random(size), rng.normal(size=size)) for size in sizes]
    merged = reduce(operator.add, (Extremes.of(*part, 0) for part in parts))
    weights, returns = map(np.concatenate, zip(*parts, strict=True))
    for own, keys in enumerate((abs(weights * returns), returns, -returns)):
        order = np.argsort(-keys)[:201]
        assert np.array_equal(merged.descending(own), (keys[order], returns[order]))


@pytest.mark.parametrize("size", [1000, 40_000])
def test_tied_extremes_go_by_their_returns_whether_or_not_they_are_in_heaps(size):
    rng = np.random.default_rng(0)
    weights, returns = rng.integers(3, size=size) * 1.0, rng.integers(-4, 5, size) * 1.0
    for own, keys in enumerate((abs(weights * returns), returns, -returns)):
        expected = sorted(zip(keys, returns, strict=True), reverse=True)[:201]
        assert np.array_equal(
            Extremes.of(weights, returns, 0).descending(own), np.transpose(expected)
        )
