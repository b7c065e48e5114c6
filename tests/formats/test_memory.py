import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formats.reading import cells_of, frame_of, table_of

from offpolicy import InputError

CELLS = {"state": ["a", None], "reward": [1.0, 2.0]}


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_every_kind_of_table(kind):
    assert cells_of(kind(CELLS)) == CELLS


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_arrays_are_not_copied(shape):
    rewards = np.arange(6.0).reshape(shape)
    assert np.shares_memory(frame_of({"reward": rewards})["reward"].to_numpy(), rewards)


def test_two_dimensions_are_episode_and_step():
    cells = cells_of({"reward": np.asfortranarray([[1, 2], [3, 4]]), "state": [["a", 1], [2, 3]]})
    assert cells == {
        "reward": [1, 2, 3, 4],
        "state": ["a", "1", "2", "3"],
        "episode": [0, 0, 1, 1],
        "step": [0, 1, 0, 1],
    }


def test_masked_values_are_missing():
    assert cells_of({"reward": np.ma.array([1.0, 2.0], mask=[0, 1])}) == {"reward": [1, None]}


def test_mixed_objects_lose_nothing():
    cells = cells_of({"episode": [896748521681811001, 1.5], "state": [(1, 2), (3, 4)]})
    assert cells == {"episode": ["896748521681811001", "1.5"], "state": ["(1, 2)", "(3, 4)"]}


def test_pandas_index_and_extension_types():
    frame = pd.DataFrame(
        {
            "episode": pd.array([896748521681811001, None], "Int64"),
            "step": [0, 1],
            "state": pd.Categorical(["a", None]),
        }
    )
    assert cells_of(frame.set_index("step")) == {
        "step": [0, 1],
        "episode": [896748521681811001, None],
        "state": ["a", None],
    }


def test_pandas_without_pyarrow_and_no_reader_loaded_in_vain():
    code = """
import sys
sys.modules["pyarrow"] = None
import pandas as pd
from offpolicy.formats import open_tables
frame = pd.DataFrame({"state": ["a", None], "step": pd.array([1, None], "Int64")})
assert open_tables(frame)[0].frame.collect().rows() == [("a", 1), (None, None)]
assert not {"clevercsv", "fastexcel", "msgspec", "minari"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_obp_dict():
    feedback = {
        "n_rounds": 2,
        "n_actions": 3,
        "context": np.array([[0.5], [1.5]]),
        "action_context": np.eye(3),
        "action": np.array([2, 0]),
        "position": None,
        "reward": np.array([1, 0]),
        "pscore": np.array([0.2, 0.4]),
        "pi_b": np.ones((2, 3, 1)),
    }
    assert table_of(feedback).one_step
    assert frame_of(feedback).drop("line").row(0, named=True) == {
        "reward": 1,
        "behavior_prob": 0.2,
        "action": 2,
        "context_0": 0.5,
        "n_candidates": 3,
    }


def test_scope_rl_dict_with_continuous_actions():
    dataset = {
        "size": 4,
        "step_per_trajectory": 2,
        "action_type": "continuous",
        "n_actions": None,
        "state": np.zeros((4, 1)),
        "action": np.zeros((4, 2)),
        "reward": np.arange(4.0),
        "pscore": np.full((4, 2), 3.0),
    }
    cells = cells_of(dataset)
    assert table_of(dataset).density
    assert (cells["episode"], cells["behavior_prob"]) == ([0, 0, 1, 1], [9] * 4)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"reward": [1, 2], "state": [1]}, r"reward \(2,\), state \(1,\)"),
        ({"reward": np.ones((2, 3)), "state": np.ones(6)}, "one shape"),
        ({"reward": [[1, 2], [3]]}, "differ in length"),
        ({"reward": [1], "behavior_prob": 0.5}, "'behavior_prob' must be an array"),
        (pd.DataFrame([[1, 2]], columns=["reward", "reward"]), "more than one column"),
        (np.ones(3), "ndarray"),
        (None, "NoneType"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(InputError, match=message):
        frame_of(source)
