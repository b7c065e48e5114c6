"""From what a user passes as `target=` or `behavior=` to a policy."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from offpolicy.formats import read_predictions
from offpolicy.log.labels import keys_of
from offpolicy.log.layout import Layout
from offpolicy.log.patterns import matcher
from offpolicy.policies import agents, amounts, rowwise, rules
from offpolicy.policies.arrays import from_array, rule_from_array
from offpolicy.policies.checkpoint import is_checkpoint, load_policy
from offpolicy.policies.context import Context, Recorded
from offpolicy.policies.declared import ByRow, ByState, LogProb, Rule
from offpolicy.policies.formulas import Expression, Formula, is_row_wise, names_in
from offpolicy.policies.indexing import check_in_memory, is_numbered_pandas, may_be_by_row
from offpolicy.policies.network import NetworkPolicy
from offpolicy.policies.propensities import Policy, Unlogged
from offpolicy.policies.table import PolicyTable
from offpolicy.policies.tabulate import is_array, tabulate
from offpolicy.policies.whole_numbers import Unconfirmed, unambiguous
from offpolicy.support.errors import InputError, listing
from offpolicy.support.roles import plain_name

ESTIMATE = "estimate"
# The forms that choose among a request's candidates by their scores.
BY_SCORES = ("top", "softmax", "epsilon")
# Any count of this many digits fits in 64 bits.
_MOST_DIGITS = 18


def is_estimate(form: object) -> bool:
    return isinstance(form, str) and form.strip().lower() == ESTIMATE


def columns_wanted(
    forms: Iterable[object], others: Iterable[str] = ()
) -> Callable[[str], bool] | None:
    """Which columns without a role these policies may read, besides `others`; None if any.

    An estimate is checked against every column that it left out.
    """
    if any(map(is_estimate, forms := list(forms))):
        return None
    # Vowpal Wabbit's predictions are matched by event, and obp's arrays by position.
    return _is_read_by(forms, ["event", "position", *others])


def columns_read(form: object, layout: Layout) -> list[str] | None:
    """The log's columns that one policy names; None if it may read any."""
    is_read = _is_read_by([form], [])
    return None if is_read is None else [name for name in layout.header if is_read(name)]


def probability_columns(forms: Iterable[object], layout: Layout) -> list[str]:
    """The columns that hold what these policies would do, unlike those that a rule decides by."""
    stated = (form for form in forms if _as_rule(form) is None and not is_estimate(form))
    return [name for form in stated for name in columns_read(form, layout) or ()]


def _is_read_by(forms: Iterable[object], others: Iterable[str]) -> Callable[[str], bool] | None:
    names, prefixes = {*others}, []
    for form in forms:
        if callable(_unwrapped(form)) or hasattr(type(form), "predict"):
            return None
        if (expression := _expression_in(form)) is not None:
            if (named := names_in(expression)) is None:
                return None
            names.update(named)
        elif isinstance(form, NetworkPolicy) or (_is_path(form) and Path(str(form)).is_dir()):
            prefixes += ["obs_", "action_"]
        elif isinstance(form, str):
            kind, argument = split(form)
            names.update([argument, *argument.split(",")] if kind == "choice" else [form])
            if kind in BY_SCORES:
                names.update([argument, *(part.strip() for part in argument.split(","))])
            if kind == "columns":
                prefixes.append(argument.casefold())
    is_named = matcher(names)
    return lambda name: is_named(name) or name.strip().casefold().startswith(tuple(prefixes))


def needs_whole_log(forms: Iterable[Any], layout: Layout) -> str | None:
    """Names a policy that cannot score a log in parts."""
    for form in forms:
        source = _unwrapped(form)
        is_action_array = isinstance(form, Rule) and is_array(source)
        if may_be_by_row(source, layout) or (is_action_array and "state" not in layout.roles):
            return "A policy given as an array of rows"
        expression = _expression_in(form)
        if expression is not None and not is_row_wise(expression, layout):
            return "An expression that looks beyond its own row"
    return None


def parse(form: Any, role: str, context: Context) -> tuple[Policy, tuple[str, ...]]:
    """The policy, and sentences for the output about how it was understood."""
    if isinstance(form, str) and split(form)[0] == "uniform":
        return _uniform(split(form)[1], role, context)
    policy = _policy(form, role, context)
    if role == "behavior" and isinstance(context, Recorded):
        check_has_density(policy, role)
    return policy, ()


def has_density(policy: Policy) -> bool:
    """False for a policy that is known only by the continuous actions that it takes, if at all."""
    return not isinstance(policy, amounts.Amounts | Unlogged)


def has_own_column(role: str, layout: Layout) -> bool:
    """Whether the log gives the target's, or the behavior's, probabilities."""
    own = {f"{role}_prob", f"{role}_logp"}
    if role == "behavior":
        own |= {"treatment_prob", "inverse_prob"}
    return not own.isdisjoint(layout.roles)


def check_has_density(policy: Policy, role: str) -> None:
    """Refuse such a policy where rows must be weighted by it exactly."""
    if not has_density(policy):
        raise InputError(
            "A rule picks one action, which a log of continuous actions never shows exactly. "
            f"Give the {role}'s density at each logged action."
        )


def calls_function(policy: Policy) -> bool:
    """Whether scoring runs a function or a network, whose answers are worth keeping."""
    inner = policy.policy if isinstance(policy, Unconfirmed) else policy
    if isinstance(inner, amounts.Amounts):
        return isinstance(inner.source, amounts.Computed)
    return isinstance(inner, rowwise.Function | rowwise.Network | rules.ChoiceFunction)


def _policy(form: Any, role: str, context: Context) -> Policy:
    if form is None:
        _check_own_column(role, context)
        return rowwise.OwnColumn()
    if (rule := _as_rule(form)) is not None:
        return _from_rule(rule, role, context)
    if isinstance(form, str) and (policy := _from_words(form, role, context)):
        return policy
    if _is_path(form):
        return _from_path(form, role, context.layout)
    if isinstance(form, NetworkPolicy):
        return rowwise.Network(form)
    if isinstance(form, pl.Expr):
        name = "the policy expression"
        formula = Formula.of(form, name, context, gives_labels=False)
        return unambiguous(rowwise.Function(formula, name), role, context)
    if isinstance(form, LogProb):
        return _from_logarithms(form.source, context)
    if callable(form := agents.as_stochastic(form)):
        return unambiguous(rowwise.Function(form), role, context)
    if isinstance(form, ByRow | ByState) or is_array(form) or is_numbered_pandas(form):
        return from_array(form, role, context)
    return tabulate(form, f"The {role} policy", context.layout)


def _from_logarithms(source: Any, context: Context) -> Policy:
    if isinstance(source, ByRow):
        check_in_memory(context)
        return rowwise.RowArray(source.values, in_logs=True)
    if isinstance(source, pl.Expr):
        name = "the policy expression"
        formula = Formula.of(source, name, context, gives_labels=False)
        return rowwise.Function(formula, name, in_logs=True)
    return rowwise.Function(agents.as_stochastic(source), in_logs=True)


def _as_rule(form: object) -> Rule | None:
    if isinstance(form, str) and ":" in form and split(form)[0] == "rule":
        return Rule(split(form)[1])
    return form if isinstance(form, Rule) else None


def _unwrapped(form: object) -> Any:
    return form.source if isinstance(form, Rule | LogProb) else form


def _expression_in(form: object) -> Expression | None:
    if (rule := _as_rule(form)) is not None:
        return rules.expression_of(rule.source)
    return source if isinstance(source := _unwrapped(form), pl.Expr) else None


def _from_rule(rule: Rule, role: str, context: Context) -> Policy:
    has_actions = "action" in context.layout.roles or context.continuous_actions
    if not has_actions and isinstance(context, Recorded):
        advice = "A rule's choice is compared with it: name it with --column action=NAME."
        if context.layout.action_parts and context.layout.has_plain_probabilities:
            advice += " If the actions are continuous, pass --density (density=True)."
        raise context.layout.missing("action column", advice)
    if callable(rule.source) or isinstance(rule.source, pl.Expr | str):
        return rules.computed_rule(agents.as_rule(rule.source), context)
    return rule_from_array(rule.source, role, context)


def always(action: object, name: str) -> PolicyTable:
    if (actions := keys_of([action])).null_count():
        raise InputError("Name the action after 'always:', as in always:0.")
    return PolicyTable.from_matrix(name, None, actions, np.ones((1, 1)), positional=False)


def _is_path(form: object) -> bool:
    return isinstance(form, str | os.PathLike)


def split(form: str) -> tuple[str, str]:
    kind, _, argument = form.partition(":")
    return kind.strip().lower(), argument.strip()


def _from_words(form: str, role: str, context: Context) -> Policy | None:
    kind, argument = split(form)
    if is_estimate(form):
        raise InputError(f"'estimate' cannot serve as the {role} policy here.")
    if kind in BY_SCORES and argument:
        advice = (
            f"{form!r} chooses among a request's candidates, so each needs a row. Name them with "
            "--column request=NAME, and position=NAME or shown=NAME."
        )
        raise context.layout.missing("requests", advice)
    if kind == "always" and context.continuous_actions:
        return amounts.Amounts(amounts.Constant.of(argument))
    if kind == "always":
        return always(argument, f"The {role} policy {form!r}")
    if kind == "columns" and argument:
        return rowwise.PrefixedColumns(argument)
    if kind == "choice" and argument and context.continuous_actions:
        return amounts.Amounts(amounts.Columns.of(argument, context.layout))
    if kind == "choice" and argument:
        return rules.ChoiceColumn(argument)
    if (column := context.layout.find(form)) is None:
        return None
    if Path(form).is_file():
        raise InputError(f"{form!r} is both a file and a column. For the file, write ./{form}")
    policy = rowwise.NamedColumn(column)
    roles = context.layout.roles
    if column in (*roles.get("target_prob", ()), *roles.get("behavior_prob", ())):
        return policy
    return unambiguous(policy, role, context)


def _from_path(path: Any, role: str, layout: Layout) -> Policy:
    if "://" not in str(path) and not os.access(path, os.F_OK):
        raise InputError(
            f"The {role} policy {str(path)!r} is not a file, a column of the log "
            f"({listing(layout.header)}), or one of: uniform, uniform:N, always:ACTION, "
            "columns:PREFIX, choice:COLUMN, rule:SQL."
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
        layout = context.layout
        # obp, and Vowpal Wabbit's logs with candidates, number the candidates from 0.
        by_format = layout.one_step and not layout.options.one_step
        numbered = by_format and layout.first_action == 0 and "action" in roles
        policy = rowwise.UniformOverCandidates(complete=numbered)
        return policy, (f"{subject} each row's own candidates.",)
    if not count and context.continuous_actions:
        raise InputError(
            "The log's actions are continuous, and 'uniform' does not say over what range. Give "
            f"the {role}'s density, 1 over that range, as a column or a function."
        )
    if not count:
        actions = context.actions()
        even = np.full((1, len(actions)), 1 / len(actions))
        table = PolicyTable.from_matrix("uniform", None, actions, even, positional=False)
        return table, (f"{subject} the {len(actions):,} actions in the log.",)
    if not count.isdecimal() or len(count) > _MOST_DIGITS or int(count) < 1:
        raise InputError(f"uniform:{count} needs a count of actions, as in uniform:10.")
    if "action" in roles and (seen := len(context.actions())) > int(count):
        raise InputError(f"uniform:{count} has fewer actions than the {seen:,} in the log.")
    return rowwise.UniformOver(int(count)), (f"{subject} {int(count):,} actions.",)


def _check_own_column(role: str, context: Context) -> None:
    layout = context.layout
    if not has_own_column(role, layout):
        estimate = ", or --behavior estimate" if role == "behavior" else ""
        advice = (
            f"Name one with --column {role}_prob=NAME, or give the policy with --{role}{estimate}."
        )
        if role == "behavior":
            advice += " With --features, the estimators auto and model can do without it."
        raise layout.missing(f"column of {role} probabilities", advice)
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
