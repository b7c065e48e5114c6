"""Lists as obp and Vowpal Wabbit keep them."""

import json

import numpy as np
import pytest

from offpolicy import InputError, read_log

FEEDBACK = {
    "n_rounds": 2,
    "n_unique_action": 4,
    "slate_id": np.array([0, 0, 0, 1, 1, 1]),
    "position": np.array([0, 1, 2, 0, 1, 2]),
    "action": np.array([3, 1, 0, 2, 3, 1]),
    "reward": np.array([1, 0, 0, 0, 1, 1]),
    "context": np.array([[0.1, 0.2], [0.3, 0.4]]),
    "action_context": np.eye(4),
    "pscore": np.repeat([0.05, 0.01], 3),
    "pscore_item_position": np.full(6, 0.25),
    "pscore_cascade": np.array([0.4, 0.1, 0.05, 0.2, 0.1, 0.01]),
    "evaluation_policy_pscore_cascade": np.array([0.5, 0, 0, 1, 0.5, 0.5]),
    "evaluation_policy_pscore": None,
    "target_slot_prob": np.full(6, 0.5),
    "price": np.arange(6),
}


def test_obp_slates():
    log = read_log(FEEDBACK)
    found = {role: values.tolist() for role, values in log.lists.probabilities.items()}
    assert found == {
        "slot_prob": [0.25] * 6,
        "draw_prob": pytest.approx([0.4, 0.25, 0.5, 0.2, 0.5, 0.1]),
        "list_prob": [0.05] * 3 + [0.01] * 3,
        "target_slot_prob": [0.5] * 6,
        "target_draw_prob": [0.5, 0, 0, 1, 0.5, 1],
    }
    rows = log.to_polars()
    assert rows["context_1"].to_list() == [0.2] * 3 + [0.4] * 3
    assert rows.select("price", "n_candidates").row(5) == (5, 4)
    assert not log.layout.independent_slots
    assert read_log(FEEDBACK | {"action": np.array([3, 3, 0, 2, 3, 1])}).layout.independent_slots


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pscore_cascade": np.array([0.4, 0.5, 0.1] * 2)}, "row 2.*call the array draw_prob"),
        ({"context": np.ones((3, 2))}, "2 slates, but its context has 3"),
        ({"reward": np.ones(5)}, "one shape"),
        ({"position": None}, "no array 'position'"),
    ],
)
def test_obp_faults(changes, message):
    with pytest.raises(InputError, match=message):
        read_log(FEEDBACK | changes)


SLATE = """slates shared 0.75 | s
slates action 0 | a
slates action 1 | b
slates action 1 | c
slates action 1 | d
slates slot 0:1 | x
slates slot 2:0.5,0:0.25,1:0.25 'tag | y
"""
CCB = """ccb shared | s
ccb action | a
ccb action | b
ccb action | c
ccb slot 2:-1:0.5,0:0.25,1:0.25 | x
ccb slot 0:0:0.75 | y
"""
SLATE_JSON = {
    "_label_cost": 0.75,
    "_outcomes": [{"_a": 0, "_p": 1}, {"_a": [2, 0, 1], "_p": [0.5, 0.25, 0.25]}],
    "c": {"_multi": [{"_slot_id": slot} for slot in (0, 1, 1, 1)], "_slots": [{}, {}]},
}
LABELS = [
    {"_label_cost": -1, "_a": [2, 0], "_p": [0.5, 0.5]},
    {"_label_cost": 0, "_a": 0, "_p": 0.75},
]
CCB_JSON = {"_outcomes": LABELS, "c": {"_multi": [{}] * 3, "_slots": [{}, {}]}}


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def cells(log, *names):
    return log.to_polars().select(names).rows()


@pytest.mark.parametrize("text", [SLATE, lines({"_skipLearn": True}, SLATE_JSON)])
def test_slates(save, text, tmp_path):
    log = read_log(save(text))
    log.write(path := tmp_path / "again.csv")
    for each in (log, read_log(path), read_log(log.to_polars())):
        assert each.layout.independent_slots and each.lists.rewards["outcome"].tolist() == [-0.75]
        found = cells(each, "action", "slot_prob", "draw_prob", "n_candidates")
        assert found == [(0, 1, 1, 1), (2, 0.5, 0.5, 3)]


@pytest.mark.parametrize(
    "text", [CCB, lines(CCB_JSON), lines({"_multi": [{}] * 3, "_slots": LABELS})]
)
def test_ccb(save, text):
    log = read_log(save(text))
    assert not log.layout.independent_slots and list(log.lists.probabilities) == ["draw_prob"]
    found = cells(log, "action", "reward", "draw_prob", "n_candidates")
    assert found == [(2, 1, 0.5, 3), (0, 0, 0.75, 3)]


def test_what_is_skipped_dropped_or_restricted(tmp_path):
    unlabelled = CCB.replace("2:-1:0.5,0:0.25,1:0.25", "").replace("0:0:0.75", "")
    (tmp_path / "a").write_text(f"{CCB}\n{unlabelled}\n{CCB.replace('0:0:0.75', '')}")
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes().replace(b"\n", b"\r"))
    (tmp_path / "b").write_text(CCB.replace("0:0:0.75", "0:0:0.75 0,2"))
    (tmp_path / "c").write_text(lines(CCB_JSON | {"pdrop": 0.75}))
    log = read_log(tmp_path)
    assert log.ids.to_list() == [0, 2, 3, 4] and np.diff(log.starts).tolist() == [2, 1, 2, 2]
    assert log.sample_weights.tolist() == [1, 1, 1, 4] and log.layout.skipped == 1
    assert not log.has("candidates") and "as they have no label: 1." in " ".join(log.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SLATE * 2, "line 8: this line opens another event"),
        (SLATE.replace("0:1 ", "1:1 "), "line 6: action 1 is not among this slot's 1"),
        (SLATE.replace("0:1 ", ""), "line 6: a slate with a cost needs a label"),
        (SLATE.replace("action 0", "action 2"), "line 1: this slate has 2 slots"),
        (SLATE.replace("0.75 |", "0.75|"), "line 1: the label touches"),
        (SLATE.replace("0:1 ", "0:0 "), "line 6, column 'slot_prob'.*never"),
        (f"{SLATE}\n{CCB}", "line 9: this file has both"),
        (CCB.replace("0:0:0.75", "0:0.75"), "line 6: 'ccb slot 0:0.75' is not of the form"),
        (CCB.replace("0:0:0.75", "2:0:0.75"), "line 6: .*an earlier slot took it"),
        (CCB.replace("2:-1:0.5,0:0.25,1:0.25", ""), "line 5: this slot has no label"),
        (lines(CCB_JSON, CCB_JSON | {"_outcomes": LABELS * 2}), "line 2: .*2 _slots, but 4"),
        (lines(CCB_JSON, {"_label": "1:0:1"}), "line 2: this event lacks"),
    ],
)
def test_vw_faults(save, text, message):
    with pytest.raises(InputError, match=message):
        read_log(save(text))
