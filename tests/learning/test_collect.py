"""Logs from environments: what they hold, and that `evaluate` reads them unchanged."""

import json
import math
import subprocess
import sys

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from gymnasium import spaces
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import offpolicy as op
from offpolicy.cli.main import main
from offpolicy.policies.checkpoint import Checkpoint, write_checkpoint
from offpolicy.policies.network import Discrete, NetworkPolicy, Vector

SKEWED = [0.1, 0.4, 0.3, 0.2]
HANDS = [(total, shown, ace) for total in range(4, 22) for shown in range(1, 11) for ace in (0, 1)]
# Hits more readily below 17.
CAUTIOUS = {hand: [0.2, 0.8] if hand[0] < 17 else [0.9, 0.1] for hand in HANDS}
# Pushes toward the side that the pole is falling to.
BALANCING = NetworkPolicy(
    Vector((4,)), Discrete(2), ((np.outer([0, 0, 3, 1], [-1, 1]), np.zeros(2)),), np.ones(0)
)
# A normal with mean 3 and standard deviation 2, mostly outside Pendulum's bounds.
WIDE = NetworkPolicy(Vector((3,)), Vector((1,)), ((np.zeros((3, 1)), np.full(1, 3)),), np.log([2]))


class Replay(gym.Env):
    """Shows the given observations in turn, and pays each action as its reward."""

    def __init__(self, space, observations, action_space=None):
        self.observation_space, self.observations = space, observations
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.ahead = iter(self.observations)
        self.left = len(self.observations) - 1
        return next(self.ahead), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.left -= 1
        return next(self.ahead), float(np.sum(action)), self.left == 0, False, {}


def test_rows_replay_in_the_environment():
    rows = op.collect(gym.make("FrozenLake-v1", max_episode_steps=6), SKEWED, 200, 5).to_polars()
    env = gym.make("FrozenLake-v1", max_episode_steps=6)
    state, _ = env.reset(seed=5)
    for row in rows.iter_rows(named=True):
        assert (row["state"], row["behavior_prob"]) == (state, pytest.approx(SKEWED[row["action"]]))
        state, reward, ended, cut, _ = env.step(row["action"])
        assert (row["reward"], row["terminated"]) == (reward, ended)
        assert row["truncated"] == (cut and not ended)
        state = env.reset()[0] if ended or cut else state
    assert rows["terminated"].any() and rows["truncated"].any()
    assert_allclose(np.bincount(rows["action"]) / rows.height, SKEWED, atol=0.05)


def test_the_seed_decides_the_log():
    first, again, other = (op.collect("FrozenLake-v1", "uniform", 30, s) for s in (1, 1, 2))
    assert_frame_equal(first.to_polars(), again.to_polars())
    assert not first.to_polars().equals(other.to_polars())


def test_episodes_are_numbered_across_chunks():
    log = op.collect("CliffWalking-v1", "always:3", 4, max_steps=3000)
    assert log.ids.to_list() == list(range(4))
    assert op.evaluate(log, target="always:3").time_limit == 3000


@pytest.mark.parametrize(
    "policy",
    [
        np.tile(SKEWED, (16, 1)),
        {state: dict(enumerate(SKEWED)) for state in range(16)},
        pl.DataFrame({"action": [3, 2, 1, 0], "prob": SKEWED[::-1]}),
        lambda rows: np.tile(SKEWED, (len(rows), 1)),
        lambda rows: pl.DataFrame({str(a): [SKEWED[a]] * len(rows) for a in (3, 0, 2, 1)}),
        NetworkPolicy(
            Discrete(16), Discrete(4), ((np.zeros((16, 4)), np.log(SKEWED)),), np.ones(0)
        ),
    ],
)
def test_every_form_acts_with_the_probabilities_that_it_logs(policy):
    rows = op.collect("FrozenLake-v1", policy, 300).to_polars()
    assert_allclose(rows["behavior_prob"], np.take(SKEWED, rows["action"]))
    assert_allclose(np.bincount(rows["action"]) / rows.height, SKEWED, atol=0.04)


def test_a_function_may_depend_on_the_step():
    rows = op.collect(
        "FrozenLake-v1", lambda r: np.eye(4)[r["step"].to_numpy() % 4], 20
    ).to_polars()
    assert (rows["action"] == rows["step"] % 4).all()


def test_a_function_reads_vectors_as_evaluate_shows_them():
    def lean(rows):
        right = 1 / (1 + np.exp(-20 * rows["obs_2"].to_numpy() - 0.1 * rows["step"].to_numpy()))
        return np.column_stack([1 - right, right])

    assert_allclose(op.weights(op.collect("CartPole-v1", lean, 5), target=lean)["ratio"], 1)


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "jsonl", "parquet", "arrow"])
@pytest.mark.parametrize(
    ("env", "policy"),
    [("Blackjack-v1", CAUTIOUS), ("CartPole-v1", BALANCING), ("Pendulum-v1", WIDE)],
)
def test_a_policy_has_ratio_one_on_its_own_log_from_any_file(env, policy, suffix, tmp_path):
    log = op.collect(env, policy, 20, max_steps=25)
    log.write(path := tmp_path / f"log.{suffix}")
    for source in (log, path):
        result = op.evaluate(source, target=policy, estimators="ois")
        assert result.value == pytest.approx(log.reward.sum() / 20)
        assert result.diagnostics.ess == pytest.approx(20)


def test_a_table_may_have_a_column_for_each_part_of_the_state(tmp_path):
    rows = [(*hand, action, prob[action]) for hand, prob in CAUTIOUS.items() for action in (0, 1)]
    table = pl.DataFrame(rows, ["sum", "dealer", "ace", "action", "prob"], orient="row")
    log = op.collect("Blackjack-v1", table, 50, columns={"state": "sum,dealer,ace"})
    same = op.collect("Blackjack-v1", CAUTIOUS, 50).to_polars()
    assert_frame_equal(log.to_polars().drop("sum", "dealer", "ace"), same)
    assert op.evaluate(log, target=table).diagnostics.ess == pytest.approx(50)

    table.write_csv(policy := tmp_path / "policy.csv")
    options = f"--policy {policy} --column state=sum,dealer,ace --episodes 50"
    CliRunner().invoke(main, f"collect Blackjack-v1 {options} -o {(path := tmp_path / 'log.csv')}")
    result = op.evaluate(path, target=table, columns={"state": "sum,dealer,ace"})
    assert result.diagnostics.ess == pytest.approx(50)


def test_the_sampled_action_is_logged_and_the_clipped_one_played():
    box = spaces.Box(-2, 2, (1,))
    rows = op.collect(Replay(spaces.Box(0, 1, (3,)), np.zeros((2, 3)), box), WIDE, 200).to_polars()
    action = rows["action_0"].to_numpy()
    assert action.max() > 5
    assert_allclose(rows["reward"], action.clip(-2, 2), rtol=1e-6)
    assert_allclose(rows["behavior_logp"], -((action - 3) ** 2) / 8 - math.log(8 * math.pi) / 2)


def test_uniform_continuous_actions_have_the_density_of_their_box():
    box = spaces.Box(np.float32([0, -2]), np.float32([1, 2]))
    rows = op.collect(Replay(spaces.Discrete(1), [0, 0], box), "uniform", 500).to_polars()
    assert_allclose(rows["behavior_logp"], -math.log(4))
    assert_allclose(rows.select("action_0", "action_1").mean().row(0), [0.5, 0], atol=0.2)


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (spaces.Discrete(3, start=-1), np.int64(-1), {"state": -1}),
        (spaces.MultiBinary(2), np.int8([1, 0]), {"state": "1,0", "obs_0": 1, "obs_1": 0}),
        (
            spaces.Dict(a=spaces.Box(-3, 3, (1,), int), b=spaces.Discrete(2)),
            {"b": True, "a": np.array([-2])},
            {"state": "-2,1", "obs_0": -2, "obs_1": 1},
        ),
        (
            spaces.Tuple([spaces.Box(0, 1, (1, 1)), spaces.Discrete(4)]),
            (np.array([[0.5]]), 3),
            {"obs_0": 0.5, "obs_1": 3.0},
        ),
        (spaces.Box(0, 255, (64, 64), np.uint8), np.zeros((64, 64), np.uint8), {}),
        (spaces.Text(5), "hello", {}),
    ],
)
def test_observations_become_columns(space, observation, expected, tmp_path):
    op.collect(Replay(space, [observation] * 2), "uniform", 1).write(path := tmp_path / "log.csv")
    row = op.read_log(path).to_polars().row(0, named=True)
    assert {name: row[name] for name in row if name.startswith(("state", "obs_"))} == expected


def test_an_array_that_the_environment_reuses_is_copied():
    class Counting(Replay):
        def step(self, action):
            self.observations[0] += 1
            return super().step(action)

    rows = op.collect(Counting(spaces.Box(0, 9, (1,)), [np.zeros(1)] * 4), "uniform", 1).to_polars()
    assert rows["obs_0"].to_list() == [0, 1, 2]


@pytest.mark.parametrize(
    ("env", "policy", "options", "message"),
    [
        ("Nowhere-v0", "uniform", {}, "Cannot make"),
        ("FrozenLake-v1", "uniform", {"episodes": 0}, "episodes"),
        ("FrozenLake-v1", "uniform", {"columns": {"state": "a,b"}}, "tuple"),
        ("Blackjack-v1", "uniform", {"columns": {"state": "a,b,reward"}}, "3 numbers"),
        ("Blackjack-v1", "uniform", {"columns": {"reward": "gain"}}, "only a state"),
        ("FrozenLake-v1", None, {}, "None"),
        ("FrozenLake-v1", "always:7", {}, "actions of FrozenLake-v1 are 0 to 3"),
        ("FrozenLake-v1", "uniform:9", {}, "cannot choose"),
        ("FrozenLake-v1", "columns:p_", {}, "not a file"),
        ("FrozenLake-v1", {0: 2}, {}, "lacks state"),
        ("FrozenLake-v1", np.full((4, 16), 0.25), {}, "transposed"),
        ("FrozenLake-v1", np.full((16, 4), 0.5), {}, "sum to 2"),
        ("FrozenLake-v1", lambda rows: np.ones(len(rows)), {}, r"\[rows, actions\]"),
        ("FrozenLake-v1", lambda rows: np.full((1, 4), np.nan), {}, "sum to nan"),
        ("FrozenLake-v1", lambda rows: rows["action"], {}, "only the columns"),
        ("FrozenLake-v1", BALANCING, {}, "does not fit"),
        ("CartPole-v1", {0: {0: 1.0}}, {}, "table of states"),
        ("Pendulum-v1", "always:left", {}, "continuous"),
    ],
)
def test_bad_input_is_refused(env, policy, options, message):
    with pytest.raises(op.InputError, match=message):
        op.collect(env, policy, **options)


def test_the_command_takes_a_checkpoint_and_writes_what_evaluate_reads(tmp_path):
    folder, log = str(tmp_path / "policy"), str(tmp_path / "log.csv")
    write_checkpoint(folder, Checkpoint(BALANCING))
    run = CliRunner().invoke
    played = run(main, f"collect CartPole-v1 --policy {folder} --episodes 9 -o {log} --json")
    judged = run(main, f"evaluate {log} --target {folder} --behavior {folder} --json")
    assert json.loads(judged.stdout)["value"] == pytest.approx(
        json.loads(played.stdout)["mean_return"]
    )


def test_the_command_never_writes_over_its_policy(tmp_path):
    (policy := tmp_path / "policy.csv").write_text(text := "action,prob\n0,1\n")
    result = CliRunner().invoke(main, f"collect FrozenLake-v1 --policy {policy} -o {policy}")
    assert (result.exit_code, policy.read_text()) == (2, text)


def test_help_imports_nothing_heavy_and_a_missing_extra_is_named():
    script = """if True:
        import sys
        from offpolicy.cli.main import main
        for command in ("collect", "control", "improve"):
            main([command, "--help"], standalone_mode=False)
        assert not {"numpy", "polars", "numba", "gymnasium"} & set(sys.modules)
        sys.modules["gymnasium"] = None
        main(["control", "FrozenLake-v1"])
    """
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, '".[gym]"' in run.stderr) == (2, True), run.stderr
