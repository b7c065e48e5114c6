"""Importance sampling for reinforcement learning.

Names load on first use, so that `import offpolicy` costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from offpolicy.support import forks as _forks  # noqa: F401  (It must be there when a fork happens.)
from offpolicy.support.errors import InputError
from offpolicy.support.version import __version__

if TYPE_CHECKING:
    from offpolicy import plot, worlds
    from offpolicy.api.audit import audit
    from offpolicy.api.evaluate import compare, evaluate
    from offpolicy.api.expectation import expectation, resample
    from offpolicy.api.improve import improve
    from offpolicy.api.ratios import ratio_table, weights
    from offpolicy.api.results import Audit, Comparison, Evaluation, Expectation, Improvement
    from offpolicy.api.values import ValueTable, action_values, state_values
    from offpolicy.evaluation.records import Estimate
    from offpolicy.learning import losses, ppo
    from offpolicy.learning.collect import collect
    from offpolicy.learning.control import Control, control
    from offpolicy.log.log import Log
    from offpolicy.log.reading import read_log
    from offpolicy.policies.declared import by_row, by_state, log_prob, rule

_MODULES = {"losses": "learning.losses", "plot": "plot", "ppo": "learning.ppo", "worlds": "worlds"}
_HOMES = {
    "api.audit": ("audit",),
    "api.evaluate": ("compare", "evaluate"),
    "api.expectation": ("expectation", "resample"),
    "api.results": ("Audit", "Comparison", "Evaluation", "Expectation", "Improvement"),
    "evaluation.records": ("Estimate",),
    "api.ratios": ("ratio_table", "weights"),
    "api.values": ("ValueTable", "action_values", "state_values"),
    "learning.collect": ("collect",),
    "learning.control": ("Control", "control"),
    "api.improve": ("improve",),
    "log.log": ("Log",),
    "log.reading": ("read_log",),
    "policies.declared": ("by_row", "by_state", "log_prob", "rule"),
}

__all__ = [
    "Audit",
    "Comparison",
    "Control",
    "Estimate",
    "Evaluation",
    "Expectation",
    "Improvement",
    "InputError",
    "Log",
    "ValueTable",
    "__version__",
    "action_values",
    "audit",
    "by_row",
    "by_state",
    "collect",
    "compare",
    "control",
    "evaluate",
    "expectation",
    "improve",
    "log_prob",
    "losses",
    "plot",
    "ppo",
    "ratio_table",
    "read_log",
    "resample",
    "rule",
    "state_values",
    "weights",
    "worlds",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"offpolicy.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"offpolicy.{home}"), name)
    raise AttributeError(f"module 'offpolicy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
