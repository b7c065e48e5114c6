import gzip

import pytest
from formats.reading import cells_of, frame_of

from offpolicy import InputError

LOG = '{"state": "007", "reward": 1.5}\n{"reward": 2, "state": 7}\n'


@pytest.mark.parametrize(
    "content",
    [
        LOG,
        gzip.compress(LOG.encode()),
        LOG.encode("utf-8-sig"),
        LOG.encode("utf-16"),
        LOG.replace("\n", "\r\n \r\n"),
        "[\n" + LOG.replace("\n", ",\n", 1) + "]",
    ],
)
def test_however_it_was_saved(save, content):
    assert cells_of(save(content, "a [1]/log")) == {"state": ["007", "7"], "reward": [1.5, 2]}


def test_blank_lines_are_counted(save):
    assert frame_of(save("\n" + LOG.replace("\n", "\n\n")))["line"].to_list() == [2, 4]


def test_keys_and_types_that_first_show_late(save):
    early = '{"reward": 1, "episode": 896748521681811001}\n' * 30_000
    last = frame_of(save(early + '{"reward": 0.5, "episode": 2.5, "truncated": true}\n')).tail(2)
    assert last.drop("line").rows() == [(1, "896748521681811001", None), (0.5, "2.5", True)]


def test_pythons_words_for_infinity(save):
    cells = cells_of(save('{"target_logp": -Infinity, "state": "a: NaN,"}\n{"target_logp": -1}\n'))
    assert cells == {"target_logp": ["-Infinity", "-1"], "state": ["a: NaN,", None]}


def test_lists_and_objects_are_labels(save):
    states = cells_of(save('{"state": [1, 2]}\n{"state": {"x": 1}}\n'))["state"]
    assert states == ["[1, 2]", '{"x": 1}']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LOG + '\n{"reward": 1', "line 4: this is not valid JSON"),
        ("# remark\n" + LOG, "line 1: this is not valid JSON"),
        (LOG + "3\n", "line 3: a row must be an object"),
        ('{"reward": 1, "reward": 2}\n', "more than one column"),
        ('{\n  "reward": 1\n}\n', "line 1: an object spans lines"),
        ('[{"reward": 1}, 2]', "item 2"),
    ],
)
def test_refusals(save, content, message):
    with pytest.raises(InputError, match=message):
        frame_of(save(content))
