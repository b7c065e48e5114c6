"""Importance sampling for reinforcement learning.

Names load on first use, so that `import offpolicy` costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from offpolicy.support.errors import InputError

if TYPE_CHECKING:
    pass

__version__ = "0.1.0"

_HOMES: dict[str, str] = {}

__all__ = ["InputError"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"offpolicy.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'offpolicy' has no attribute {name!r}")
