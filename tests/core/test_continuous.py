"""Continuous actions: how a log is known to have them, and the draws that a target gives."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

import offpolicy as op
from offpolicy.engines import sources
from offpolicy.engines.opening import open_parts
from offpolicy.engines.parts import InMemory
from offpolicy.engines.stores import on_disk
from offpolicy.evaluation.remembered import Remembered
from offpolicy.log.feature_names import feature_names
from offpolicy.log.layout import ReadOptions
from offpolicy.policies.forms import columns_wanted, has_density, parse
from offpolicy.policies.network import NetworkPolicy, Vector

RNG = np.random.default_rng(0)
ROWS = 1500
X = RNG.normal(size=ROWS)
DOSES = pl.DataFrame({"x": X, "action": RNG.normal(size=ROWS), "reward": X**2, "half": X / 2})
TORQUES = DOSES.drop("action").with_columns(
    action_0=RNG.normal(size=ROWS), action_1=RNG.normal(size=ROWS), a_0=X, a_1=-X, obs_0=X
)
BOTH = np.column_stack([X, -X])


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 400)


def scored(frame, target, **options):
    log = op.read_log(frame, **options)
    return parse(target, "target", InMemory(log))[0].score(log, behavior=False)


def streamed_draws(source, target):
    options = ReadOptions(engine="stream", wanted=columns_wanted([target]))
    with open_parts(source, options) as parts:
        policy = parse(target, "target", parts)[0]
        found = parts.reduce(lambda log: [policy.score(log, behavior=False).draws()], list.__add__)
    assert len(found) > 1
    return np.concatenate(found)


ACTIONS = {
    "normal": (X, True),
    "short": (X[:30], True),
    "mostly clipped": ((20 * X).clip(-0.4, 0.4)[:1400], True),
    "mostly none": (np.where(X > 1, X, 0), True),
    "only late": (np.append(np.zeros(5000), X), True),
    "to three decimals": (np.tile(X.round(3), 5), True),
    "three doses": (RNG.choice([0.5, 1, 1.5], ROWS), False),
    "few rows of doses": (np.array([0.25, 0.5, 0.75, 1.5]), False),
    "price list": (RNG.integers(1, 80, ROWS) - 0.01, False),
    "ids": (np.arange(ROWS), False),
    "ids as floats": (np.arange(ROWS) * 1.0, False),
    "words": (np.array([f"item {i}.5" for i in range(ROWS)]), False),
}


@pytest.mark.parametrize("case", ACTIONS)
def test_every_engine_agrees_on_which_actions_are_continuous(tmp_path, case):
    actions, expected = ACTIONS[case]
    frame = pl.DataFrame({"action": actions}).with_columns(reward=1)
    frame.write_csv(path := tmp_path / "log.csv")
    for source, engine in ((frame, "memory"), (frame, "stream"), (path, "stream")):
        with open_parts(source, ReadOptions(engine=engine)) as parts:
            assert parts.continuous_actions is expected


def test_probabilities_settle_it_without_a_look(monkeypatch):
    monkeypatch.setattr(InMemory, "scan", None)
    log = DOSES.with_columns(behavior_prob=0.1)
    assert not InMemory(op.read_log(log)).continuous_actions
    assert InMemory(op.read_log(log, density=True)).continuous_actions


def test_action_vectors_in_every_form():
    base = DOSES.select("reward")
    for columns, roles in (
        ({"action_1": -X, "action_0": X}, None),
        ({"u": X, "v": -X}, {"action": "u,v"}),
        ({"u_10": -X, "u_2": X}, {"action": "u_*"}),
        ({"action": BOTH}, None),
        ({"action": BOTH.tolist()}, None),
        ({"action": [str(pair) for pair in BOTH.tolist()]}, None),
    ):
        log = op.read_log(base.hstack(pl.DataFrame(columns)), columns=roles)
        assert log.action_vectors == approx(BOTH)
        assert InMemory(log).continuous_actions


@pytest.mark.parametrize(
    "actions, message",
    [
        ([0.5, None], "row 2, column 'action': an empty cell"),
        ([[0.5, 1.0], [0.5]], "row 2, column 'action'.*list of 2"),
        ([[0.5, 1.0], [0.5, float("nan")]], "row 2, column 'action': nan"),
    ],
)
def test_a_faulty_action_is_placed(actions, message):
    with pytest.raises(op.InputError, match=message):
        _ = op.read_log(pl.DataFrame({"action": actions, "reward": [0, 1]})).action_vectors


@pytest.mark.parametrize(
    "target",
    [
        op.rule(lambda rows: rows["x"] / 2),
        op.rule(lambda rows: rows.select("half").to_numpy()),
        op.rule(lambda rows: (rows["half"].to_numpy(), None)),
        op.rule(pl.col("x") / 2),
        "rule:x / 2",
        "rule:half",
        "choice:Half",
    ],
)
def test_a_rule_gives_one_draw_in_every_engine(tmp_path, target):
    found = scored(DOSES, target)
    assert found.draws() == approx(X.reshape(-1, 1, 1) / 2)
    assert not found.has_density and found.distribution is None
    assert not found.probabilities(slice(None)).any()
    assert found.take(np.array([7, 2])).draws().ravel() == approx(X[[7, 2]] / 2)
    DOSES.write_csv(path := tmp_path / "log.csv")
    assert streamed_draws(path, target) == approx(found.draws())


@pytest.mark.parametrize(
    "target",
    [
        "choice:a_0,a_1",
        "choice:a_*",
        "choice:pair",
        op.rule(lambda rows: rows.select("a_0", "a_1")),
        op.rule(BOTH),
    ],
)
def test_actions_of_two_parts(target):
    log = TORQUES.with_columns(pair=pl.concat_list("a_0", "a_1"))
    assert scored(log, target).draws() == approx(BOTH[:, None])


def test_columns_are_draws_where_an_action_has_one_part():
    log = DOSES.with_columns(a_0=X, a_1=-X).with_columns(pair=pl.concat_list("a_0", "a_1"))
    for target in ("choice:a_*", "choice:pair", op.rule(lambda rows: BOTH[:, :, None])):
        assert scored(log, target).draws() == approx(BOTH[:, :, None])
    assert streamed_draws(TORQUES, "choice:a_*") == approx(BOTH[:, None])


def test_constants_and_arrays():
    assert (scored(TORQUES, "always:0.5").draws() == [[[0.5, 0.5]]]).all()
    assert (scored(TORQUES, "always:0.5,-1").draws() == [[[0.5, -1]]]).all()
    log = {"episode": [0, 1, 0], "step": [0, 0, 1], "state": [1, 0, 0], "reward": [0, 1, 2]}
    log["action_0"] = [0.1, 0.2, 0.3]
    assert scored(log, op.rule(op.by_row([0.5, 1.5, 2.5]))).draws().ravel() == approx(
        [0.5, 2.5, 1.5]
    )
    assert scored(log, op.rule([0.5, 1.5])).draws().ravel() == approx([1.5, 0.5, 0.5])


@pytest.mark.parametrize(
    "target, message",
    [
        ("always:left", "needs a number"),
        ("always:1,2,3", "2 parts"),
        ("choice:b_*", "no column 'b_\\*'"),
        ("choice:x", r"must be \[rows, 2\]"),
        ("rule:action_0", "action column"),
        ("uniform", "over what range"),
        (op.rule(lambda rows: np.where(BOTH > 3, np.nan, BOTH)), r"row \d+, from the rule: nan"),
        (lambda rows: BOTH, "op.rule"),
    ],
)
def test_unsound_targets(target, message):
    with pytest.raises(op.InputError, match=message):
        scored(TORQUES, target)


@pytest.mark.parametrize("target", ["rule:x / 2", "choice:half", "always:0"])
def test_what_weighs_rows_needs_a_density(target):
    log = DOSES.with_columns(behavior_logp=-1.0, target_logp=-1.0)
    assert not has_density(parse(target, "target", InMemory(op.read_log(log)))[0])
    with pytest.raises(op.InputError, match=r"exactly\. Give the target's density"):
        op.weights(log, target)
    with pytest.raises(op.InputError, match="Give the behavior's density"):
        op.evaluate(log, behavior=target, features="x")


def test_a_trained_policy_draws_alike_in_every_engine():
    layers = ((np.array([[1.0, -1.0]]), np.zeros(2)),)
    network = NetworkPolicy(Vector((1,)), Vector((2,)), layers, np.log([0.5, 2.0]))
    found = scored(TORQUES, network)
    noise = found.draws() - BOTH[:, None]
    assert found.has_density and noise.mean(axis=1) == approx(0)
    assert noise.std(axis=(0, 1)) == approx([0.5, 2.0], rel=0.05)
    assert abs(np.corrcoef(noise[:, :2].reshape(ROWS, 4).T) - np.eye(4)).max() < 0.1
    assert streamed_draws(TORQUES, network) == approx(found.draws())


def test_a_remembered_rule_is_asked_once():
    log, calls = op.read_log(DOSES), []
    rule = op.rule(lambda rows: calls.append(1) or rows["half"])
    with on_disk() as store:
        policy = Remembered(parse(rule, "target", InMemory(log))[0], store, 0)
        policy.score(log, behavior=False)
        again = policy.score(log, behavior=False)
        assert again.draws().ravel() == approx(X / 2)
    assert len(calls) == 1 and not again.has_density


HEADER = [
    "obs_10",
    "obs_2",
    "obs_next_2",
    "next_obs_2",
    "map",
    "map_next",
    "next_payday",
    "action_0",
    "reward",
]
LAYOUT = op.read_log({name: [0.5] for name in HEADER}).layout


def test_patterns_name_features_in_counting_order():
    assert feature_names(LAYOUT, ["OBS_*", "map", "obs_2"]) == ("obs_2", "obs_10", "map")
    assert feature_names(LAYOUT, ["*"]) == ("map", "next_payday", "obs_2", "obs_10")


def test_a_vector_goes_by_its_name_or_its_pattern():
    arrays = {"obs": BOTH, "push": BOTH / 2, "new": -BOTH, "reward": X}
    for source in (arrays, pl.DataFrame(arrays)):
        for name in ("obs", "obs_*", "obs*"):
            assert feature_names(op.read_log(source).layout, [name]) == ("obs_0", "obs_1")
        for suffix in ("", "_*"):
            found = scored(source, f"choice:new{suffix}", columns={"action": f"push{suffix}"})
            assert found.draws() == approx(-BOTH[:, None])
    assert streamed_draws(arrays | {"action": BOTH}, "choice:new") == approx(-BOTH[:, None])


@pytest.mark.parametrize(
    "name, message",
    [
        ("x_*", "no column that matches"),
        ("next_obs_*", "matches only"),
        ("next_obs_2", "next observation"),
        ("map_next", "next observation"),
        ("action_0", "action column"),
    ],
)
def test_features_that_cannot_serve(name, message):
    with pytest.raises(op.InputError, match=message):
        feature_names(LAYOUT, [name])


def test_a_pattern_gives_what_its_columns_give():
    log = TORQUES.select("a_0", "a_1", "reward", action=pl.int_range(ROWS) % 2, pscore=0.5)
    by_pattern, by_name = (op.evaluate(log, "always:1", features=f) for f in ("a_*", "a_0,a_1"))
    assert by_pattern.value == by_name.value
    assert by_pattern.columns["features"] == ["a_0", "a_1"]
