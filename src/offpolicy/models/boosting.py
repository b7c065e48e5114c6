"""The default learner: LightGBM, with settings that follow from the size of the problem.

The settings were tuned on the digits bandits and ICU-Sepsis (docs/study.md), for the least error
in the time that obp takes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from offpolicy.models.cross_fitting import Fold, over_folds
from offpolicy.support.arrays import Array, Floats
from offpolicy.support.errors import needs_extra

# Each round grows a tree for every class, so many classes get fewer and bolder rounds.
_MOST_TREES, _MOST_ROUNDS, _LEAST_ROUNDS = 1000, 300, 25
_RATE, _BOLD_RATE, _BOLD_UP_TO_ROUNDS = 0.15, 0.3, 100
# Past this many classes times features, each tree sees only a share of the features, for speed.
_MANY_SPLITS, _FEATURE_SHARE = 500, 0.3
# A tree has √rows / 8 leaves within these bounds: small logs overfit, and large ones need detail.
_ROOT_ROWS_PER_LEAF, _LEAVES = 8, (4, 63)
_L2_PENALTY = 5.0
# A quarter of LightGBM's usual bins: faster, and coarser.
_BINS = 63
_ROUNDS_WITHOUT_GAIN = 10


def boosted(fold: Fold, x: Array, y: Array, classes: int = 0) -> Callable[[Array], Floats]:
    """A regression; or given a number of `classes`, their probabilities."""
    with needs_extra("features", "Fitting to features"):
        import lightgbm

    objective = {"objective": "multiclass", "num_class": classes} if classes else {}
    rounds = min(_MOST_ROUNDS, max(_MOST_TREES // max(classes, 1), _LEAST_ROUNDS))
    settings = {
        **objective,
        "learning_rate": _RATE if rounds > _BOLD_UP_TO_ROUNDS else _BOLD_RATE,
        "feature_fraction": _FEATURE_SHARE if classes * x.shape[1] > _MANY_SPLITS else 1.0,
        "num_leaves": int(np.clip(np.sqrt(len(y)) / _ROOT_ROWS_PER_LEAF, *_LEAVES)),
        "lambda_l2": _L2_PENALTY,
        "max_bin": _BINS,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "seed": fold.seed % (1 << 31),
        "verbosity": -1,
    }
    train, validation = (
        lightgbm.Dataset(x[part], y[part], weight=fold.sample_weight[part])
        for part in (~fold.validation, fold.validation)
    )
    stop = lightgbm.early_stopping(_ROUNDS_WITHOUT_GAIN, verbose=False)
    model = lightgbm.train(
        settings, train, rounds, [validation.set_reference(train)], callbacks=[stop]
    )
    return partial(_predicted, model)


def _predicted(model: Any, x: Array) -> Floats:
    return np.asarray(model.predict(x, num_threads=1))


def unexplained(every: Sequence[Fold], x: Array, y: Floats) -> Floats:
    """y, less its regression on x by the fit that did not see the row."""

    def predict(fold: Fold) -> Floats:
        return boosted(fold, x[fold.train], y[fold.train])(x[fold.held])

    left = y.copy()
    for fold, predicted in zip(every, over_folds(predict, every, None), strict=True):
        left[fold.held] -= predicted
    return left
