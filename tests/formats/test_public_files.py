"""Other people's files give their documented figures, or their documented refusal."""

import json

import pytest

import offpolicy as op


def estimates(log, target, **options):
    result = op.evaluate(log, target=target, estimators=["ois", "wis"], **options)
    return result, [estimate.value for estimate in result.estimates.values()]


@pytest.mark.parametrize(
    ("name", "values", "ess"),
    [
        ("bts_all", [0.0023596395, 0.0023337139], 340.38),
        ("bts_women", [0.0074375775, 0.0023730461], 2.08),
    ],
)
def test_open_bandit_needs_no_options(shared, name, values, ess):
    result, found = estimates(shared / f"obd/{name}.csv.gz", "uniform")
    assert found == pytest.approx(values, abs=1e-10)
    assert result.diagnostics.ess == pytest.approx(ess, abs=0.005)


@pytest.mark.parametrize(("name", "clicks"), [("random_all", 0.0038), ("random_women", 0.0046)])
def test_open_bandit_random_logs(shared, name, clicks):
    assert estimates(shared / f"obd/{name}.csv.gz", "uniform")[1] == pytest.approx([clicks] * 2)


@pytest.mark.parametrize(
    ("target", "values"), [("always:0", [0.3069, 0.6667]), ("uniform", [0.1535, 0.1690])]
)
def test_dsjson(shared, target, values):
    result, found = estimates(shared / "vw/dsjson_cb.json", target)
    assert [*found, result.logged.value] == pytest.approx([*values, 0.5217], abs=5e-5)


def test_a_first_candidate_that_was_never_chosen(shared):
    assert op.evaluate(shared / "vw/decisionservice.json", target="always:0").value is None


@pytest.mark.parametrize(
    ("name", "events", "ois"),
    [
        ("cb_multi_cost.dat", 5, -(1 + 2 + 3 + 4 + 2 / 0.7) / 4 / 5),
        ("cb_simple_pdrop.json", 1, 1),
        ("skipped_lines.json", 1, 1),
        ("cb_test.json", 2, -1 / 3),
        ("cb_test_nonewline.ldf", 2, -1 / 3),
        ("cb_test_medium.ldf", 10, -1 / 3),
    ],
)
def test_small_vw_files(shared, name, events, ois):
    result, found = estimates(shared / "vw" / name, "uniform")
    assert (result.episodes, found[0]) == (events, pytest.approx(ois))


def test_continuous_vw_actions_are_refused_by_name(shared):
    with pytest.raises(op.InputError, match="continuous-action"):
        op.read_log(shared / "vw" / "cats_room_temp.json")


def test_vw_slates_and_ccb(shared):
    slates = op.read_log(shared / "vw" / "slates_simple.txt").lists
    assert slates.rewards["outcome"].tolist() == [-0.8, -0.8]
    assert slates.probabilities["slot_prob"].tolist() == [0.8, 0.6, 0.8, 0.6]
    ccb = op.read_log(shared / "vw" / "ccb_simple.json").lists
    assert ccb.rewards["reward"].tolist() == [1, 1]
    assert ccb.probabilities["draw_prob"].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("name", "target", "size"),
    [
        ("cartpole_small.json", "uniform", (3, 102)),
        ("pendulum_split_episodes.json", "behavior_logp", (5, 140)),
        ("pendulum_episodes.parquet", "behavior_logp", (5, 150)),
    ],
)
def test_rllib(shared, name, target, size):
    result, _ = estimates(shared / "rllib" / name, target)
    assert (result.episodes, result.steps) == size


def test_rllib_episodes_are_joined_across_files(shared, save):
    whole = shared / "rllib/pendulum_split_episodes.json"
    lines = whole.read_text().splitlines()
    parts = [save(line, f"part-{i}") for i, line in enumerate(reversed(lines))]
    total = sum(sum(json.loads(line)["rewards"]) for line in lines)
    assert estimates(parts, "behavior_logp")[1] == pytest.approx([total / 5] * 2)


@pytest.mark.parametrize(
    ("name", "size"), [("logged-v0", (100, 607)), ("logged_arrow-v0", (5, 31))]
)
def test_minari(shared, name, size):
    pytest.importorskip("minari")
    path = shared / "minari/frozenlake" / name
    behavior = {state: dict(enumerate([0.1, 0.4, 0.4, 0.1])) for state in range(16)}
    log = op.read_log(path, columns={"behavior_prob": "infos/action_prob"})
    result, _ = estimates(log, behavior)
    assert (result.episodes, result.steps) == size
    assert result.diagnostics.ess == pytest.approx(size[0])
    with pytest.raises(op.InputError, match="infos/action_prob"):
        estimates(path, "uniform")
