import json

import pytest
from formats.reading import frame_of, table_of

from offpolicy import InputError, evaluate, read_log
from offpolicy.formats import open_tables, read_predictions

COLUMNS = ("line", "event", "action", "reward", "behavior_prob")


def dsjson(**changes):
    event = {"_label_cost": -1, "_label_probability": 0.2, "_label_Action": 3, "_labelIndex": 2}
    event |= {"a": [3, 1, 2], "p": [0.2, 0.7, 0.1], "c": {"_multi": [{"f": 1}] * 3}} | changes
    return json.dumps({key: value for key, value in event.items() if value is not None}) + "\n"


def test_cb_keeps_the_files_numbers(save):
    path = save("2:1:0.5 tag| a\n\n| b\n1:-2:0.25 'tag | a:1:2\n3:0:1 | c")
    frame, table = frame_of(path), table_of(path)
    assert frame.select(COLUMNS).rows() == [(1, 0, 2, -1, 0.5), (4, 2, 1, 2, 0.25), (5, 3, 3, 0, 1)]
    assert (table.skipped, table.events, table.first_action) == (1, 4, 1)
    assert "n_candidates" not in frame.columns


def test_cb_lines_that_list_their_actions(save):
    frame = frame_of(save("1:3 2:1:0.5 | a\n4:1:0.25 | a\n"))
    assert frame.select("action", "n_candidates").rows() == [(2, 2), (4, 4)]


@pytest.mark.parametrize(
    "shared", ["shared |User a\n", "shared id|User a\n", "shared 'id | a\n", ""]
)
def test_cb_adf_takes_the_position_and_ignores_the_number(save, shared):
    text = f"{shared}| a\n7:1:0.5 | b\n| c\n\n\n| a\n| b\n\n9:0:0.1 | a\n| b"
    frame = frame_of(save(text.replace("\n", "\r\n")))
    assert frame.select("event", "action", "n_candidates").rows() == [(0, 1, 3), (2, 0, 2)]


def test_dsjson_skips_and_counts_as_vw_does(save):
    skipped = ["[not json\n", dsjson(_skipLearn=True), dsjson(pdrop=1), '{"RewardValue": 1}\n']
    path = save("".join([dsjson(), *skipped, "\n", dsjson(_label_cost=None), dsjson(pdrop=0.75)]))
    rows = frame_of(path).select(*COLUMNS, "n_candidates", "sample_weight").rows()
    assert rows == [(1, 0, 2, 1, 0.2, 3, 1), (8, 2, 2, 1, 0.2, 3, 4)]
    assert table_of(path).skipped == 5


@pytest.mark.parametrize(
    "event",
    [
        {"_labelIndex": 1, "_label_Cost": 2, "_label_Probability": 0.5, "_multi": [{}, {}]},
        {"_labelIndex": 1, "_label": {"Cost": 2, "Probability": 0.5}, "_multi": [{}, {}]},
        {"c": "feature", "_multi": [{}, {"_label": "0:2:0.5"}]},
        {"_label": {"Action": 1, "Cost": 2, "Probability": 0.5}, "c": {"x": 1}},
        {"_label": "1:2:0.5"},
        {"_label": {"action": 1, "cost": 2, "probability": 0.5}},
        {"_label_action": 1, "_label_cost": 2, "_label_probability": 0.5},
    ],
)
def test_plain_json_labels(save, event):
    assert frame_of(save(json.dumps(event))).select(COLUMNS).rows() == [(1, 0, 1, -2, 0.5)]


def test_events_count_on_through_files(save):
    tables = open_tables([save("1:0:1 | a\n| b\n", "a"), save("1:0:1 | a\n", "b")])
    assert [table.frame.collect()["event"].item() for table in tables] == [0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1:0:0.5 | a\n1:x:0.5 | a\n", "line 2: '1:x:0.5' is not a label"),
        ("1:0:0.5 | a\n1:0:0.5| a\n", "line 2: the label touches"),
        ("1:0:0.5 | a\nnonsense\n", "line 2: this is not a Vowpal"),
        ("1:0:0.5 2:0:0.5 | a\n", "two actions"),
        ("1:0 2:1 | a\n", "cost-sensitive"),
        ("1 | a\n-1 | b\n", "None of the 2 events"),
        ("shared | s\n0:1:0.5 | a\n0:1:0.5 | b\n", "line 3: this event has a label already"),
        ("shared | s\n| a\nshared | s\n", "line 3: 'shared' must open"),
        ("1:0:0.5 | a\nccb action | a\n", "conditional contextual bandit"),
        ("1:0:0.5 | a\nslates shared 0.8 | s\n", "--format vw-slates"),
        ("ca 1.5:0.6:0.1 | a\n", "continuous-action"),
        (dsjson() + dsjson()[:50], "line 2: this cannot be read"),
        (dsjson() + dsjson(_labelIndex=3), "line 2: _labelIndex must be"),
        (dsjson(_label_probability=None), "no _label_probability"),
        (dsjson(_label_cost="high"), "_label_cost"),
        (dsjson(pdrop=2), "pdrop"),
        (dsjson(_skipLearn=True) * 2, "all 2 are skipped"),
        ('{"_label": {"cost": 1}}', "line 1: a _label needs"),
        (dsjson() + "{}\n", "line 2: this event has neither"),
        (dsjson() + '{"_label": "1:0:1"}\n', "line 2: some events list"),
        (dsjson() + dsjson(_outcomes=[{}]), "line 2: this event has slots"),
    ],
)
def test_refusals(save, text, message):
    with pytest.raises(InputError, match=message):
        frame_of(save(text))


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1:0.75,0:0.25 tag\n\n0:1\n\n", [(0, 2, 0.75), (0, 1, 0.25), (1, 1, 1)]),
        ("0 tag\n\n1\n\n", [(0, 1, 1), (1, 2, 1)]),
        ("1:0.75,0:0.25 a tag\n\n0:1\n\n", [(0, 2, 0.75), (0, 1, 0.25), (1, 1, 1)]),
        ("1 tag\n2\n", [(0, 1, 1), (1, 2, 1)]),
        ("0.25 0.75  tag\n1.0 0.0 \n", [(0, 1, 0.25), (0, 2, 0.75), (1, 1, 1), (1, 2, 0)]),
    ],
)
def test_predictions_in_the_numbers_of_a_cb_log(save, text, rows):
    assert read_predictions(save(text), first_action=1, events=2).rows() == rows


@pytest.mark.parametrize("content", ["state,action\n1,2\n", "", b"PAR1\xff"])
def test_other_files_are_not_predictions(save, content):
    assert read_predictions(save(content)) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0:0.1,1:0.3\n\n", "line 1: .* scores"),
        ("0:1\n\nwhat\n", "line 3: this is not"),
        ("0:1\n\n", "1 predictions, but the log has 2"),
    ],
)
def test_bad_predictions(save, text, message):
    with pytest.raises(InputError, match=message):
        read_predictions(save(text), events=2)


def test_eval_lines_hold_their_own_target(save):
    path = save("2 3:-1:0.25 | f\n3 3:-2:0.25 | f\n1 1:-1:0.5 tag| f\n1 2:-5:0.25 | f\n")
    assert "n_candidates" not in frame_of(path).columns
    for target in (None, "choice:eval_action"):
        assert evaluate(path, target, estimators=["ois"]).value == (2 / 0.25 + 1 / 0.5) / 4
    assert frame_of(save("2 3:-1:0.25 | f\n"))["eval_action"].item() == 2


@pytest.mark.parametrize("text", ["2 3:-1:0.5 | f\n2:-1:0.5 3 | f\n", "1 2:0:0.5 3 | f\n"])
def test_lists_of_actions_are_not_eval_lines(save, text):
    assert "eval_action" not in frame_of(save(text)).columns


def test_files_that_differ_in_pdrop_or_have_nothing_left(save):
    texts = [dsjson(_skipLearn=True), dsjson(_label_cost=None), dsjson(), dsjson(pdrop=0.75)]
    log = read_log([save(text, f"part{i}") for i, text in enumerate(texts)])
    assert log.to_polars().select("event", "sample_weight").rows() == [(1, 1), (2, 4)]
    assert (log.layout.skipped, log.layout.events) == (2, 3)
