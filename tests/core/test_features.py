"""Feature columns as numbers: decided once, and the same for a row in any part of a log."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import offpolicy as op
from offpolicy.models.cross_fitting import FoldMap, folds
from offpolicy.models.features import FeatureCode

NAN = np.nan


def log_of(**columns):
    rows = len(next(iter(columns.values())))
    return op.read_log(
        pl.DataFrame({"action": [0] * rows, "reward": [1.0] * rows, **columns}), one_step=True
    )


def coded(fitted, later=None):
    code = pickle.loads(pickle.dumps(FeatureCode.of(log_of(x=fitted), ["x"])))
    return code.matrix(log_of(x=fitted if later is None else later))


@pytest.mark.parametrize(
    "cells, expected",
    [
        ([1.5, None, np.inf], [[1.5], [NAN], [NAN]]),
        (["1.5", "NA", " 25% "], [[1.5], [NAN], [0.25]]),
        (["True", "false", ""], [[1], [0], [NAN]]),
        (["b", "a", "b"], [[1, 0], [0, 1], [1, 0]]),
        (["[0.1, 0.2]", "[3. 4.]", "NA"], [[0.1, 0.2], [3, 4], [NAN, NAN]]),
        ([[1, 2], [3], None], [[1, 2], [3, NAN], [NAN, NAN]]),
        ([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], [[1, 2, 3, 4], [5, 6, 7, 8]]),
        (["[none given]", "red", "red"], [[0, 1], [1, 0], [1, 0]]),
        ([["a", "b"], ["a", "b"], ["c", "d"]], [[1, 0], [1, 0], [0, 1]]),
        (["1970-01-02", "", "1970-01-01"], [[86400e6], [NAN], [0]]),
    ],
)
def test_cells_become_numbers_alike_in_every_part(cells, expected):
    assert_array_equal(coded(cells), expected)
    for cell, row in zip(cells, expected, strict=True):
        assert_array_equal(coded(cells, pl.Series([cell], dtype=pl.Series(cells).dtype)), [row])


def test_what_a_later_part_leaves_open_follows_the_fitted_log():
    assert_array_equal(coded(["a", "7", "a"], ["7", "7.0", "new"]), [[0, 1], [0, 1], [0, 0]])
    assert_array_equal(coded(["1,234.5", "2"], ["1,200"]), [[1200]])
    assert_array_equal(coded(["01/13/1970", "01/01/1970"], ["01/02/1970"]), [[86400e6]])
    many = [f"town {number:02}" for number in range(40)]
    assert coded(many, ["town 39", "new"])[:, -1].tolist() == [39, 40]


@pytest.mark.parametrize(
    "fitted, later, message",
    [
        (["1", "2"], ["3", "high"], r"row 2, column 'x': 'high' is not a number, unlike"),
        (["[1, 2]"], ["[1, 2]", "[1, b]"], r"row 2, column 'x': '\[1, b\]' is not a list"),
        (["2024-01-31"], ["2024-02-01", "soon"], r"row 2, column 'x': 'soon' is not a time"),
        (["01/02/2024"], ["01/13/2024"], "the day and the month the other way round"),
    ],
)
def test_a_later_cell_of_another_kind_is_refused(fitted, later, message):
    with pytest.raises(op.InputError, match=message):
        coded(fitted, later)


def test_gaps_are_filled_and_marked_as_in_the_fitted_log():
    code = FeatureCode.of(log_of(x=[1.0, 3.0, None], y=[2.0, 4.0, 9.0], state=[0, 0, 3]), "xy")
    later = log_of(x=[5.0, None], y=[None, 1.0], state=[1, 2])
    assert_array_equal(code.filled(code.matrix(later)), [[5, 5, 1, 0], [2, 1, 2, 1]])
    assert code.sources == ("x", "y", "state", "x")


def test_a_frame_keeps_the_fitted_types():
    code = FeatureCode.of(log_of(x=["1.5", "2"], y=["7", "a"], z=["1", "2"]), "xyz")
    frame = code.frame(log_of(x=["3", "4"], y=["7", "8"], z=["1", "NA"]))
    assert_frame_equal(frame, pl.DataFrame({"x": [3.0, 4.0], "y": ["7", "8"], "z": [1.0, None]}))


@pytest.mark.parametrize("role", ["inverse_prob", "sample_weight", "offpolicy_count"])
def test_what_may_tell_of_the_action_or_reward_is_no_feature(role):
    with pytest.raises(op.InputError, match="must be known before the action"):
        FeatureCode.of(log_of(**{role: [2, 4]}), [role])


def test_the_chance_of_treatment_is_a_feature():
    assert FeatureCode.of(log_of(treatment_prob=[0.2, 0.4]), ["treatment_prob"]).means == [
        pytest.approx(0.3)
    ]


@pytest.mark.parametrize("episodes", [12, 900])
def test_the_fold_map_names_the_fit_that_did_not_see_a_row(episodes):
    whole = log_of(x=np.zeros(2000))
    fitted = whole.take(np.arange(episodes) * 2)
    fold_of_row = FoldMap.of(fitted, seed=3).of_rows(whole)[: 2 * episodes : 2]
    for number, fold in enumerate(folds(fitted, seed=3)):
        assert_array_equal(fold.held, fold_of_row == number)
