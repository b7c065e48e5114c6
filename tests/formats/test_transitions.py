"""D4RL's and d3rlpy's arrays, in memory and in files; and observations that are vectors."""

import gzip
import json
import zipfile
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from formats.reading import cells_of
from pytest import approx

import offpolicy as op
from offpolicy.cli.main import main

h5py = pytest.importorskip("h5py")

# An episode that terminates, two that reach a time limit of three steps, and one still going.
EPISODE = [0, 0, 1, 1, 1, 2, 2, 2, 3]
TERMINALS, TIMEOUTS = np.arange(9) == 1, np.isin(np.arange(9), [4, 7])
OBSERVED = np.arange(18, dtype=np.float32).reshape(9, 2)
D4RL = {
    "observations": OBSERVED,
    "actions": OBSERVED / 20,
    "rewards": np.arange(9, dtype=np.float32),
    "terminals": TERMINALS,
    "timeouts": TIMEOUTS,
    "next_observations": OBSERVED + np.where(TERMINALS | TIMEOUTS, 0.5, 2)[:, None],
    "infos/action_log_probs": np.full(9, 0.5),
    "metadata/algorithm": "SAC",
    "metadata/policy/fc0/weight": np.ones((9, 3)),
}
STEPS = {key: D4RL[key] for key in ("observations", "actions", "rewards", "terminals", "timeouts")}
COLUMNS = ["episode", "step", "obs_0", "obs_1", "action_0", "action_1", "reward"]
ENDINGS = ["terminated", "truncated"]


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file[key] = values
    return path


def npz(path, arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)
    return path


def gzipped(path, arrays):
    path.write_bytes(gzip.compress(hdf5(path, arrays).read_bytes()))
    return path


@pytest.mark.parametrize("save", [lambda _, arrays: arrays, hdf5, npz, gzipped])
def test_d4rl(tmp_path, save):
    source = save(tmp_path / "hopper", D4RL)
    cells = cells_of(source)
    assert list(cells) == [*COLUMNS, *ENDINGS, "infos/action_log_probs"]
    assert cells["episode"] == EPISODE and cells["obs_1"] == OBSERVED[:, 1].tolist()
    log = op.read_log(source, episode_ids="endings")
    cut, truncated = log.endings
    assert cut.tolist() == [0, 1, 1, 1] and truncated.tolist() == [0, 1, 1, 0]
    assert log.behavior.in_logs and log.layout.density
    assert log.action_vectors == approx(OBSERVED / 20)
    halved = op.log_prob(lambda rows: rows["behavior_logp"] - np.log(2))
    for engine in ("memory", "stream"):
        result = op.evaluate(source, halved, estimators="ois", engine=engine)
        assert result.value == approx((1 / 4 + 9 / 8 + 18 / 8 + 8 / 2) / 4)


def test_files_have_their_own_episodes_on_the_command_line(tmp_path):
    files = [str(save(tmp_path / save.__name__, D4RL)) for save in (hdf5, npz)]
    own = ["--column", "target_logp=infos/action_log_probs", "--estimator", "ois", "--json"]
    result = json.loads(CliRunner().invoke(main, ["evaluate", *files, *own]).stdout)
    assert result["episodes"] == 8 and result["value"] == approx(36 / 4)


def test_collect_and_rllib_give_the_same_columns(tmp_path):
    pytest.importorskip("gymnasium")
    played = op.collect("MountainCarContinuous-v0", "always:0.5", 1, max_steps=2).layout.header
    batch = {"type": "SampleBatch", "obs": [[1.5, 2]], "actions": [[0.5]], "rewards": [1]}
    batch |= {"eps_id": [0], "t": [0], "terminateds": [True], "truncateds": [False]}
    (path := tmp_path / "batches.json").write_text(json.dumps(batch))
    arrays = STEPS | {"actions": OBSERVED[:, :1] / 20}
    assert set(played) == set(cells_of(arrays)) == set(cells_of(path))


def test_qlearning_dataset_has_no_timeouts():
    kept = {key: D4RL[key][~TIMEOUTS] for key in (*STEPS, "next_observations") if key != "timeouts"}
    assert cells_of(kept)["episode"] == [0, 0, 1, 1, 2, 2, 3]
    assert op.read_log(kept).endings[0].tolist() == [0, 1, 1, 1]
    assert "drops a last step: 2." in op.read_log(kept).notes[0]
    with pytest.raises(op.InputError, match="shuffled"):
        op.read_log({key: values[::-1] for key, values in kept.items()})


def test_a_list_of_episodes():
    pieces = [{k: v[np.equal(EPISODE, i)] for k, v in STEPS.items()} for i in range(4)]
    assert cells_of(pieces) == cells_of(STEPS)
    pieces[2]["actions"] = np.zeros((3, 5))
    with pytest.raises(op.InputError, match="item 3 differs from the first in 'actions'"):
        op.read_log(pieces)


def test_discrete_actions_and_states_as_they_are_stored():
    stored = {"observations": np.arange(9), "actions": np.ones((9, 1), np.float32)}
    stored |= {"rewards": np.ones((9, 1)), "terminals": TERMINALS[:, None] * 1.0}
    log = op.read_log(STEPS | stored)
    assert log.states.seen.len() == 9 and log.actions.seen.to_list() == [1]
    assert not log.layout.density and log.episodes == 4


def test_dones_mark_both_endings():
    arrays = {key: values for key, values in STEPS.items() if key != "terminals"}
    assert cells_of(arrays | {"dones": TERMINALS | TIMEOUTS}) == cells_of(STEPS)


def test_own_ids_and_further_arrays():
    more = {"episode_id": np.repeat([7, 8, 9, 5], [2, 3, 3, 1]), "infos": {"qpos": OBSERVED}}
    log = op.read_log(STEPS | more | {"returns": np.ones(4)}, columns={"reward": "rewards"})
    assert sorted(log.ids) == [5, 7, 8, 9] and "infos/qpos_1" in log.layout.header
    assert "'returns'" in log.notes[0]


def test_log_probabilities_of_zero_were_not_recorded():
    log = op.read_log(STEPS | {"infos/action_log_probs": np.zeros(9)})
    assert log.behavior is None and "never recorded" in log.notes[0]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"actions": np.zeros((8, 2))}, r"'actions' has shape \(8, 2\), but there are 9"),
        ({"terminals": np.full(9, 0.99)}, "row 1: 'terminals' is 0.99"),
        ({"timeouts": np.zeros((9, 2))}, "one value for each step"),
        ({"observations": np.zeros((9, 84, 84), np.uint8)}, "7,056 numbers.*encoder"),
        ({"rewards": np.full(9, np.nan)}, "row 1, column 'reward'"),
    ],
)
def test_unsound_arrays(tmp_path, change, message):
    for source in (STEPS | change, hdf5(tmp_path / "log.h5", STEPS | change)):
        with pytest.raises(op.InputError, match=message):
            op.read_log(source)


def test_terminals_after_which_play_went_on():
    step = np.arange(100) % 20
    maze = {"observations": np.ones((100, 2)), "actions": step, "rewards": step > 15}
    with pytest.raises(op.InputError, match=r"row 18.*AntMaze"):
        op.read_log(maze | {"terminals": step > 15, "timeouts": step == 19})
    assert op.read_log(maze | {"terminals": step == 15, "timeouts": step == 19}).episodes == 10


@dataclass
class Episode:
    """As d3rlpy 2 has it."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    transition_count = 0


@dataclass
class ReplayBuffer:
    episodes: list
    sample_transition_batch = transition_count = None


EPISODES = [
    Episode(OBSERVED[own], OBSERVED[own] / 20, D4RL["rewards"][own, None], number == 0)
    for number, own in enumerate(np.equal.outer(range(4), EPISODE))
]


def dumped(episodes):
    arrays = {f"{k}_{i}": v for i, each in enumerate(episodes) for k, v in vars(each).items()}
    columns = list(vars(episodes[0]))
    return arrays | {"columns": columns, "num_episodes": len(episodes), "version": "2.1"}


def test_d3rlpy(tmp_path):
    expected = cells_of(STEPS) | {"truncated": [False] * 9}
    dump = hdf5(tmp_path / "dump.h5", dumped(EPISODES))
    for source in (EPISODES, ReplayBuffer(EPISODES), dump):
        assert cells_of(source) == expected
    assert op.read_log([ReplayBuffer(EPISODES)] * 2).episodes == 8
    many = hdf5(tmp_path / "many.h5", dumped(EPISODES * 3))
    assert cells_of(many)["reward"] == expected["reward"] * 3
    with pytest.raises(op.InputError, match="lacks some"):
        op.read_log(hdf5(tmp_path / "cut.h5", dumped(EPISODES) | {"num_episodes": 5}))


def test_d3rlpy_1(tmp_path):
    flat = {key: values * 1.0 for key, values in STEPS.items() if key != "timeouts"}
    flat |= {"episode_terminals": 1.0 * (TERMINALS | TIMEOUTS), "discrete_action": False}
    assert cells_of(hdf5(tmp_path / "v1.h5", flat | {"version": "1.0"})) == cells_of(STEPS)


def test_hdf5_never_opens_another_file(tmp_path):
    other = str(hdf5(tmp_path / "other.h5", STEPS))
    rest = {key: values for key, values in STEPS.items() if key != "rewards"}
    linked = hdf5(tmp_path / "link.h5", rest | {"rewards": h5py.ExternalLink(other, "rewards")})
    with h5py.File(virtual := hdf5(tmp_path / "virtual.h5", rest), "a") as file:
        layout = h5py.VirtualLayout((9,), np.float32)
        layout[:] = h5py.VirtualSource(other, "rewards", (9,))
        file.create_virtual_dataset("rewards", layout)
    with h5py.File(raw := hdf5(tmp_path / "raw.h5", rest), "a") as file:
        file.create_dataset("rewards", (9,), np.uint8, external=[(other, 0, 9)])
    for path in (linked, virtual, raw):
        with pytest.raises(op.InputError, match="'rewards' stands for data in another file"):
            op.read_log(path)


def test_sizes_are_refused_before_reading(tmp_path):
    with h5py.File(vast := hdf5(tmp_path / "vast.h5", STEPS), "a") as file:
        file.create_dataset("more", (10**12,), np.float32, chunks=(10,))
    with (
        zipfile.ZipFile(claims := tmp_path / "claims.npz", "w") as archive,
        archive.open("rewards.npy", "w") as member,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(member, header)
    for path in (vast, claims):
        with pytest.raises(op.InputError, match="past the limit of 4,096 MiB"):
            op.read_log(path)


def test_pickles_stay_closed(tmp_path):
    objects = np.array([{}] * 9)
    log = op.read_log(npz(tmp_path / "a.npz", STEPS | {"infos": objects}))
    assert log.episodes == 4 and "'infos'" in log.notes[0]
    with pytest.raises(op.InputError, match="pickles"):
        op.read_log(npz(tmp_path / "b.npz", STEPS | {"observations": objects}))


PLAIN = {"obs": OBSERVED, "action": np.arange(9) % 2, "reward": np.arange(9.0)}


def test_vectors_in_a_dict_or_a_file_of_ordinary_columns(tmp_path):
    expected = {"obs_0": [*range(0, 18, 2)], "obs_1": [*range(1, 18, 2)]}
    expected |= {"action": [0, 1] * 4 + [0], "reward": [*range(9)]}
    columns = {key: values.reshape(9, -1) for key, values in PLAIN.items()}
    as_lists = {key: values.tolist() for key, values in PLAIN.items()}
    for source in (PLAIN, columns, as_lists, npz(tmp_path / "log.npz", PLAIN)):
        assert cells_of(source) == expected
    by_episode = {key: values.reshape(3, 3, *values.shape[1:]) for key, values in PLAIN.items()}
    ids = {"episode": [0, 0, 0, 1, 1, 1, 2, 2, 2], "step": [0, 1, 2] * 3}
    assert cells_of(by_episode) == expected | ids
    with pytest.raises(op.InputError, match="one shape"):
        op.read_log(PLAIN | {"pscore": np.ones((9, 2))})


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_a_column_of_observations(tmp_path, suffix):
    op.read_log(pl.DataFrame(PLAIN)).write(tmp_path / f"saved.{suffix}")
    saved = op.read_log(tmp_path / f"saved.{suffix}").to_polars()
    frame = pl.DataFrame(PLAIN | {"obs": OBSERVED.tolist()})
    if suffix == "csv":
        frame = frame.with_columns(obs=pl.Series([str(line) for line in OBSERVED]))
    getattr(frame, f"write_{suffix.replace('jsonl', 'ndjson')}")(tmp_path / f"log.{suffix}")
    for rows in (saved, op.read_log(tmp_path / f"log.{suffix}").to_polars()):
        assert rows.select("^obs_.*$").to_numpy() == approx(OBSERVED)
