"""Reading a log: what is accepted, and what is refused with which message."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import offpolicy as op

HEADER = "episode,step,reward,behavior_prob,target_prob\n"


def ois(log, **options):
    return op.evaluate(log, estimators=["ois"], **options).value


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,0,1,0,.5", r"line 3, column 'behavior_prob'.*never takes"),
        ("1,0,1,50,.5", r"line 3, column 'behavior_prob'.*percentages"),
        ("1,0,1,-0.7,.5", r"line 3, column 'behavior_prob'.*logarithms"),
        ("1,0,1,,.5", r"line 3, column 'behavior_prob': an empty cell"),
        ("1,0,1,.5,nan", r"line 3, column 'target_prob'.*never guessed"),
        ("1,0,,.5,.5", r"line 3, column 'reward': an empty cell"),
        ("1,0,NaN,.5,.5", r"line 3, column 'reward'.*missing value"),
        ("1,0,inf,.5,.5", r"line 3, column 'reward'"),
        ("1,0,high,.5,.5", r"line 3, column 'reward': 'high' is not a number"),
        (",0,1,.5,.5", r"line 3, column 'episode'.*is no episode id"),
        ("0,0,1,.5,.5", r"line 3, column 'step': episode 0 has step 0 twice.*line 2"),
        ("0,2,1,.5,.5", r"line 3, column 'step': episode 0 has a gap"),
        ("0,0.5,1,.5,.5", r"line 3, column 'step'.*time=NAME"),
    ],
)
def test_a_bad_cell_is_placed_and_explained(file, row, message):
    with pytest.raises(op.InputError, match=r"log\.csv, " + message):
        op.read_log(file(f"{HEADER}0,0,1,.5,.5\n{row}\n"))


def test_lines_stay_true_after_sorting_and_blank_rows(file):
    with pytest.raises(op.InputError, match="line 5, column 'reward'"):
        op.read_log(file(f"{HEADER}1,1,1,.5,.5\n,,,,\n0,0,1,.5,.5\n1,0,x,.5,.5\n"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"step": [0, 1]}, "step column"),
        ({"done": [False, True]}, "rows that end nothing"),
        ({"patient_id": [7, 7]}, "episode=patient_id.*cluster=patient_id"),
        ({"userID": ["a", "a"]}, "'userID' repeats"),
        ({"pscore": [0.5, 0.4]}, "'behavior_prob' and 'pscore'.*disagree"),
        ({"behavior_logp": [-0.69315, -2]}, "disagree.*behavior_logp=behavior_logp"),
        ({"episode": [0, 0], "done": [True, True]}, "has later rows"),
        ({"episode": [0, 0], "sample_weight": [1, 2]}, "describes a whole episode"),
        ({"episode": [0, 0], "cluster": ["a", "b"]}, "describes a whole episode"),
        ({"episode": [1e18, 2e18]}, "lost digits"),
        ({"episode": [0, 1], "done": ["yes", "maybe"]}, "neither true nor false"),
        ({"sample_weight": [1, -1]}, "is negative"),
        ({"sample_weight": [0, 0]}, "every sample weight is 0"),
    ],
)
def test_a_log_that_reads_two_ways_is_refused(columns, message):
    log = {"reward": [1, 0], "behavior_prob": [0.5, 0.5], "target_prob": [1, 1], **columns}
    with pytest.raises(op.InputError, match=message):
        op.evaluate(log)


def test_the_choices_that_a_refusal_offers_work():
    log = {"reward": [1, 1], "pscore": [0.5, 0.5], "target_prob": [1, 1], "patient_id": [7, 7]}
    assert ois(log, one_step=True) == ois(log, columns={"cluster": "patient_id"}) == 2
    assert ois(log, columns={"episode": "Patient ID"}) == 8
    assert ois({**log, "patient_id": [7, 8]}) == 2


def test_a_missing_probability_lists_the_columns():
    with pytest.raises(op.InputError, match=r"no column of behavior.*'reward', 'p'"):
        op.evaluate({"reward": [1], "p": [0.5], "target_prob": [1]})


def test_propensity_with_two_actions():
    log = {"action": [0, 1], "reward": [1, 1], "propensity": [0.2, 0.2]}
    with pytest.raises(op.InputError, match="treatment_prob=propensity"):
        ois(log, target="always:0")
    assert ois(log, target="always:0", columns={"behavior_prob": "propensity"}) == approx(2.5)
    assert ois(log, target="always:0", columns={"treatment_prob": "propensity"}) == approx(0.625)


def test_one_id_in_two_files_without_steps(file):
    text = "episode,reward,behavior_prob,target_prob\n0,1,.5,1\n"
    files = [file(text, "a.csv"), file(text.upper(), "b.csv")]
    with pytest.raises(op.InputError, match="--episode-ids global"):
        ois(files)
    assert (ois(files, episode_ids="global"), ois(files, episode_ids="per-file")) == (8, 2)


def test_files_with_different_roles_are_refused(file):
    other = file("episode,reward,behavior_prob,target_prob\n1,1,1,1\n", "b.csv")
    with pytest.raises(op.InputError, match="differ in their step column"):
        op.read_log([file(HEADER + "0,0,1,1,1\n"), other])


@pytest.mark.parametrize(
    "times",
    [
        [10.5, 9],
        ["2024-01-10T00:00:00Z", "2024-01-10T01:00:00+02:00"],
        ["1.2.2024 09:00", "31.1.2024 10:00"],
        ["2/1/2024", "1/31/2024"],
        ["10:00", "9:00"],
    ],
)
def test_time_orders_the_steps(times):
    log = {
        "episode": [0, 0],
        "time": times,
        "reward": [1, 0],
        "pscore": [1, 1],
        "target_prob": [1, 1],
    }
    assert ois(log, gamma=0.5) == 0.5


def test_dates_that_could_be_read_two_ways_are_refused():
    with pytest.raises(op.InputError, match="day first or month first"):
        op.read_log({"episode": [0, 0], "time": ["01/02/2024", "02/01/2024"], "reward": [1, 0]})


def test_every_form_of_a_log_gives_one_result(log, world, tmp_path):
    expected = op.evaluate(log, world.policy).interval
    forms = [log.lazy(), log.to_arrow(), pd.DataFrame(log.to_dict()), log.to_dict(as_series=False)]
    forms.append(log.rename(lambda name: f" {name.title()}").cast({" State": pl.Float32}))
    for suffix in ("csv", "tsv", "jsonl", "parquet", "arrow", "csv.gz"):
        op.read_log(log).write(path := tmp_path / f"log.{suffix}")
        forms += [path, op.read_log(path)]
    for form in forms:
        assert op.evaluate(form, world.policy).interval == approx(expected)


def test_labels_are_one_however_they_are_spelled(file):
    rows = ["1", "1.0", " 1", "007", "7", "True", '"(1, 2.0)"', '"1,2"']
    text = "state,reward,pscore,target_prob\n" + "".join(f"{state},1,1,1\n" for state in rows)
    table = op.state_values(file(text))
    assert dict(table.select("state", "visits").rows()) == {"1": 4, "007": 1, "7": 1, "1,2": 2}


def test_endings():
    def endings(lengths, **marks):
        episode = np.repeat(np.arange(len(lengths)), lengths)
        last = np.append(episode[1:] != episode[:-1], True)
        columns = {name: last & np.array(mark, bool)[episode] for name, mark in marks.items()}
        ones = np.ones(len(episode))
        result = op.evaluate(
            dict(episode=episode, reward=ones, pscore=ones, target_prob=ones, **columns)
        )
        return result.time_limit, result.unfinished

    assert endings([3, 3, 2]) == (None, 0)
    assert endings([3, 3, 2], terminated=[0, 0, 1]) == (3, 0)
    assert endings([3, 3, 2], done=[1, 1, 1], truncated=[1, 1, 0]) == (3, 0)
    assert endings([3, 3, 2], terminated=[0, 0, 0], truncated=[1, 1, 0]) == (3, 1)
    assert endings([3, 3, 4], terminated=[0, 0, 1]) == (None, 2)
    assert endings([3, 2], terminated=[0, 1]) == (None, 1)
    assert endings([3, 2], truncated=[1, 0]) == (3, 0)


def test_an_unused_clock_may_not_contradict_the_files_order():
    log = {"episode": [0, 0], "Timestamp": [9, 5], "reward": [1, 0], "pscore": [1, 1]}
    options = {"target": "pscore", "gamma": 0.5}
    with pytest.raises(op.InputError, match="--column time=Timestamp"):
        ois(log, **options)
    assert ois(log, columns={"time": "timestamp"}, **options) == 0.5
    assert ois(log, columns={"time": None}, **options) == 1


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"u": [0, 0, 1, 1], "v": [0, 0, 0, 1]}, {"columns": {"episode": "u,v"}}),
        ({"episode": [0, 0, 1, 1], "step": [0, 1, 0, 1]}, {"one_step": True}),
        ({"episode": [0, 0, 1, 1], "done": [0, 1, 0, 1], "truncated": [0, 1, 0, 1]}, {}),
        ({"terminal": list("ABCD")}, {"columns": {"terminated": None}}),
    ],
)
def test_a_written_log_means_the_same(columns, options, tmp_path):
    rows = {"reward": [1, 2, 3, 5], "pscore": [0.5] * 4, "target_prob": [0.1, 0.9, 0.5, 1]}
    log = op.read_log(rows | columns, **options)
    log.write(tmp_path / "log.csv")
    before, after = op.evaluate(log), op.evaluate(tmp_path / "log.csv")
    for name in ("value", "interval", "episodes", "time_limit", "unfinished"):
        assert getattr(after, name) == getattr(before, name)


@pytest.mark.parametrize(
    "state",
    [
        pl.Series([1, 2, 2]).cast(pl.Decimal(5, 1)),
        pl.Series([1, 2, 2], dtype=pl.Int128),
        pl.Series([-5, 10**12, 10**12]),
        pl.Series(["a", "b", "b"], dtype=pl.Categorical),
        pd.cut(pd.Series([1, 7, 8]), [0, 5, 10]),
    ],
)
def test_labels_of_any_type(state):
    frame = (pd if isinstance(state, pd.Series) else pl).DataFrame
    log = frame({"state": state, "reward": [1, 2, 4], "pscore": [1] * 3, "target_prob": [1] * 3})
    assert op.state_values(log)["value"].to_list() == [1, 3]
