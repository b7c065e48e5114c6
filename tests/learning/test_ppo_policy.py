"""A trained policy, and its checkpoint, without JAX."""

import io
import json
import math
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from offpolicy import InputError
from offpolicy.policies import checkpoint
from offpolicy.policies.checkpoint import Checkpoint, is_checkpoint, load_policy, write_checkpoint
from offpolicy.policies.network import Discrete, NetworkPolicy, Vector

TABLE = np.array([[0.2, 0.3, 0.5], [0.7, 0.2, 0.1]])
# States 5 and 6, actions -1, 0 and 1.
TABULAR = NetworkPolicy(Discrete(2, 5), Discrete(3, -1), ((np.log(TABLE), np.ones(3)),), np.ones(0))
# A normal with mean 3 tanh(z_0 - z_1) + 1 and standard deviation 0.5, for standardized z.
NORMAL = NetworkPolicy(
    Vector((2,)),
    Vector((1,)),
    layers=((np.array([[1.0], [-1.0]]), np.zeros(1)), (np.array([[3.0]]), np.ones(1))),
    log_std=np.log([0.5]),
    normalization=(np.array([10.0, 0.0]), np.array([4.0, 1.0])),
)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt8, pl.Float32, pl.String, pl.Categorical])
def test_discrete_probabilities_follow_the_state(dtype):
    states = pl.Series([6, 5, 6] * 3000).cast(pl.String).cast(dtype)
    logp = TABULAR.log_probabilities(pl.DataFrame({"state": states}))
    assert_allclose(np.exp(logp), TABLE[[1, 0, 1] * 3000])
    assert TABULAR.columns == ("state",)
    assert TABULAR.actions.tolist() == [-1, 0, 1]


def test_discrete_actions_are_sampled_with_the_probability_reported():
    rng = np.random.default_rng(0)
    actions, logp = np.array([TABULAR.act(5, rng) for _ in range(4000)]).T
    assert_allclose(np.exp(logp), TABLE[0, actions.astype(int) + 1])
    assert_allclose([np.mean(actions == a) for a in (-1, 0, 1)], TABLE[0], atol=0.03)
    assert [TABULAR.greedy(5), TABULAR.greedy(6)] == [1, -1]


def test_continuous_actions_follow_the_normal_and_its_density():
    rng = np.random.default_rng(0)
    mean = 3 * math.tanh((14 - 10) / 4 - 0.5) + 1
    draws = [NORMAL.act([14, 0.5], rng) for _ in range(4000)]
    actions = np.concatenate([action for action, _ in draws])
    density = np.exp(-2 * (actions - mean) ** 2) / (0.5 * math.sqrt(2 * math.pi))
    rows = pl.DataFrame({"action_0": actions}).with_columns(obs_0=14, obs_1=0.5)

    assert_allclose([actions.mean(), actions.std()], [mean, 0.5], atol=0.03)
    assert_allclose([logp for _, logp in draws], np.log(density))
    assert_allclose(NORMAL.log_probabilities(rows), np.log(density))
    assert_allclose(NORMAL.greedy([14, 0.5]), [mean])
    assert NORMAL.columns == ("obs_0", "obs_1", "action_0")
    assert NORMAL.log_probabilities(rows.clear()).shape == (0,)


@pytest.mark.parametrize(
    ("policy", "rows", "message"),
    [
        (TABULAR, {"state": [5, 4]}, "knows states 5 to 6, not 4"),
        (TABULAR, {"state": [5.5]}, "not 5.5"),
        (TABULAR, {"state": ["5", "left"]}, "'state', not 'left'"),
        (TABULAR, {"state": [[5]]}, "finite number in column 'state'"),
        (NORMAL, {"obs_0": [1], "action_0": [1]}, "reads 'obs_1', which the log lacks"),
        (NORMAL, {"obs_0": [1], "obs_1": [None], "action_0": [1]}, "'obs_1', not None"),
    ],
)
def test_rows_from_another_environment_are_refused(policy, rows, message):
    with pytest.raises(InputError, match=message):
        policy.log_probabilities(pl.DataFrame(rows))


@pytest.mark.parametrize("observation", [[1, 2, 3], [1, math.nan], {"x": 1}])
def test_observations_from_another_environment_are_refused(observation):
    with pytest.raises(InputError, match="observes 2 finite"):
        NORMAL.greedy(observation)


@pytest.fixture
def folder(tmp_path):
    write_checkpoint(tmp_path / "run", Checkpoint(NORMAL))
    return tmp_path / "run"


def test_a_checkpoint_gives_the_same_policy_without_jax(folder):
    assert is_checkpoint(folder)
    assert is_checkpoint(folder / "checkpoint.npz")
    assert not any(map(is_checkpoint, [folder.parent, "uniform", "x" * 5000, "a\0b"]))
    code = (
        "import sys; from offpolicy.learning.ppo import load_policy;"
        "print(load_policy(sys.argv[1]).greedy([14, 0.5])[0]); sys.exit('jax' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, folder])
    assert float(printed) == NORMAL.greedy([14, 0.5])[0]


def rewrite(folder, **changes):
    with np.load(folder / "checkpoint.npz") as archive:
        arrays = {**archive, **changes}
    np.savez(folder / "checkpoint.npz", **{k: v for k, v in arrays.items() if v is not None})


@pytest.mark.parametrize(
    "change",
    [
        {"header": None},
        {"biases_1": None},
        {"normalization_1": None},
        {"normalization_1": np.zeros(2)},
        {"weights_0": np.ones((3, 1))},
        {"weights_0": np.full((2, 1), np.nan)},
        {"log_std": np.ones(2)},
        {"log_std": np.array([len], dtype=object)},
    ],
)
def test_inconsistent_or_pickled_contents_are_refused(folder, change):
    rewrite(folder, **change)
    with pytest.raises(InputError, match="damaged"):
        load_policy(folder)


def test_a_cut_or_altered_file_is_refused_or_harmless(folder):
    file = folder / "checkpoint.npz"
    whole = file.read_bytes()
    for at in range(0, len(whole), 13):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            try:
                policy = load_policy(folder)
            except InputError:
                continue
            assert policy.greedy([14, 0.5]) == NORMAL.greedy([14, 0.5])


def test_another_format_version_is_named(folder):
    rewrite(folder, header=np.frombuffer(json.dumps({"version": 2}).encode(), np.uint8))
    with pytest.raises(InputError, match="format version 2"):
        load_policy(folder)


def test_oversized_contents_are_refused(folder, monkeypatch):
    claim = io.BytesIO()
    shape = {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
    np.lib.format.write_array_header_1_0(claim, shape)
    with zipfile.ZipFile(folder / "checkpoint.npz", "a") as archive:
        archive.writestr("trainer_0.npy", claim.getvalue())
    with pytest.raises(InputError, match="damaged"):
        load_policy(folder)
    monkeypatch.setattr(checkpoint, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="may hold 1,000"):
        load_policy(folder)
