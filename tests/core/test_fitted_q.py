"""Fitted Q evaluation, against values that have a closed form."""

import json

import linear_world as world
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from pytest import approx
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

import offpolicy as op
from offpolicy.cli.main import main

STEPS = 30
LOG = world.log(300, STEPS)
TRUTH = world.value(1, STEPS)


def assert_found(result, truth, within=0.06):
    assert result.value == approx(truth, rel=within)
    assert result.interval[0] <= truth <= result.interval[1]
    assert result.model.interval[0] <= truth <= result.model.interval[1]
    assert result.model.judgement == "plausible"


@pytest.fixture(scope="module")
def always():
    return op.evaluate(LOG, "always:1", features="x")


def test_a_target_that_no_episode_follows(always):
    assert always.estimates["wis"].value is None
    assert_found(always, TRUTH)
    assert always.estimates["model"].value == always.model.value == always.value
    assert (always.model.kind, always.model.share, len(always.model.members)) == ("fitted", 1, 4)
    assert always.model.lift.interval[0] > 0


def test_the_default_interval_and_verdict_assume_no_model(always):
    assert always.verdict == "unreliable"
    assert always.interval == approx((STEPS * LOG["reward"].min(), STEPS * LOG["reward"].max()))


def test_the_model_is_shown_on_the_next_line(always, tmp_path):
    lines = str(always).splitlines()
    assert lines[1].startswith("Target policy")
    assert lines[2].strip().startswith("if the model holds")
    assert "model is plausible" in str(always)
    assert "If the model holds" in always.report(tmp_path / "report.html").read_text("utf-8")


def test_a_stochastic_target_and_a_discount():
    result = op.evaluate(LOG, (0.2, 0.8), features="x", gamma=0.9)
    assert_found(result, world.value(0.8, STEPS, 0.9))


def test_a_target_given_only_at_the_logged_actions():
    log = LOG.with_columns(target_prob=0.2 + 0.6 * pl.col("action"))
    assert_found(op.evaluate(log, features="x"), world.value(0.8, STEPS))


@pytest.mark.parametrize("cut", [0, 0.4])
def test_an_open_horizon_with_unfinished_episodes(cut):
    log, rng = world.log(5000, 300, ending=0.25), np.random.default_rng(1)
    cut_at = np.where(rng.random(5000) < cut, rng.geometric(0.3, 5000), 300)
    log = log.filter(log["step"].to_numpy() < cut_at[log["episode"]])
    model = op.evaluate(log, "always:1", features="x").model
    truth = world.value(1, 300, ending=0.25)
    assert truth / 2 < model.interval[0] < truth < model.interval[1] < 2 * truth


def test_rewards_that_depend_on_the_step():
    log = LOG.with_columns(pl.col("reward") + 3 * pl.col("action") * (pl.col("step") < 10))
    assert_found(op.evaluate(log, "always:1", features="x"), TRUTH + 30)


def test_an_effect_that_flips_with_the_step():
    flipped = 3 * (pl.col("action") - 0.5) * (1 - 2 * (pl.col("step") >= 15))
    log = LOG.with_columns(pl.col("reward") + flipped)
    extra = 1.5 * (1 - 2 * 0.9**15 + 0.9**30) / 0.1
    result = op.evaluate(log, "always:1", features="x", gamma=0.9)
    assert_found(result, world.value(1, STEPS, 0.9) + extra)


def test_a_target_that_knows_the_right_one_of_many_actions():
    rng, rows = np.random.default_rng(0), 10_000
    x, action = rng.random(rows), rng.integers(40, size=rows)
    log = {"episode": np.arange(rows) // 5, "x": x, "action": action, "best": (40 * x).astype(int)}
    log["reward"] = (action == log["best"]) + rng.normal(size=rows) / 5
    assert_found(op.evaluate(log, "choice:best", features="x"), 5)


def test_a_target_that_depends_on_the_step():
    result = op.evaluate(LOG, "rule:step >= 15", features="x")
    assert result.value == approx(world.value(1, 15), abs=0.06 * TRUTH)


def test_categories_gaps_and_idle_features():
    rng = np.random.default_rng(2)
    idle = np.where(rng.random(len(LOG)) < 0.2, np.nan, rng.standard_cauchy(len(LOG)))
    log = LOG.with_columns(ward=rng.choice(["east", "west", ""], len(LOG)), idle=idle)
    assert_found(op.evaluate(log, "always:1", features="x,ward,idle"), TRUTH, within=0.1)


def test_sample_weights_choose_the_population():
    first = pl.col("x").first().over("episode")
    log = LOG.with_columns(sample_weight=1 + 3 * (first > 0))
    starts = log.filter(step=0)
    start = np.average(starts["x"], weights=starts["sample_weight"])
    expected = TRUTH + start * (1 - 0.8**STEPS) / 0.2
    assert op.evaluate(log, "always:1", features="x").value == approx(expected, rel=0.04)


class TestWithoutProbabilities:
    log = LOG.drop("behavior_prob")

    def test_a_model_answers(self):
        result = op.evaluate(self.log, "always:1", features="x")
        assert_found(result, TRUTH)
        assert list(result.estimates) == ["auto", "model"]
        assert result.verdict == "unreliable"

    def test_the_lift_has_an_interval_with_an_unfinished_episode(self):
        lift = op.evaluate(self.log.head(-5), "always:1", features="x").lift
        assert lift.interval[0] < TRUTH - world.value(0.5, STEPS) < lift.interval[1]

    def test_as_the_headline_it_is_never_reliable(self):
        result = op.evaluate(self.log, "always:1", features="x", estimators="fqe")
        assert_found(result, TRUTH)
        assert (result.verdict, result.interval) == ("uncertain", result.model.interval)

    def test_sampling_is_refused(self):
        with pytest.raises(op.InputError, match="column of behavior probabilities"):
            op.evaluate(self.log, "always:1", features="x", estimators="model,wdr")


class TestContinuousActions:
    log = world.log(400, 20, continuous=True)

    @pytest.mark.parametrize("target", ["always:1.2", op.rule(lambda rows: rows["x"] * 0 + 1.2)])
    def test_a_rule(self, target):
        assert_found(op.evaluate(self.log, target, features="x"), world.value(1.2, 20))

    def test_draws(self):
        draws = np.random.default_rng(0).normal(1, 0.5, (len(self.log), 3, 1))
        assert_found(op.evaluate(self.log, op.rule(draws), features="x"), world.value(1, 20))

    def test_a_price_in_one_step(self):
        rng = np.random.default_rng(0)
        x, price = rng.normal(size=4000), rng.uniform(0, 4, 4000)
        log = {"x": x, "action": price, "reward": price * (4 + x - price) + rng.normal(size=4000)}
        result = op.evaluate(log, "rule:2 + x / 2", features="x", density=True)
        assert result.value == approx(17 / 4, rel=0.05)  # The mean of (2 + x / 2)².

    def test_a_narrow_band_of_doses(self):
        gap = pl.col("action") - pl.col("x") / 2
        noise = np.random.default_rng(0).normal(0, 0.1, len(self.log))
        log = self.log.with_columns(reward=(-4 * gap**2).exp() + noise)
        assert_found(op.evaluate(log, "rule:x / 2", features="x"), 20)

    def test_actions_beyond_the_log_give_no_value(self):
        result = op.evaluate(self.log, "always:9", features="x")
        assert result.value is None
        assert (result.model.judgement, result.model.thin) == ("doubtful", approx(1))

    def test_sampling_over_many_steps_is_unreliable(self):
        result = op.evaluate(self.log, "always:1", features="x", estimators="wis")
        assert result.verdict == "unreliable"
        assert result.interval[0] < world.value(1, 20) < result.interval[1]


class TestHiddenState:
    def test_the_default_stays_with_sampling(self):
        log = LOG.with_columns(noise=np.random.default_rng(0).normal(size=len(LOG)))
        result = op.evaluate(log, (0.4, 0.6), features="noise")
        assert (result.model.share, result.model.judgement) == (0, "doubtful")
        assert "hide" in result.basis
        assert result.interval[0] < world.value(0.6, STEPS) < result.interval[1]
        assert op.evaluate(log, "always:1", features="noise").value is None

    def test_what_only_the_behavior_saw(self):
        rng, rows = np.random.default_rng(0), 12_000
        mood = rng.choice([0.2, 0.8], rows)
        action = (rng.random(rows) < mood).astype(int)
        log = {"episode": np.arange(rows) // 4, "x": rng.normal(size=rows), "action": action}
        log |= {"reward": mood + rng.normal(size=rows) / 4}
        log |= {"behavior_prob": np.where(action, mood, 1 - mood)}
        model = op.evaluate(log, "always:1", features="x").model
        assert model.value == approx(4 * 0.5, rel=0.08)  # A model of actions says 4 × 0.68.
        assert model.judgement == "doubtful"

    def test_a_column_that_was_left_out(self):
        log = LOG.drop("behavior_prob").with_columns(noise=pl.int_range(pl.len()).sin())
        model = op.evaluate(log, (0.4, 0.6), "estimate", features="noise").model
        assert any("estimate of the behavior" in reason for reason in model.reasons)


def test_a_feature_from_after_the_action_is_caught_however_uneven_the_weights():
    noise = np.random.default_rng(0).normal(0, 0.3, len(LOG))
    log = LOG.with_columns(later=(pl.col("x").shift(-1).over("episode") + noise).fill_null(0))
    result = op.evaluate(log, (0.25, 0.75), features="x,later")
    assert result.diagnostics.ess < 100
    assert any("after the action" in reason for reason in result.reasons)
    assert (result.model.share, result.model.judgement) == (0, "doubtful")
    assert "doubly robust" not in result.basis


def test_it_stays_within_the_possible_returns():
    """The target acts only where the log never does, on a feature that grows without bound."""
    rng, rows = np.random.default_rng(0), 3000
    step = np.arange(rows) % 50
    log = {"episode": np.arange(rows) // 50, "x": 1.1**step * rng.uniform(1, 2, rows)}
    log |= {"action": rng.random(rows) < 0.5**step, "reward": rng.random(rows)}
    model = op.evaluate(log, "always:1", features="x", gamma=0.99).model
    assert 0 <= model.interval[0] <= model.value <= model.interval[1] <= (1 - 0.99**50) / 0.01
    assert (model.judgement, model.thin > 0.5) == ("doubtful", True)


def test_the_users_learner_gives_the_value():
    assert_found(op.evaluate(LOG, "always:1", features="x", learner=Ridge()), TRUTH, within=0.1)
    zero = DummyRegressor(strategy="constant", constant=0.0)
    model = op.evaluate(LOG, "always:1", features="x", learner=zero).model
    assert (model.value, model.members["learner"], model.judgement) == (0, 0, "doubtful")


def test_its_q_steadies_the_doubly_robust_estimate():
    found = op.evaluate(LOG, (0.4, 0.6), features="x", estimators="dr,pdis").estimates
    assert found["dr"].value == approx(world.value(0.6, STEPS), rel=0.06)
    assert np.ptp(found["dr"].interval) < np.ptp(found["pdis"].interval) / 2


def test_compare_says_which_targets_the_model_tells_apart(always):
    targets = {"never": "always:0", "always": "always:1", "nearly": (1e-9, 1 - 1e-9)}
    found = op.compare(LOG, targets, features="x")
    apart = {frozenset((d.better, d.worse)): d.told_apart_by_model for d in found.differences}
    assert apart == {
        frozenset(("always", "never")): True,
        frozenset(("nearly", "never")): True,
        frozenset(("always", "nearly")): False,
    }
    assert not any(each.told_apart for each in found.differences)
    assert "2 of 3 pairs" in found.model_statement
    assert found["always"].model == always.model


def test_segments_and_metrics_have_models_of_their_own():
    log = LOG.with_columns(half=pl.col("episode") % 2, double=2 * pl.col("reward"))
    columns = {"reward": ["reward", "double"]}
    result = op.evaluate(log, "always:1", features="x", by="half", columns=columns)
    assert result.metrics["double"].value == approx(2 * result.value, rel=1e-3)
    assert [each.value for each in result.segments.values()] == approx([TRUTH] * 2, rel=0.12)


def test_a_segment_stops_at_its_own_time_limit():
    is_short = pl.col("episode") % 2 == 0
    log = LOG.filter(~is_short | (pl.col("step") < 10)).with_columns(short=is_short)
    log = log.with_columns(truncated=pl.col("step") == pl.col("step").max().over("episode"))
    result = op.evaluate(log, "always:1", features="x", by="short")
    assert result.segments[1].value == approx(world.value(1, 10), rel=0.2)


def test_too_few_clusters_leave_the_default_to_sampling():
    result = op.evaluate(LOG.with_columns(cluster=pl.col("episode") % 5), (0.5, 0.5), features="x")
    assert result.model is None
    assert any("too few episodes or clusters" in note for note in result.notes)


def test_a_small_segment_borrows_the_whole_logs_q():
    log = LOG.with_columns(is_rare=pl.col("episode") < 3)
    options = {"target": (0.4, 0.6), "features": "x", "by": "is_rare"}
    assert op.evaluate(log, estimators="dr", **options).segments[1].value is not None
    with pytest.raises(op.InputError, match="Where is_rare is 1, there are too few"):
        op.evaluate(log, estimators="model", **options)


@pytest.mark.parametrize("steps", [1, 5])
def test_twenty_thousand_actions(steps):
    rng, rows = np.random.default_rng(0), 5000
    x = rng.normal(size=rows)
    log = {"episode": np.arange(rows) // steps, "x": x, "action": rng.integers(20_000, size=rows)}
    log |= {"reward": 1 + x, "behavior_prob": np.full(rows, 1 / 20_000)}
    result = op.evaluate(log, np.full(20_000, 1 / 20_000), features="x", estimators="model")
    assert result.value == approx(steps, rel=0.06)
    assert result.model.judgement == "doubtful"


def test_a_tabular_model_is_shown_where_the_default_leans_on_it():
    markov = op.worlds.model_win()
    result = op.evaluate(markov.log(2000), markov.policy)
    assert (result.model.kind, result.model.judgement) == ("tabular", "plausible")
    assert result.model.interval == result.estimates["model"].interval
    hidden = op.worlds.model_fail()
    assert op.evaluate(hidden.log(2000), hidden.policy).model is None


def test_the_command(tmp_path, always):
    LOG.rename({"x": "obs_0"}).write_csv(path := tmp_path / "log.csv")
    words = ["evaluate", str(path), "--target", "always:1", "--features", "obs_*", "--json"]
    found = json.loads(CliRunner().invoke(main, words).stdout)
    assert found["model"]["interval"] == approx(always.model.interval)
