"""`evaluate` and `compare`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from offpolicy.evaluation.question import Question
from offpolicy.evaluation.results import Comparison, Evaluation
from offpolicy.evaluation.running import run
from offpolicy.log.layout import Reading, ReadOptions
from offpolicy.support.errors import InputError

MOST_TARGETS = 500


class Options(Reading, total=False):
    """`evaluate`'s keyword options, which `compare` shares."""

    gamma: float
    estimators: str | Sequence[str] | None
    level: float
    seed: int
    return_range: Sequence[float] | None
    guaranteed: bool
    by: str | None
    features: str | Sequence[str] | None
    learner: Any
    q: Any


def evaluate(
    log: object, target: Any = None, behavior: Any = None, **options: Unpack[Options]
) -> Evaluation:
    """What the target policy would have earned, judged from the behavior policy's log.

    Args:
        log: A path, glob or list of paths; a Polars, pandas or Arrow table; a dict of arrays;
            or a `Log`.
        target: A table, array, dict or function; a column's name; "uniform", "always:ACTION",
            "columns:PREFIX" or "choice:COLUMN". None uses the log's target probabilities.
        behavior: The same forms, or "estimate". None uses the log's behavior probabilities.
        gamma: The discount, 1 by default.
        estimators: The only ones to compute, the headline first. By default it is "auto".
        level: The intervals' coverage, 0.95 by default.
        seed: For the intervals and for cross-fitting, 0 by default.
        return_range: (low, high) that any episode can earn. By default it is taken from the log.
        guaranteed: Give an interval with a finite-sample guarantee. Needs `return_range`.
        by: A column; `result.segments` then holds the same for each of its values.
        features: Columns to fit rewards, Q or an estimated behavior policy to.
        learner: A scikit-learn-style model to fit them with, in place of gradient boosting.
        q: Your own action values for "dr" and "wdr", in any of a policy's forms.
        engine: "auto", "memory", "stream" or "ray".
        columns, format, density, one_step, episode_ids: As for `read_log`. With several reward
            columns, `result.metrics` holds the same for each.

    Raises:
        InputError: Saying where the input is wrong, and the likely cause.
    """
    return compare(log, {"target": target}, behavior, **options)["target"]


def compare(
    log: object,
    targets: Mapping[str, Any] | Sequence[Any],
    behavior: Any = None,
    **options: Unpack[Options],
) -> Comparison:
    """Rank several targets in one read of the log, with paired intervals for their differences.

    `targets` maps names to policies. The other arguments are those of `evaluate`.
    """
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    asked: dict[str, Any] = dict(options)
    reading = ReadOptions(
        **{name: asked.pop(name) for name in Reading.__annotations__ if name in asked}
    )
    return run(log, _named(targets), behavior, Question.checked(**asked), reading)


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
