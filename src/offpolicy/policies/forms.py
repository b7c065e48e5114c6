"""From what a user passes as `target=` or `behavior=` to a policy."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl

from offpolicy.formats import read_predictions
from offpolicy.log.labels import keys_of
from offpolicy.log.layout import Layout
from offpolicy.log.log import Log
from offpolicy.policies import rowwise
from offpolicy.policies.checkpoint import is_checkpoint, load_policy
from offpolicy.policies.network import NetworkPolicy
from offpolicy.policies.scores import Policy
from offpolicy.policies.table import PolicyTable
from offpolicy.policies.tabulate import as_array, is_array, tabulate
from offpolicy.support.arrays import Floats
from offpolicy.support.errors import InputError, listing
from offpolicy.support.roles import plain_name

ESTIMATE = "estimate"


class Context(Protocol):
    """What must be known of a whole log before its parts can be scored."""

    @property
    def layout(self) -> Layout: ...

    def actions(self) -> pl.Series: ...


def is_estimate(form: object) -> bool:
    return isinstance(form, str) and form.strip().lower() == ESTIMATE


def columns_wanted(
    forms: Iterable[object], others: Iterable[str] = ()
) -> Callable[[str], bool] | None:
    """Which columns without a role these policies may read, besides `others`; None if any."""
    names, prefixes = {"event", "position", *map(plain_name, others)}, []
    for form in forms:
        if callable(form):
            return None
        if isinstance(form, NetworkPolicy) or (_is_path(form) and Path(str(form)).is_dir()):
            prefixes += ["obs_", "action_"]
        elif isinstance(form, str):
            kind, argument = _split(form)
            names |= {plain_name(form), plain_name(argument)} - {""}
            prefixes += [argument.casefold()] * (kind == "columns")
    return lambda name: (
        plain_name(name) in names or name.strip().casefold().startswith(tuple(prefixes))
    )


def needs_whole_log(forms: Iterable[Any], layout: Layout) -> str | None:
    """Names a policy that is tied to the position of rows, and so cannot score a log in parts."""
    # A log is large when it is streamed, so an array that might have its rows is large too.
    arrays = [form for form in forms if is_array(form) and len(form) and is_array(form[0])]
    by_row = any(is_by_row(as_array(a, "The policy"), layout) or len(a) > 2_000_000 for a in arrays)
    return "A policy given as an array of rows" if by_row else None


def parse(form: Any, role: str, context: Context) -> tuple[Policy, tuple[str, ...]]:
    """The policy, and sentences for the output about how it was understood."""
    layout = context.layout
    if form is None:
        _check_own_column(role, context)
        return rowwise.OwnColumn(), ()
    if isinstance(form, str):
        kind, argument = _split(form)
        if kind == "uniform":
            return _uniform(argument, role, context)
        if policy := _from_words(form, role, layout):
            return policy, ()
    if _is_path(form):
        return _from_path(form, role, layout), ()
    if isinstance(form, NetworkPolicy):
        return rowwise.Network(form), ()
    if callable(form):
        return rowwise.Function(form), ()
    name = f"The {role} policy"
    if is_array(form) and len(form) and is_array(form[0]):
        array = as_array(form, name)
        if is_by_row(array, layout, getattr(context, "log", None)):
            return rowwise.RowArray(array), ()
    return tabulate(form, name, layout), ()


def is_by_row(array: Floats, layout: Layout, log: Log | None = None) -> bool:
    """Whether an array's first axis is the log's rows, rather than its states."""
    if array.ndim != 2 or "state" not in layout.roles:
        return array.ndim == 3 or (array.ndim == 2 and len(array) > 1)
    if log is None or len(array) != log.rows.frame.height:
        return False
    # A small log can have as many rows as a table has states, or leave most of them unvisited.
    keys = log.states.keys
    indexes = keys.dtype == pl.Int64 and 0 <= keys.to_numpy().min() <= keys.to_numpy().max() < len(
        array
    )
    return not indexes or len(array) > max(2 * len(keys), 2 * int(keys.to_numpy().max()), 20)


def always(action: object, name: str) -> PolicyTable:
    if (actions := keys_of([action])).null_count():
        raise InputError("Name the action after 'always:', as in always:0.")
    return PolicyTable.from_matrix(name, None, actions, np.ones((1, 1)), positional=False)


def _is_path(form: object) -> bool:
    return isinstance(form, str | os.PathLike)


def _split(form: str) -> tuple[str, str]:
    kind, _, argument = form.partition(":")
    return kind.strip().lower(), argument.strip()


def _from_words(form: str, role: str, layout: Layout) -> Policy | None:
    kind, argument = _split(form)
    if is_estimate(form):
        raise InputError(f"'estimate' cannot serve as the {role} policy here.")
    if kind == "always":
        return always(argument, f"The {role} policy {form!r}")
    if kind == "columns" and argument:
        return rowwise.PrefixedColumns(argument)
    if kind == "choice" and argument:
        return rowwise.ChoiceColumn(argument)
    if (column := layout.find(form)) is None:
        return None
    if Path(form).is_file():
        raise InputError(f"{form!r} is both a file and a column. For the file, write ./{form}")
    return rowwise.NamedColumn(column)


def _from_path(path: Any, role: str, layout: Layout) -> Policy:
    if "://" not in str(path) and not os.access(path, os.F_OK):
        raise InputError(
            f"The {role} policy {str(path)!r} is not a file, a column of the log "
            f"({listing(layout.header)}), or one of: uniform, uniform:N, always:ACTION, "
            "columns:PREFIX, choice:COLUMN."
        )
    if is_checkpoint(path):
        return rowwise.Network(load_policy(path))
    if layout.events:
        predictions = read_predictions(path, first_action=layout.first_action, events=layout.events)
        if predictions is not None:
            return rowwise.Predictions(str(path), predictions)
    return tabulate(path, str(path), layout)


def _uniform(count: str, role: str, context: Context) -> tuple[Policy, tuple[str, ...]]:
    roles, subject = context.layout.roles, f"The {role} policy is uniform over"
    if not count and "candidates" in roles:
        return rowwise.UniformOverCandidates(), (f"{subject} each row's own candidates.",)
    if not count:
        actions = context.actions()
        even = np.full((1, len(actions)), 1 / len(actions))
        table = PolicyTable.from_matrix("uniform", None, actions, even, positional=False)
        return table, (f"{subject} the {len(actions):,} actions in the log.",)
    if not count.isdecimal() or len(count) > 18 or int(count) < 1:
        raise InputError(f"uniform:{count} needs a count of actions, as in uniform:10.")
    if "action" in roles and (seen := len(context.actions())) > int(count):
        raise InputError(f"uniform:{count} has fewer actions than the {seen:,} in the log.")
    return rowwise.UniformOver(int(count)), (f"{subject} {int(count):,} actions.",)


def _check_own_column(role: str, context: Context) -> None:
    layout = context.layout
    own = {f"{role}_prob", f"{role}_logp", "treatment_prob" if role == "behavior" else ""}
    if own.isdisjoint(layout.roles):
        estimate = ", or --behavior estimate" * (role == "behavior")
        raise layout.missing(
            f"column of {role} probabilities",
            f"Name one with --column {role}_prob=NAME, or give the policy with --{role}{estimate}.",
        )
    names = layout.roles.get("behavior_prob", ())
    if role != "behavior" or "behavior_prob" in layout.named or "action" not in layout.roles:
        return
    medical = len(names) == 1 and plain_name(names[0]).startswith("propensity")
    if medical and "behavior_logp" not in layout.roles and len(context.actions()) == 2:
        raise InputError(
            f"{layout.name} has two actions and the column {names[0]!r}, which can mean two "
            f"things. If it is the probability of the logged action, pass --column behavior_prob="
            f"{names[0]}. If it is the probability of action 1, as in medicine, pass --column "
            f"treatment_prob={names[0]}."
        )
