"""Rewards, Q and an unknown behavior policy, learned from feature columns.

Every row is predicted by a fit that saw neither its episode nor its cluster.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import softmax

from offpolicy.estimators.case import Case, groups
from offpolicy.estimators.critics import Guesses, row_by_row
from offpolicy.estimators.features import feature_matrix, without_gaps
from offpolicy.estimators.sums import GROUPS, Batch
from offpolicy.kernels.episodes import trace_back
from offpolicy.log.labels import match
from offpolicy.log.log import Block, Log
from offpolicy.policies.rowwise import distributions, in_log_order
from offpolicy.policies.scores import Choices, Policy, Scores
from offpolicy.support.arrays import Array, Flags, Floats, Ints, frozen, sum_by
from offpolicy.support.errors import InputError, needs_extra
from offpolicy.support.progress import progress
from offpolicy.support.threads import thread_count

_FOLDS = 3
_SWEEPS = 2
_MOST_INDICATORS = 64
_MOST_CLASSES = 200
_MOST_CELLS = 400_000_000


@dataclass(frozen=True)
class LearnedCritic:
    """Q by regression: on the logged returns, then on returns corrected toward the target."""

    features: tuple[str, ...]
    learner: Any
    needs_every_action = True

    def on(self, case: Case) -> Callable[[Block, Batch], Guesses]:
        log, batch = case.log, case.batch(case.log.block())
        assert case.target.choices is not None
        design = _Design(case, case.target.choices(), self.features, self.learner)
        trace = np.minimum(batch.ratio, 1.0)
        q, v, sweeps = np.zeros(log.steps), np.zeros(log.steps), _SWEEPS if batch.longest > 1 else 1
        with progress("Fitting Q", _FOLDS * sweeps) as advance:
            for held, train in _folds(log, batch.group):
                guesses, traces = Guesses(0 * q, 0 * v), np.ones(log.steps)
                for sweep in range(sweeps):
                    # Retrace's target: Q plus the later residuals, damped by capped ratios.
                    residuals = guesses.residuals(batch.starts, case.reward, case.gamma)
                    trace_back(batch.starts, frozen(case.gamma * traces), residuals)
                    targets = (guesses.q + residuals)[train]
                    predict = _regress(
                        self.learner, design.logged[train], targets, log, train, case.seed
                    )
                    guesses, traces = (
                        design.guess(predict, held if sweep == sweeps - 1 else train),
                        trace,
                    )
                    advance(1)
                q[held], v[held] = guesses.q[held], guesses.v[held]
        return row_by_row(q, v)


class _Design:
    """A row's features, step, action, and the target's probability of that action."""

    def __init__(self, case: Case, choices: Choices, features: Sequence[str], learner: Any) -> None:
        log = case.log
        context = feature_matrix(log, features)
        if log.steps > log.episodes:
            steps = np.arange(log.steps) - np.repeat(log.starts[:-1], np.diff(log.starts))
            context = np.column_stack([context, steps.astype(context.dtype)])
        self._context = context if learner is None else without_gaps(context)
        self._choices, self._actions = choices, match(choices.keys, log.actions.keys, "the log")
        counts = np.bincount(log.actions.codes, minlength=len(log.actions.keys))
        self._common = np.argsort(-counts, kind="stable")[
            : min(np.count_nonzero(counts), _MOST_INDICATORS)
        ]
        chance = case.target.probabilities(slice(None))
        self.logged = self._rows(slice(None), log.actions.codes, chance)

    def _rows(self, rows: slice | Ints, action: Array, chance: Array) -> Array:
        columns = [self._context[rows], action[:, None] == self._common, chance[:, None]]
        return np.concatenate(columns, axis=1, dtype=self._context.dtype)

    def guess(self, predict: Callable[[Array], Floats], chosen: Flags) -> Guesses:
        q, v = np.zeros(len(chosen)), np.zeros(len(chosen))
        codes, probs = self._choices.codes, self._choices.probs
        wanted = np.flatnonzero(chosen)
        # Few calls to the learner, on inputs of bounded size.
        pieces = 1 + len(wanted) * probs.shape[1] * self.logged.shape[1] // 10_000_000
        for rows in np.array_split(wanted, min(pieces, len(wanted))):
            own, column = np.nonzero(probs[rows])
            at = rows[own], column
            others = self._rows(at[0], self._actions[codes[at]], probs[at])
            values = predict(np.concatenate([self.logged[rows], others]))
            q[rows] = values[: len(rows)]
            v[rows] = sum_by(own, probs[at] * values[len(rows) :], len(rows))
        return Guesses(q, v)


@dataclass(frozen=True)
class Classified:
    """Each action's estimated probability in each row, in the order in which they were written."""

    actions: pl.Series
    probs: Floats
    complete = True

    def score(self, log: Log, *, behavior: bool) -> Scores:
        probs = in_log_order(self.probs, log)
        return distributions(probs, self.actions, log, "the estimated behavior", behavior)


def classified(
    log: Log, features: Sequence[str], learner: Any, seed: int, refits: int
) -> list[Policy]:
    """A calibrated classifier of the logged actions, then refits on other folds of the log."""
    actions = log.actions.seen
    if len(actions) > _MOST_CLASSES or len(actions) * log.steps > _MOST_CELLS:
        raise InputError(
            f"A behavior policy cannot be estimated for {len(actions):,} actions in {log.steps:,} "
            f"rows: the limits are {_MOST_CLASSES} actions, and {_MOST_CELLS:,} rows times actions."
        )
    learner = learner if hasattr(learner, "predict_proba") else None
    x = feature_matrix(log, features)
    x = x if learner is None else without_gaps(x)
    action = (log.actions.present.cumsum() - 1)[log.actions.codes]
    source = np.arange(log.steps) if log.rows.order is None else log.rows.order
    fits: list[Policy] = []
    with progress("Estimating the behavior policy", _FOLDS * (refits + 1)) as advance:
        for own_seed in range(seed, seed + refits + 1):
            raw = np.zeros((log.steps, len(actions)))
            for held, train in _folds(log, groups(log, log.block(), own_seed)):
                classes = np.unique(action[train])
                fitted = _classify(learner, x[train], action[train], log, train, own_seed)
                raw[np.ix_(held, classes)] = fitted(x[held])
                advance(1)
            probs = np.full((log.rows.frame.height, len(actions)), 1 / len(actions))
            probs[source] = _calibrated(raw, action)
            fits.append(Classified(actions, probs))
    return fits


def _calibrated(raw: Floats, action: Ints) -> Floats:
    """softmax(a · log p + b · log of the action's overall share), with the likeliest a and b."""
    from scipy.optimize import minimize

    share = np.bincount(action) / len(action)
    terms = np.log(raw + 1e-3 * share), np.broadcast_to(np.log(share), raw.shape)
    taken = np.arange(len(action)), action

    def probs(scales: Floats) -> Floats:
        return np.asarray(softmax(scales[0] * terms[0] + scales[1] * terms[1], axis=1))

    def loss(scales: Floats) -> tuple[float, Floats]:
        p = probs(scales)
        slopes = [((p * term).sum(axis=1) - term[taken]).mean() for term in terms]
        return -float(np.log(p[taken] + 1e-300).mean()), np.array(slopes)

    bounds = [(0.0, 3.0), (-3.0, 3.0)]
    return probs(minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=bounds).x)


def _folds(log: Log, group: Ints) -> Iterator[tuple[Flags, Flags]]:
    """The rows to predict, and the rows to fit to."""
    occupied = np.cumsum(np.bincount(group, minlength=GROUPS) > 0)
    if occupied[-1] < 2 * _FOLDS:
        raise InputError("The log has too few episodes or clusters to fit anything to features.")
    fold = np.repeat(occupied[group] % _FOLDS, np.diff(log.starts))
    for held in range(_FOLDS):
        yield fold == held, fold != held


def _regress(
    learner: Any, x: Array, y: Floats, log: Log, rows: Flags, seed: int
) -> Callable[[Array], Floats]:
    values = np.unique(y)
    if len(values) == 1:
        return lambda new: np.full(len(new), values[0])
    if not hasattr(learner, "predict_proba"):
        model = _boosted(x, y, log, rows, seed) if learner is None else _fitted(learner, x, y)
        return lambda new: np.asarray(model.predict(new), np.float64).ravel()
    if len(values) > 20:  # A classifier is then meant for the behavior policy.
        return _regress(None, x, y, log, rows, seed)
    chances = _classify(learner, x, np.searchsorted(values, y), log, rows, seed)
    return lambda new: chances(new) @ values


def _classify(
    learner: Any, x: Array, y: Ints, log: Log, rows: Flags, seed: int
) -> Callable[[Array], Floats]:
    """A function to the probabilities of y's distinct values, in ascending order."""
    classes, y = np.unique(y, return_inverse=True)
    if len(classes) == 1:
        return lambda new: np.ones((len(new), 1))
    if learner is None:
        return _boosted(x, y, log, rows, seed, len(classes)).predict  # type: ignore[no-any-return]
    return _fitted(learner, x, y).predict_proba  # type: ignore[no-any-return]


def _fitted(learner: Any, x: Array, y: Array) -> Any:
    model = copy.deepcopy(learner)
    model.fit(x, y)
    return model


def _boosted(x: Array, y: Array, log: Log, rows: Flags, seed: int, classes: int = 0) -> Any:
    """LightGBM, stopped by a fifth of the episodes so that it needs no tuning."""
    with needs_extra("features", "Fitting to features"):
        import lightgbm

    lengths = np.diff(log.starts)
    check = np.repeat(groups(log, log.block(), seed + 1000) % 5 == 0, lengths)[rows]
    if check.all() or not check.any():
        check = np.arange(len(y)) % 2 == 0
    counts = np.ones(log.episodes) if log.sample_weights is None else log.sample_weights
    weight = np.repeat(counts / counts.mean(), lengths)[rows]
    settings = {
        **({"objective": "multiclass", "num_class": classes} if classes else {"objective": "l2"}),
        "learning_rate": 0.15,
        "num_leaves": int(np.clip(np.sqrt(len(y)) / 8, 4, 63)),
        "lambda_l2": 5.0,
        "max_bin": 63,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": thread_count() if len(y) > 50_000 else 1,
        "seed": seed % (1 << 31),
        "verbosity": -1,
    }
    train, test = (
        lightgbm.Dataset(x[part], y[part], weight=weight[part]) for part in (~check, check)
    )
    stop = lightgbm.early_stopping(10, verbose=False)
    return lightgbm.train(settings, train, 300, [test.set_reference(train)], callbacks=[stop])
