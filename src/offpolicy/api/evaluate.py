"""`evaluate` and `compare`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from offpolicy.api.arguments import options_of, reading_of
from offpolicy.api.results import Comparison, Evaluation
from offpolicy.evaluation import records
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.pipeline import run
from offpolicy.log.item_roles import names_items
from offpolicy.log.layout import Columns, EpisodeIds, ReadOptions
from offpolicy.policies.declared import ByRow
from offpolicy.support.errors import InputError

MOST_TARGETS = 500


def evaluate(
    log: object,
    target: Any = None,
    behavior: Any = None,
    *,
    gamma: float = 1.0,
    estimators: str | Sequence[str] | None = None,
    level: float = 0.95,
    seed: int = 0,
    return_range: Sequence[float] | None = None,
    guaranteed: bool = False,
    by: str | None = None,
    features: str | Sequence[str] | None = None,
    learner: Any = None,
    q: Any = None,
    mean_range: Sequence[float] | None = None,
    monitor: bool = False,
    bandwidth: float | None = None,
    items: Any = None,
    estimated_propensities: bool = False,
    columns: Columns | None = None,
    format: str | None = None,
    encoding: str | None = None,
    density: bool = False,
    one_step: bool = False,
    episode_ids: EpisodeIds | None = None,
    engine: str | None = None,
) -> Evaluation:
    """What the target policy would have earned, judged from the behavior policy's log.

    Args:
        log: A path, glob or list of paths; a Polars, pandas or Arrow table; a dict of arrays;
            or a `Log`.
        target: A table, array, dict or function; a column's name; "uniform", "always:ACTION",
            "columns:PREFIX", "choice:COLUMN", "rule:SQL" or `rule(f)`. None uses the log's target
            probabilities.
        behavior: The same forms, or "estimate". None uses the log's behavior probabilities.
        gamma: The discount, 1 by default.
        estimators: The only ones to compute, the headline first. By default it is "auto".
            The field's names work too, such as "ips", "snips", "dm" and "aipw". The command
            `offpolicy estimators` lists them all.
        level: The intervals' coverage, 0.95 by default.
        seed: For the intervals and for cross-fitting, 0 by default.
        return_range: (low, high) that any episode can earn. By default it is taken from the log.
        guaranteed: Give an interval with a finite-sample guarantee. Needs `return_range`.
        by: A column; `result.segments` then holds the same for each of its values.
        features: Columns that describe the state, or a pattern such as "obs_*". Q is fitted to
            them, as is an estimated behavior policy. With them, a log needs no probabilities.
        learner: A scikit-learn-style model to fit them with, in place of the built-in ones.
        q: Your own action values for "dr" and "wdr", in any of a policy's forms.
        mean_range: (low, high) for the expected return of any action in any context, as in "no
            item's click rate is above 5%". It narrows the intervals of rare rewards.
        monitor: Give intervals that hold together over every look at a growing log.
        bandwidth: Of the Gaussian kernel around a target's continuous actions, in their units.
            By default it is chosen from the log.
        items: With the role item_group or item_features: a file or frame with a row for each item,
            so that those which the log never shows have their group too.
        estimated_propensities: The behavior's probabilities come from a model of your own.
        engine: "auto", "memory", "stream" or "ray".
        columns, format, encoding, density, one_step, episode_ids: As for `read_log`. With
            several reward columns, `result.metrics` holds the same for each.

    Raises:
        InputError: Saying where the input is wrong, and the likely cause.
    """
    options, reading = options_of(locals()), reading_of(locals())
    return Evaluation.of(_run(log, {"target": target}, behavior, options, reading)["target"])


def compare(
    log: object,
    targets: Mapping[str, Any] | Sequence[Any],
    behavior: Any = None,
    *,
    gamma: float = 1.0,
    estimators: str | Sequence[str] | None = None,
    level: float = 0.95,
    seed: int = 0,
    return_range: Sequence[float] | None = None,
    guaranteed: bool = False,
    by: str | None = None,
    features: str | Sequence[str] | None = None,
    learner: Any = None,
    q: Any = None,
    mean_range: Sequence[float] | None = None,
    monitor: bool = False,
    bandwidth: float | None = None,
    items: Any = None,
    estimated_propensities: bool = False,
    columns: Columns | None = None,
    format: str | None = None,
    encoding: str | None = None,
    density: bool = False,
    one_step: bool = False,
    episode_ids: EpisodeIds | None = None,
    engine: str | None = None,
) -> Comparison:
    """Rank several targets in one read of the log, with paired intervals for their differences.

    `targets` maps names to policies. The other arguments are those of `evaluate`.
    """
    options, reading = options_of(locals()), reading_of(locals())
    return Comparison.of(_run(log, _named(targets), behavior, options, reading))


def _run(
    log: object, targets: Mapping[str, Any], behavior: Any, options: Options, reading: ReadOptions
) -> records.Comparison:
    """With an item role, obp's feedback also gives its embeddings, its items and `pi_b`."""
    if names_items(reading.columns) and isinstance(log, Mapping):
        from offpolicy.log.catalog import from_obp

        if (found := from_obp(log)) is not None:
            if behavior is None and log.get("pi_b") is not None:
                behavior = ByRow(log["pi_b"])
            log, items = found
            options = replace(options, items=items) if options.items is None else options
    return run(log, targets, behavior, options, reading)


def _named(targets: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    if isinstance(targets, list | tuple):
        names = [
            str(t) if isinstance(t, str | os.PathLike) else f"target {i + 1}"
            for i, t in enumerate(targets)
        ]
        named = dict(zip(names, targets, strict=True))
    elif isinstance(targets, Mapping):
        named = {str(name): form for name, form in targets.items()}
    else:
        raise InputError("Give the targets as a dict of names and policies, or as a list.")
    if len(named) < len(targets):
        raise InputError("A target is given twice. Each needs a name of its own.")
    if not 1 <= len(named) <= MOST_TARGETS:
        raise InputError(f"Give between 1 and {MOST_TARGETS} targets, not {len(named):,}.")
    return named
