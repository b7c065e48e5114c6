"""Targets that pick one continuous action. True values are integrals worked out by hand."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from pytest import approx
from scipy.stats import norm
from sklearn.linear_model import Ridge

import offpolicy as op
from offpolicy.cli.main import main
from offpolicy.engines import sources
from offpolicy.evaluation import main_pass, smoothing_pass


def priced(rows=4000, seed=0):
    """Prices from 1 to 9, and a mean revenue of a (10 − a)."""
    rng = np.random.default_rng(seed)
    x, price = rng.normal(size=rows), rng.uniform(1, 9, rows)
    reward = price * (10 + 2 * x - price) + rng.normal(0, 3, rows)
    columns = {"x": x, "action": price, "reward": reward, "new": 5 + np.tanh(x)}
    return pl.DataFrame(columns).with_columns(behavior_prob=1 / 8, late=pl.int_range(rows) % 2)


def listed(rows=6000):
    """Within 20% of a list price of 10 to 50. At c times it, the mean revenue is 30 c (2 − c)."""
    rng = np.random.default_rng(0)
    usual, times = rng.uniform(10, 50, rows), rng.uniform(0.8, 1.2, rows)
    reward = usual * times * (2 - times) + rng.normal(size=rows)
    columns = {"usual": usual, "action": usual * times, "reward": reward, "x": rng.random(rows)}
    return pl.DataFrame({**columns, "behavior_prob": 1 / (0.4 * usual)})


LOG, LISTED = priced(), listed()
X, ACTION, REWARD, NEW = (LOG[name].to_numpy() for name in ("x", "action", "reward", "new"))


def evaluate(log, target, **options):
    return op.evaluate(log, target, density=True, **options)


def assert_holds(estimate, truth, widest):
    low, high = estimate.interval
    assert low < truth < high
    assert high - low < widest


def test_named_estimators_are_the_textbook_formulas():
    weights, q = 8 * norm.pdf(ACTION, NEW, 0.4), 25 + 10 * X
    expected = {
        "ois": np.mean(weights * REWARD),
        "wis": np.average(REWARD, weights=weights),
        "dr": np.mean(q + weights * (REWARD - q)),
    }
    for given in (q, "guess", lambda rows: rows["guess"]):
        options = {"estimators": "ipw,snipw,dr", "bandwidth": 0.4, "q": given}
        result = evaluate(LOG.with_columns(guess=q), "choice:new", **options)
        assert {k: each.value for k, each in result.estimates.items()} == approx(expected, 1e-12)


def test_the_chosen_bandwidth_repeats_the_run():
    chosen = evaluate(LOG, "choice:new")
    again = evaluate(LOG, "choice:new", bandwidth=chosen.bandwidth)
    assert again.value == approx(chosen.value) and again.interval == approx(chosen.interval)
    weights = norm.pdf(ACTION, NEW, chosen.bandwidth)
    assert chosen.estimates["wis"].value == approx(np.average(REWARD, weights=weights))
    assert evaluate(priced(60_000), "choice:new").bandwidth < chosen.bandwidth
    assert np.ptp(evaluate(LOG, "choice:new", bandwidth=0.005).interval) > np.ptp(again.interval)


@pytest.mark.parametrize("price, widest", [(5, 2), (1, 3), (8.8, 7), (9, 7)])
def test_prices_up_to_the_edges(price, widest):
    result = evaluate(LOG, f"always:{price}")
    assert_holds(result, price * (10 - price), widest)
    assert (result.verdict, result.diagnostics.unsupported) == ("reliable", 0)
    assert_holds(result.lift, price * (10 - price) - 59 / 3, widest + 0.5)


def test_a_formula_that_the_edge_halves_is_doubted():
    result = evaluate(LOG, "always:1", estimators="ois", bandwidth=0.1)
    assert result.value == approx(4.8, rel=0.25)
    assert result.interval[0] < 9 < result.interval[1]
    assert "seems to be off by -" in " ".join(result.reasons)


@pytest.mark.parametrize("learner", [None, Ridge()])
def test_features_narrow_the_interval(learner):
    result = evaluate(LOG, "always:8", features="x", learner=learner)
    assert_holds(result, 16, 0.7 * np.ptp(evaluate(LOG, "always:8").interval))
    assert result.verdict == "reliable"
    assert "model" in result.estimates


def test_dr_needs_no_features():
    result = evaluate(LOG, "always:5", estimators="dr,wis", bandwidth=1.5)
    assert result.value == approx(25, abs=0.7)
    assert result.estimates["wis"].value < 23.5  # The kernel's variance is its bias.


def test_a_feature_that_was_recorded_later_is_dropped():
    result = evaluate(LOG.with_columns(takings="reward"), "always:5", features="takings")
    assert result.value == evaluate(LOG, "always:5").value
    assert result.verdict == "uncertain" and "recorded after" in result.reasons[0]


def test_a_bid_beside_a_jump():
    log = LOG.with_columns(reward=(10 - pl.col("action")) * (pl.col("action") > 4) + pl.col("x"))
    assert_holds(evaluate(log, "always:4.3"), 5.7, 1.0)
    assert_holds(evaluate(log, "always:3.7"), 0.0, 1.0)
    low, high = evaluate(log, "always:4").interval
    assert low < 0 and high > 6


def test_normal_logging_that_goes_by_something_hidden():
    rng = np.random.default_rng(0)
    hidden = rng.uniform(-1, 1, 20_000)
    dose = rng.normal(hidden)
    log = {"action": dose, "reward": 2 * hidden + dose, "behavior_logp": norm.logpdf(dose, hidden)}
    assert_holds(op.evaluate(log, "always:1"), 1, 0.35)


@pytest.mark.parametrize("times", [0.8, 1.1, 1.2])
def test_each_row_has_its_own_range(times):
    result = evaluate(LISTED, f"rule:usual * {times}")
    assert_holds(result, 30 * times * (2 - times), 1.0)
    assert result.verdict == "reliable"


def test_rounded_prices_are_supported_between_their_steps():
    result = evaluate(priced(30_000).with_columns((pl.col("action") * 2).round() / 2), "always:5.2")
    assert result.diagnostics.unsupported == 0
    assert_holds(result, 5.2 * 4.8, 1.5)


@pytest.mark.parametrize(
    "log, target", [(LOG, "always:9.5"), (LOG, "always:900"), (LISTED, "rule:usual * 1.23")]
)
def test_a_target_outside_the_range_has_no_value(log, target):
    result = evaluate(log, target)
    assert (result.value, result.verdict) == (None, "unreliable")
    assert result.reasons[0].startswith("100% of the target is outside")


def test_the_share_outside_is_given():
    result = evaluate(LOG, "rule:CASE WHEN x > 1 THEN 10 ELSE 5 END")
    assert result.diagnostics.unsupported == approx(np.mean(X > 1))
    assert "outside the log's support" in result.reasons[0]
    assert result.interval[0] < 25 + (20 - 10) * norm.pdf(1) - 25 * norm.sf(1) < result.interval[1]
    by_row = evaluate(LISTED, "rule:usual * CASE WHEN x > 0.6 THEN 1.4 ELSE 1 END")
    assert by_row.diagnostics.unsupported == approx(0.4, abs=0.07)
    assert by_row.verdict == "unreliable"


def test_intervals_cover():
    results = [evaluate(priced(500, seed), "always:3") for seed in range(30)]
    assert sum(each.interval[0] < 21 < each.interval[1] for each in results) >= 27
    assert np.mean([each.value for each in results]) == approx(21, abs=0.4)


def test_comparisons_and_segments():
    log = LOG.with_columns(same=1 / 8, reward=pl.col("reward") + 10 * pl.col("late"))
    found = op.compare(log, ["always:2", "always:5", "same"], density=True, by="late")
    assert found.ranking == ["always:5", "same", "always:2"]
    assert_holds(found.differences[1], 25 - 16, 3)
    assert found["same"].bandwidth is None
    assert_holds(found["always:5"].segments[1], 35, 3)


def test_sample_weights_and_counts():
    log = LOG.with_columns(reward=pl.col("reward") + 10 * pl.col("late"), n=1 + 3 * pl.col("late"))
    for role in ("sample_weight", "count"):
        assert_holds(evaluate(log, "always:5", columns={role: "n"}), 33, 3)


def test_copies_in_a_cluster_add_nothing():
    once = LOG.head(1000).with_row_index("cluster")
    alone, copied = (evaluate(log, "always:5") for log in (once, pl.concat([once] * 10)))
    assert np.ptp(copied.interval) == approx(np.ptp(alone.interval), rel=0.35)


@pytest.mark.parametrize("rows", [1, 2, 5, 40])
def test_a_tiny_log_is_not_reliable(rows):
    assert evaluate(LOG.head(rows), "always:5").verdict != "reliable"


@pytest.mark.parametrize("reward", [0.0, 3.0])
def test_a_constant_reward(reward):
    result = evaluate(LOG.with_columns(reward=reward), "always:5")
    assert (result.value, result.verdict) == (approx(reward), "unreliable")


def test_units_do_not_matter():
    cents = LOG.with_columns(
        pl.col("action", "new") * 100, pl.col("reward") / 1e6, behavior_prob=1 / 800
    )
    plain, scaled = evaluate(LOG, "choice:new"), evaluate(cents, "choice:new")
    assert scaled.bandwidth == approx(100 * plain.bandwidth)
    assert np.multiply(scaled.interval, 1e6) == approx(plain.interval)


def test_streaming_agrees_and_can_be_sent_to_workers(monkeypatch):
    def sent(cases, options, fits, **how):
        return main_pass.sum_cases(cases, options, pickle.loads(pickle.dumps(fits)), **how)

    monkeypatch.setattr("offpolicy.evaluation.pipeline.sum_cases", sent)
    monkeypatch.setattr(sources, "BATCH_ROWS", 1500)
    monkeypatch.setattr(smoothing_pass, "MOST_FITTED_ROWS", 2000)
    rule = op.rule(lambda rows: rows["new"])
    held, streamed = (evaluate(LOG, rule, by="late", engine=name) for name in ("memory", "stream"))
    assert streamed.interval == approx(held.interval)
    assert streamed.segments[1].value == approx(held.segments[1].value)


@pytest.mark.parametrize("steps, parts", [(3, 1), (1, 2)])
def test_several_steps_or_parts(steps, parts):
    dose = np.random.default_rng(0).normal(size=(6000 * steps, parts))
    log = {"episode": np.arange(len(dose)) // steps, "step": np.arange(len(dose)) % steps}
    log |= {"action": dose, "reward": -np.square(dose - 0.5).sum(axis=1)}
    log["behavior_logp"] = norm.logpdf(dose).sum(axis=1)
    result = op.evaluate(log, "always:0.2")
    assert_holds(result, -0.09 * steps * parts, 0.4 * steps * parts)
    assert result.verdict == "uncertain"
    ratios = norm.pdf(dose, 0.2, 0.5) / norm.pdf(dose)
    weights, returns = ratios.reshape(6000, -1).prod(axis=1), log["reward"].reshape(6000, -1).sum(1)
    named = op.evaluate(log, "always:0.2", estimators="ois", bandwidth=0.5)
    assert named.value == approx(np.mean(weights * returns))
    assert op.evaluate(log, "always:20").diagnostics.unsupported == 1


@pytest.mark.parametrize(
    "target, options, message",
    [
        ("always:5", {"bandwidth": 0}, "above 0"),
        ("always:5", {"bandwidth": float("nan")}, "above 0"),
        ("always:5", {"bandwidth": "wide"}, "above 0"),
        ("behavior_prob", {"bandwidth": 1}, "names its continuous actions"),
        ("always:5", {"guaranteed": True, "return_range": (-99, 99)}, "bias of smoothing"),
        ("always:5", {"q": {"a": 1}}, "value of the target's action"),
        ("choice:new,x", {"estimators": "dr"}, "--features"),
    ],
)
def test_refusals(target, options, message):
    with pytest.raises(op.InputError, match=message):
        evaluate(LOG, target, **options)


def test_the_command(tmp_path):
    LOG.write_csv(path := tmp_path / "log.csv")
    command = ["evaluate", str(path), "--density", "--target", "choice:new", "--bandwidth", "0.3"]
    found = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert found["bandwidth"] == found["run"]["bandwidth"] == 0.3
    assert found["value"] == approx(evaluate(LOG, "choice:new", bandwidth=0.3).value)


def evenly_priced(rng, low, high, rows=20_000):
    return rng.uniform(low, high, rows).round(2), np.broadcast_to(1 / (high - low), rows)


def test_a_price_just_under_a_round_number_gets_its_step():
    rng = np.random.default_rng(0)
    price, density = evenly_priced(rng, 5, 15)
    bought = rng.random(len(price)) < 1.2 - 0.07 * np.floor(price)
    log = {"action": price, "behavior_prob": density, "reward": price * bought}
    for target in (9.99, 10.0):
        result = op.evaluate(log, f"always:{target}", density=True)
        assert result.value == pytest.approx(target * (1.2 - 0.07 * int(target)), abs=0.2)


def test_a_few_rows_whose_range_is_too_short_to_hold_the_target_are_outside():
    rng = np.random.default_rng(0)
    is_special = rng.random(5000) < 0.04
    price, density = evenly_priced(rng, 10, np.where(is_special, 15, 30), 5000)
    log = {"action": price, "behavior_prob": density, "reward": rng.normal(10 * is_special)}
    result = op.evaluate(log, "always:22", density=True)
    assert result.diagnostics.unsupported == pytest.approx(is_special.mean())
    assert result.verdict == "uncertain"


def test_a_peaked_density_is_not_taken_for_a_short_range():
    rng = np.random.default_rng(0)
    bid = rng.exponential(size=5000)
    log = {"action": bid, "behavior_prob": np.exp(-bid), "reward": rng.normal(bid)}
    assert op.evaluate(log, "always:2", density=True).diagnostics.unsupported == 0


def test_targets_that_act_alike_share_their_bias():
    rng = np.random.default_rng(0)
    price, density = evenly_priced(rng, 10, 30, 5000)
    log = {
        "action": price,
        "behavior_prob": density,
        "reward": rng.normal(price),
        "same": 0 * price + 22,
    }
    result = op.compare(log, ["always:22", "choice:same"], density=True)
    assert result.differences[0].interval == pytest.approx((0, 0), abs=1e-9)
