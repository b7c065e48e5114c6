"""Where a result came from: how the log was read, and what is needed to repeat the run."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from offpolicy.engines.parts import InMemory, Parts
from offpolicy.evaluation.cases import Key
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.records import ANY_COLUMN, Inputs, Provenance
from offpolicy.log.layout import Layout
from offpolicy.policies.forms import columns_read
from offpolicy.support.version import __version__

_OTHER_COLUMNS = {"behavior": ("treatment_prob", "inverse_prob")}


def provenance(key: Key, parts: Parts, plan: Plan, target: Any, behavior: Any) -> Provenance:
    """`target` and `behavior` are as the user gave them."""
    layout, inputs = parts.layout, None
    if isinstance(parts, InMemory) and key.segment is None:
        inputs = Inputs(parts.log, plan.targets[key.target], plan.behavior, key.metric)
    return replace(
        of_run(layout, plan.options, target, behavior),
        notes=plan.notes[key.target],
        estimated_behavior=plan.estimated,
        doubts=plan.doubts.get(key.metric, ()),
        inputs=inputs,
    )


def of_run(layout: Layout, options: Options, target: Any, behavior: Any) -> Provenance:
    """The part that the call and the log's header settle."""
    columns, unused = columns_used(layout, options, {"target": target, "behavior": behavior})
    run = {**recipe(layout, behavior, options), "target": _described(target)}
    return Provenance(columns=columns, unused_columns=unused, skipped=layout.skipped, run=run)


def columns_used(
    layout: Layout, options: Options, policies: Mapping[str, Any]
) -> tuple[dict[str, list[str]], list[str]]:
    """The log's columns by their role, those of options and policies included; and the rest."""
    used = {role: list(names) for role, names in layout.roles_played().items()}
    used.setdefault("action", list(layout.action_parts))
    used["features"] = [layout.find(name) or name for name in options.features]
    used["by"] = [layout.find(options.by) or options.by] if options.by else []
    for role, form in policies.items():
        if form is None:
            continue
        # Its own column gives way to a policy that is given.
        for own in (f"{role}_prob", f"{role}_logp", *_OTHER_COLUMNS.get(role, ())):
            used.pop(own, None)
        names = columns_read(form, layout)
        used[role] = [ANY_COLUMN] if names is None else names
    played = {name for names in used.values() for name in names}
    unused = [name for name in layout.header if name not in played]
    return {role: names for role, names in used.items() if names}, unused


def recipe(layout: Layout, behavior: Any, options: Options) -> dict[str, Any]:
    """What is needed to repeat a run, but for its target."""
    reading = layout.options
    given = {
        "behavior": _described(behavior),
        "columns": dict(reading.columns or {}),
        "estimators": tuple(each.name for each in options.estimators or ()),
        "return_range": options.return_range,
        "by": options.by,
        "features": options.features,
        "learner": _described(options.learner),
        "q": _described(options.q),
        "mean_range": options.mean_range,
        "monitor": options.monitor,
        "bandwidth": options.bandwidth,
        "items": _described(options.items),
        "estimated_propensities": options.estimated_propensities,
        "format": reading.format,
        "encoding": reading.encoding,
        "density": reading.density,
        "one_step": reading.one_step,
        "episode_ids": reading.episode_ids,
    }
    files = [_described(name) for name, _, _ in layout.files]
    chosen = {name: value for name, value in given.items() if value}
    return {"version": __version__, "files": files, "seed": options.seed, **chosen}


def _described(form: Any) -> str | None:
    if form is None:
        return None
    if not isinstance(form, str | os.PathLike):
        return f"<{type(form).__name__}>"
    # An address may carry a password before its host, or a key after the question mark.
    return re.sub(r"://(?:[^/@]*:[^/@]*@)?([^?]*).*", r"://\1", os.fspath(form))
