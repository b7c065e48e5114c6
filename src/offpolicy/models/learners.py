"""Regression and classification on one fold: by boosting, or by the user's learner."""

import copy
import inspect
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from offpolicy.models.boosting import boosted
from offpolicy.models.cross_fitting import Fold
from offpolicy.support.arrays import Array, Floats, Ints
from offpolicy.support.errors import InputError, listing

# The user's classifier fits rewards of up to this many values. With more, it must be meant for
# the behavior policy.
_MOST_REWARD_CLASSES = 20


class Inputs(NamedTuple):
    """The same rows in two forms."""

    matrix: Array
    frame: Callable[[], pl.DataFrame]
    """With the log's own columns as they are, for a learner that picks them by name."""

    def take(self, rows: Ints) -> "Inputs":
        return Inputs(self.matrix[rows], lambda: self.frame()[rows])


# It can be pickled if the learner can, and so sent to where a part of the log is.
Predict = Callable[[Inputs], Floats]


def regress(learner: Any, fold: Fold, x: Inputs, y: Floats) -> Predict:
    values = np.unique(y)
    if len(values) == 1:
        return partial(_constant, values[0])
    is_classifier = hasattr(learner, "predict_proba")
    if is_classifier and len(values) <= _MOST_REWARD_CLASSES:
        probabilities = classify(learner, fold, x, np.searchsorted(values, y))
        return partial(_expected, probabilities, values)
    if learner is None or is_classifier:
        return partial(_on_matrix, boosted(fold, x.matrix, y))
    return partial(_flat, _fitted(learner, "predict", *_weighted(learner, fold, x, y)))


def classify(learner: Any, fold: Fold, x: Inputs, y: Ints) -> Predict:
    """A function to the probabilities of y's distinct values, in ascending order."""
    classes, y = np.unique(y, return_inverse=True)
    if len(classes) == 1:
        return partial(_constant, np.ones(1))
    if learner is None:
        return partial(_on_matrix, boosted(fold, x.matrix, y, len(classes)))
    return _fitted(learner, "predict_proba", *_weighted(learner, fold, x, y, classes=True))


def _weighted(
    learner: Any, fold: Fold, x: Inputs, y: Array, *, classes: bool = False
) -> tuple[Inputs, Array, dict[str, Floats]]:
    """What to fit to: with the sample weights as an argument, or else rows drawn by them."""
    weights = fold.sample_weight
    if np.ptp(weights) == 0:
        return x, y, {}
    if (argument := _weight_argument(learner)) is not None:
        return x, y, {argument: weights}
    # Evenly spaced draws give each row its due to within one copy.
    draws = (np.arange(len(y)) + np.random.default_rng(fold.seed).random()) / len(y)
    rows = np.searchsorted(weights.cumsum() / weights.sum(), draws).clip(max=len(y) - 1)
    if classes:  # Each needs its column among the probabilities.
        values, examples = np.unique(y, return_index=True)
        rows = np.append(rows, examples[~np.isin(values, y[rows])])
    return x.take(rows), y[rows], {}


def _weight_argument(learner: Any) -> str | None:
    """The name under which `fit` takes sample weights. A pipeline's go to its last step."""
    if isinstance(steps := getattr(learner, "steps", None), list):
        sklearn = sys.modules.get("sklearn")
        if sklearn is None or sklearn.get_config()["enable_metadata_routing"]:
            return None
        name, last = steps[-1]
        inner = _weight_argument(last)
        return None if inner is None else f"{name}__{inner}"
    takes_them = "sample_weight" in inspect.signature(learner.fit).parameters
    return "sample_weight" if takes_them else None


def _fitted(learner: Any, method: str, x: Inputs, y: Array, weights: dict[str, Floats]) -> Predict:
    """A copy of the learner. Nothing but its refusal of a matrix shows that it needs names."""
    model = copy.deepcopy(learner)
    try:
        model.fit(x.matrix, y, **weights)
    except (ValueError, IndexError, KeyError, TypeError, AttributeError) as on_matrix:
        return _fitted_by_name(copy.deepcopy(learner), method, x, y, weights, on_matrix)
    return partial(_on_matrix, getattr(model, method))


def _fitted_by_name(
    model: Any, method: str, x: Inputs, y: Array, weights: dict[str, Floats], on_matrix: Exception
) -> Predict:
    frame = x.frame()
    try:
        model.fit(_for_learner(frame), y, **weights)
    except (ValueError, IndexError, KeyError, TypeError, AttributeError) as on_frame:
        raise InputError(
            f"The learner fits neither a matrix of numbers ({on_matrix}) nor a data frame with "
            f"the columns {listing(frame.columns)} ({on_frame})."
        ) from on_frame
    return partial(_on_frame, getattr(model, method))


def _constant(value: Any, new: Inputs) -> Floats:
    return np.full((len(new.matrix), *np.shape(value)), value)


def _expected(probabilities: Predict, values: Floats, new: Inputs) -> Floats:
    return probabilities(new) @ values


def _flat(predict: Predict, new: Inputs) -> Floats:
    return predict(new).ravel()


def _on_matrix(predict: Callable[[Array], Any], new: Inputs) -> Floats:
    return np.asarray(predict(new.matrix), np.float64)


def _on_frame(predict: Callable[[Any], Any], new: Inputs) -> Floats:
    try:
        return np.asarray(predict(_for_learner(new.frame())), np.float64)
    except ValueError as error:
        raise InputError(
            f"The learner cannot predict rows that it was not fitted to: {error}. For rare "
            "categories, give its encoder handle_unknown='ignore'."
        ) from error


def _for_learner(frame: pl.DataFrame) -> Any:
    """pandas where it is installed: scikit-learn's column selectors take nothing else."""
    if find_spec("pandas") is None:
        return frame
    import pandas

    return pandas.DataFrame({column.name: column.to_numpy() for column in frame})
