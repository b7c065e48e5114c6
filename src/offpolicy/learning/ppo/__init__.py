"""Proximal policy optimization: `train` a policy, and `load_policy` one that was saved.

Nothing heavy is imported until one of them is used.
"""

from typing import TYPE_CHECKING, Any

from offpolicy.learning.ppo.api import train
from offpolicy.learning.ppo.results import QUANTILES, Training, Update
from offpolicy.learning.ppo.settings import Settings

if TYPE_CHECKING:
    from offpolicy.policies.checkpoint import load_policy

__all__ = ["QUANTILES", "Settings", "Training", "Update", "load_policy", "train"]


def __getattr__(name: str) -> Any:
    if name == "load_policy":
        from offpolicy.policies.checkpoint import load_policy

        return load_policy
    raise AttributeError(f"module 'offpolicy.ppo' has no attribute {name!r}")
