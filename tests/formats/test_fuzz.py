"""Any bytes give a table or an InputError, and any labels read back as they were written."""

import contextlib
import io
import os

import msgspec
import numpy as np
import polars as pl
import pytest
from formats.reading import frame_of
from hypothesis import given, settings
from hypothesis import strategies as st

from offpolicy import InputError, read_log
from offpolicy.formats import read_predictions, write_frame

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "100"))
seeded = settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)

SAMPLES = {
    "csv": b'Title\n\nstate;reward;pscore\n"a\nb";1,5;0,25\n# note\n\'=c;2;1\n',
    "jsonl": b'{"state": [1], "reward": 1.5}\n\n{"state": "a", "reward": NaN, "done": true}\n',
    "vw-cb": b"1:2:0.5 2:1 'tag | a b\n| c\n2:0:1 | a\n",
    "vw-cb-adf": b"shared | s\n0:1:0.5 | a\n| b\n\n| a\n0:0:0.25 tag| b\n",
    "dsjson": b'[{}]\n{"_label_cost":1,"_label_probability":0.5,"_labelIndex":1,"pdrop":0.5,'
    b'"c":{"_multi":[{},{"a":1}]}}\n{"_multi":[{"_label":"0:1:0.5"}]}\n',
    "vw-ccb": b"ccb shared | s\nccb action | a\nccb action | b\nccb slot 1:2:0.5,0:0.5 0,1 | x\n\n"
    * 2,
    "vw-slates": b"slates shared 1 | s\nslates action 0 | a\nslates slot 0:1 'tag | x\n\n" * 2,
    "rllib-json": b'{"type":"SampleBatch","obs":[[1,2],[3,4]],"actions":[0,1],"rewards":[1,2.5],'
    b'"dones":[false,true],"t":[0,1]}\n' * 2,
    "predictions": b"1:0.75,0:0.25 tag\n\n0:1\n\n",
}
PIECES = [bytes([code]) for code in b"\n\r\t\0\xff ,;:|\"'#[]{}-.09e"]
PIECES += [b"", b"null", b"1e999", b"9" * 30, b"[[]]", b'"x"', b"\xef\xbb\xbf", b"\\ud800", b"^.*$"]

plain = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text("a1")
values = st.recursive(
    plain,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner),
    max_leaves=5,
)


@st.composite
def damaged(draw, sample):
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(sample)))
        piece = draw(st.sampled_from(PIECES) | st.binary(max_size=3))
        sample = sample[:start] + piece + sample[start + draw(st.sampled_from([0, 1, 3, 500])) :]
    return sample


def altered(record):
    """The record with any values under some of its keys."""
    changes = st.dictionaries(st.sampled_from(list(record)), values, min_size=1, max_size=2)
    return changes.map(lambda change: record | change)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "file.csv"


@pytest.mark.parametrize("format", SAMPLES)
@seeded
@given(data=st.data())
def test_damaged_text(path, format, data):
    path.write_bytes(data.draw(damaged(SAMPLES[format])))
    with contextlib.suppress(InputError):
        if format == "predictions":
            read_predictions(path)
        else:
            frame_of(path, format=data.draw(st.sampled_from([format, None])))


@pytest.mark.parametrize("format", ["jsonl", "dsjson", "rllib-json"])
@seeded
@given(data=st.data())
def test_sound_json_with_wrong_values(path, format, data):
    record = msgspec.json.decode(SAMPLES[format].removeprefix(b"[{}]\n").splitlines()[0])
    path.write_bytes(msgspec.json.Encoder().encode_lines([data.draw(altered(record)), record]))
    with contextlib.suppress(InputError):
        frame_of(path, format=format)


LISTS = {
    "slots": b'{"action": ["a", "b"], "reward": [1, 0], "slot_prob": [0.5, 0.2], "user": 1}\n',
    "ids": b'{"candidates": [4, 5, 6], "score": [1, 2, 3], "shown": [6, 4], "reward": [0, 1]}\n',
    "objects": b'{"items": [{"position": 0, "score": 1.5}, {"position": null}], "reward": 2}\n',
    "ccb": b'{"c": {"_multi": [{}, {}], "_slots": [{"_inc": [1]}]}, "pdrop": 0.5, '
    b'"_outcomes": [{"_label_cost": 1, "_a": [1, 0], "_p": [0.5, 0.5]}]}\n',
    "slates": b'{"_label_cost": 1, "c": {"_multi": [{"_slot_id": 0}], "_slots": [{}]}, '
    b'"_outcomes": [{"_a": 0, "_p": 1}]}\n',
}
LISTS_IN_CSV = b'request,action,position,reward\n1,"[7, 8]","[0, None]",[1 nan]\n2,[],[],[]\n'


@pytest.mark.parametrize("sample", [*LISTS.values(), LISTS_IN_CSV], ids=[*LISTS, "csv"])
@settings(seeded, max_examples=EXAMPLES // 4)
@given(data=st.data())
def test_lists_damaged_or_with_wrong_values(path, sample, data):
    contents = damaged(sample * 2)
    if sample.startswith(b"{"):
        record = msgspec.json.decode(sample)
        encoded = altered(record).map(lambda changed: msgspec.json.encode(changed) + b"\n")
        contents |= encoded | encoded.map(lambda line: sample + line)
    path.write_bytes(data.draw(contents))
    with contextlib.suppress(InputError):
        read_log(path)


SLATES = {"slate_id": np.zeros(3), "position": np.arange(3), "reward": np.ones(3), "n_rounds": 1}
SLATES |= {"pscore_cascade": np.ones(3), "context": np.ones((1, 2)), "n_unique_action": 3}
GRIDS = {"position": np.tile(np.arange(3), (3, 1)), "reward": np.eye(3), "list_prob": np.ones(3)}


@seeded
@given(data=st.data())
def test_rllib_episodes_with_wrong_values(path, data):
    array = {b"nd": True, b"type": "<f8", b"shape": [1], b"data": bytes(8)}
    buffer = {"data": array, "lookback": 0, "finalized": True}
    episode = dict.fromkeys(("observations", "actions", "rewards"), buffer)
    episode |= {"id_": "e", "t_started": 0, "is_terminated": True, "is_truncated": False}
    episode["extra_model_outputs"] = {"action_logp": buffer}
    buffers = altered(buffer) | altered(array).map(lambda changed: buffer | {"data": changed})
    changes = st.dictionaries(st.sampled_from(["observations", "rewards"]), buffers)
    changed = data.draw(altered(episode) | changes.map(lambda change: episode | change))
    pl.DataFrame({"item": [msgspec.msgpack.encode(changed)]}).write_parquet(path)
    with contextlib.suppress(InputError):
        frame_of(path)


STEPS = {
    "observations": np.ones((3, 2)),
    "next_observations": np.ones((3, 2)),
    "actions": np.ones(3),
    "rewards": np.ones(3),
    "terminals": np.ones(3, bool),
    "timeouts": np.zeros(3),
    "infos/action_log_probs": np.ones(3),
}
DUMP = {f"{key}_0": STEPS[key] for key in ("observations", "actions", "rewards")}
DUMP |= {"terminated_0": True, "num_episodes": 1}
any_array = st.builds(
    np.full,
    st.lists(st.sampled_from([0, 1, 3, 3, 4]), max_size=3),
    st.sampled_from([0, 2, 0.5, np.nan, True, b"x", 1j, np.float16(1), np.uint64(2**63)]),
)


def saved(arrays, format):
    stream = io.BytesIO()
    if format == "npz":
        np.savez(stream, **arrays)
    else:
        with pytest.importorskip("h5py").File(stream, "w") as file:
            file.update(arrays)
    return stream.getvalue()


@pytest.mark.parametrize("format", ["npz", "hdf5"])
@seeded
@given(data=st.data())
def test_damaged_arrays(path, format, data):
    content = bytearray(saved(STEPS, format))
    for _ in range(data.draw(st.integers(1, 8))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content[: data.draw(st.sampled_from([None, None, 20, 1000]))])
    with contextlib.suppress(InputError):
        read_log(path)


@pytest.mark.parametrize("sample", [STEPS, DUMP, {"reward": np.ones(3), "obs": np.ones((3, 2))}])
@seeded
@given(data=st.data())
def test_sound_files_with_wrong_arrays(path, sample, data):
    changes = data.draw(st.dictionaries(st.sampled_from(list(sample)), st.none() | any_array))
    arrays = {key: each for key, each in (sample | changes).items() if each is not None}
    path.write_bytes(saved(arrays, "npz"))
    for source in (path, arrays):
        with contextlib.suppress(InputError):
            read_log(source)


@pytest.mark.parametrize("sample", [SLATES, GRIDS])
@settings(seeded, max_examples=EXAMPLES // 2)
@given(data=st.data())
def test_lists_with_wrong_arrays(sample, data):
    changes = data.draw(
        st.dictionaries(st.sampled_from(list(sample)), st.none() | any_array, max_size=2)
    )
    with contextlib.suppress(InputError):
        read_log(sample | changes)


@seeded
@given(st.lists(st.text("=+-@'\"#,;|\t\n 1a.é`", min_size=1, max_size=5), min_size=1, max_size=5))
def test_labels_survive_csv(path, labels):
    write_frame(pl.DataFrame({"state": labels, "action": labels, "reward": 1}), path)
    frame = frame_of(path)
    assert frame["state"].to_list() == frame["action"].to_list() == labels
