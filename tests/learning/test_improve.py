"""Improvement from a log, judged by the true values of the worlds that wrote it."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import offpolicy as op
from offpolicy.cli.main import main
from offpolicy.worlds import World, random_mdp

WORLD = random_mdp(6, 3, horizon=5)
LOG = WORLD.log(4000)


def as_matrix(policy, world=WORLD):
    matrix = np.zeros_like(world.behavior)
    matrix[policy["state"], policy["action"]] = policy["prob"]
    return matrix if world.shown is None else matrix[world.shown]


def true_lift(policy, world=WORLD):
    return world.value(as_matrix(policy, world)) - world.value(world.behavior)


def bandit(means, behavior, **others):
    size, actions = np.shape(means)
    moves = np.zeros((size, actions, size + 1))
    moves[:, :, -1] = 1
    rewards, start, behavior = (
        np.array(means)[:, :, None],
        np.full(size, 1 / size),
        np.array(behavior),
    )
    return World("bandit", moves, rewards, start, behavior, behavior, noise="bernoulli", **others)


@pytest.mark.parametrize("behavior", [None, WORLD.behavior, "estimate"])
def test_the_recommended_policy_is_better_by_what_its_test_says(behavior):
    log = LOG if behavior is None else LOG.drop("behavior_prob")
    result = op.improve(log, behavior=behavior, level=0.99)
    low, high = result.evaluation.lift.interval
    assert result.recommended and 0 < low < true_lift(result.policy) < high
    assert true_lift(result.policy) > 0.3 * (
        WORLD.value(WORLD.optimal()) - WORLD.value(WORLD.behavior)
    )
    assert_allclose(as_matrix(result.policy).sum(axis=1), 1)
    assert as_matrix(result.policy).min() > 0
    assert result.learning_episodes + result.evaluation.episodes == 4000
    estimated = any("estimated" in reason for reason in result.evaluation.reasons)
    assert estimated == isinstance(behavior, str)


def test_held_out_rewards_do_not_shape_the_candidate():
    result = op.improve(LOG)
    held_out = pl.col("episode").is_in(result.evaluation.inputs.log.ids.implode())
    flipped = pl.when(held_out).then(1 - pl.col("reward")).otherwise("reward")
    other = op.improve(LOG.with_columns(reward=flipped))
    assert_frame_equal(other.candidate, result.candidate)
    assert other.policy is None and not other.recommended
    assert other.statement.startswith("No better policy was found")


def test_row_order_and_the_unit_of_reward_change_nothing():
    other = LOG.sample(fraction=1, shuffle=True, seed=0).with_columns(pl.col("reward") * 1000)
    assert_frame_equal(op.improve(other).candidate, op.improve(LOG).candidate)


def test_a_cluster_is_never_on_both_sides():
    tested = op.improve(LOG.with_columns(cluster=pl.col("episode") % 100), held_out=0.3).evaluation
    sizes = tested.inputs.log.to_polars().group_by("cluster").len()["len"]
    assert sizes.unique().to_list() == [40 * 5]
    assert 15 < len(sizes) < 45


def test_thin_states_and_actions_keep_their_probabilities():
    world = bandit([[0.2, 0.6, 1.0], [0.0, 1.0, 0.5]], [[0.5, 0.498, 0.002], [0.3, 0.3, 0.4]])
    log = replace(world, start=np.array([0.995, 0.005])).log(4000)
    result = op.improve(log)
    policy = as_matrix(result.policy, world)
    assert (result.changed_states, result.states) == (1, 2)
    assert_allclose([policy[0, 2], *policy[1]], [0.002, 0.3, 0.3, 0.4])
    assert policy[0, 1] > 0.9


def test_equal_actions_are_seldom_told_apart():
    world = bandit(np.full((4, 3), 0.5), np.full((4, 3), 1 / 3))
    assert sum(op.improve(world.log(600, seed)).recommended for seed in range(60)) <= 3


def test_a_behavior_that_sees_more_than_the_state_does_not_mislead():
    # Action 1 is always better by 0.2, but is taken mostly where all rewards are low.
    shown = np.zeros(2, np.int64)
    world = bandit([[0.7, 0.9], [0.1, 0.3]], [[0.8, 0.2], [0.2, 0.8]], shown=shown)
    result = op.improve(world.log(6000))
    assert true_lift(result.policy, world) > 0.07
    assert any("more than the state" in note for note in result.evaluation.notes)


def test_delayed_rewards_count_by_the_discount():
    # Action 0 pays 1 and ends; action 1 pays nothing now, and 2 a step later.
    moves = np.zeros((2, 2, 3))
    moves[0, 0, 2] = moves[0, 1, 1] = moves[1, :, 2] = 1
    rewards, even = np.array([[1.0, 0], [2, 2]])[:, :, None], np.full((2, 2), 0.5)
    world = World("patience", moves, rewards, np.array([1.0, 0]), even, even, noise="normal")
    for gamma, best in ((1.0, 1), (0.1, 0)):
        assert as_matrix(op.improve(world.log(2000), gamma).policy, world)[0, best] > 0.8


def test_sample_weights_decide_what_is_better():
    rng = np.random.default_rng(0)
    action, counts_more = rng.integers(2, size=4000), rng.random(4000) < 0.3
    columns = {
        "action": action,
        "reward": action == counts_more,
        "behavior_prob": np.full(4000, 0.5),
    }
    plain = op.improve(columns).policy
    weighted = op.improve(columns | {"sample_weight": np.where(counts_more, 9, 1)}).policy
    assert plain.columns == ["action", "prob"]
    assert plain["prob"][0] > 0.9 and weighted["prob"][1] > 0.9


def test_a_policy_is_not_recommended_where_the_log_lacks_much_of_the_behavior():
    # Two common actions, and a crowd of rare ones of which the log shows few.
    world = bandit([[0.0, 1.0, *[0.5] * 20_000]], [[0.3, 0.3, *[0.4 / 20_000] * 20_000]])
    result = op.improve(world.log(1000))
    assert not result.recommended and "never shows" in result.evaluation.reasons[0]
    assert op.improve(world.log(1000), behavior=world.behavior).recommended


def test_the_policy_acts_in_the_environment_and_is_a_target():
    log = op.collect("Blackjack-v1", "uniform", 12_000)
    result = op.improve(log, behavior="uniform")
    fresh = op.collect("Blackjack-v1", result.policy, 200, seed=1)
    assert op.evaluate(fresh, target=result.policy).diagnostics.ess == pytest.approx(200)
    assert op.evaluate(log, target=result.policy).lift.interval[0] > 0


def test_the_command_reads_other_columns_and_writes_a_policy_and_a_report(tmp_path):
    log, policy, report = (tmp_path / name for name in ("log.csv", "policy.csv", "report.html"))
    parts = {"row": pl.col("state") // 2, "side": pl.col("state") % 2}
    LOG.with_columns(**parts).drop("state").rename({"reward": "gain"}).write_csv(log)
    named = "--column reward=gain --column state=row,side"
    run = CliRunner().invoke(main, f"improve {log} {named} -o {policy} --report {report} --json")
    assert json.loads(run.stdout)["recommended"]
    table = pl.read_csv(policy)
    assert table.columns == ["state", "action", "prob", "row", "side"]
    assert true_lift(table.with_columns(state=2 * pl.col("row") + pl.col("side"))) > 0
    assert "--column reward=gain" in report.read_text()
    assert CliRunner().invoke(main, f"evaluate {log} {named} --target {policy}").exit_code == 0


def test_the_command_writes_nothing_when_nothing_is_found_or_over_an_input(tmp_path):
    LOG.head(50).write_csv(log := tmp_path / "log.csv")
    run = CliRunner().invoke(main, f"improve {log} -o {tmp_path / 'policy.csv'}")
    assert run.exit_code == 0 and "No better policy was found" in run.stdout
    assert CliRunner().invoke(main, f"improve {log} -o {log}").exit_code == 2
    assert list(tmp_path.iterdir()) == [log] and pl.read_csv(log).height == 50


@pytest.mark.parametrize(
    "log",
    [
        LOG.head(10),
        LOG.with_columns(reward=0),
        LOG.with_columns(action=0, behavior_prob=1.0),
        LOG.with_columns(state=pl.int_range(pl.len())),
    ],
)
def test_a_log_with_nothing_to_learn_says_so(log):
    result = op.improve(log)
    assert (result.policy, result.changed_states) == (None, 0)
    assert result.statement in str(result)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG.head(5), {}, "at least two episodes"),
        (LOG.with_columns(cluster=1), {}, "at least two clusters"),
        (LOG.drop("action"), {}, "discrete actions"),
        (LOG.drop("behavior_prob"), {}, "--behavior estimate"),
        (LOG, {"held_out": 1}, "held_out"),
        (LOG, {"gamma": -1}, "gamma"),
    ],
)
def test_bad_input_is_refused(log, options, message):
    with pytest.raises(op.InputError, match=message):
        op.improve(log, **options)
