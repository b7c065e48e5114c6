"""Some requests under both policies: their ratios of each kind, each worked out when first used."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.kernels.counts import LARGEST_RATIO
from offpolicy.policies.lists.forms import DRAW, LIST, SLOT, Given
from offpolicy.policies.lists.rankers import Drawn, Ranker
from offpolicy.policies.lists.requests import Requests
from offpolicy.support.arrays import Array, Floats, divide


@dataclass(frozen=True)
class ScoredLists:
    requests: Requests
    target: Ranker | Given
    behavior: Ranker | Given
    seed: int
    needs_places: bool = False
    """Whether `places` will be asked for, so that `slot_ratios` had best share its work."""

    def has(self, kind: str) -> bool:
        return all(_gives(each, kind) for each in (self.target, self.behavior))

    @cached_property
    def draw_ratios(self) -> Floats:
        """[request, slot]: of each item, given those before it."""
        return _ratios(_of_kind(self.target, DRAW), _of_kind(self.behavior, DRAW))

    @cached_property
    def list_ratios(self) -> Floats:
        """[request, 1]."""
        if self.has(DRAW) and not (_is_given(self.target) and _is_given(self.behavior)):
            return running_products(self.draw_ratios)[:, -1:]
        return _ratios(_of_kind(self.target, LIST), _of_kind(self.behavior, LIST))

    @cached_property
    def slot_ratios(self) -> Floats:
        """[request, slot]: of each item in its slot, whatever the others."""
        if self.needs_places:
            target, behavior = map(_in_own_slots, self.places)
        else:
            target = _of_kind(self.target, SLOT)
            behavior = _of_kind(self.behavior, SLOT, some(target * self.requests.filled))
        return np.where(self.requests.filled, _ratios(target, behavior), 1.0)

    @cached_property
    def places(self) -> tuple[Floats, Floats]:
        """The target's and the behavior's `Ranker.places`, wherever the target's are not all 0."""
        assert self.rankers is not None
        target = self.rankers[0].places()
        return target, self.rankers[1].places(some(target))

    @cached_property
    def drawn(self) -> Drawn | None:
        """None unless the target goes by scores."""
        if not isinstance(self.target, Ranker):
            return None
        return self.target.draw(self.seed, self.rankers[1] if self.rankers else None)

    @property
    def rankers(self) -> tuple[Ranker, Ranker] | None:
        """The target and the behavior, if both go by scores."""
        if isinstance(self.target, Ranker) and isinstance(self.behavior, Ranker):
            return self.target, self.behavior
        return None

    @property
    def knows_support(self) -> bool:
        """Whether the behavior can show any list of the candidates that it has scores for."""
        return self.rankers is not None and self.rankers[1].can_show_any


def running_products(ratios: Floats) -> Floats:
    """Along each list, cut to the largest ratio."""
    products = np.array(ratios, order="F")
    for slot in range(1, ratios.shape[1]):
        np.minimum(products[:, slot] * products[:, slot - 1], LARGEST_RATIO, out=products[:, slot])
    return products


def some(values: Floats) -> Array:
    """For each request, whether any of its numbers is other than 0."""
    return np.asarray(np.einsum("rk->r", np.abs(values).reshape(len(values), -1)) > 0)


def _gives(policy: Ranker | Given, kind: str) -> bool:
    return isinstance(policy, Ranker) or kind in policy or (kind == LIST and DRAW in policy)


def _is_given(policy: Ranker | Given) -> bool:
    """Whether a column has the probability of its whole list."""
    return not isinstance(policy, Ranker) and LIST in policy


def _of_kind(policy: Ranker | Given, kind: str, wanted: Array | None = None) -> Floats:
    if kind == LIST and not _is_given(policy):
        return np.asarray(_of_kind(policy, DRAW).prod(axis=1, keepdims=True))
    if not isinstance(policy, Ranker):
        return policy[kind][:, :1] if kind == LIST else policy[kind]
    return policy.draws if kind == DRAW else _in_own_slots(policy.places(wanted, own_only=True))


def _in_own_slots(places: Floats) -> Floats:
    return np.diagonal(places, axis1=1, axis2=2)


def _ratios(target: Floats, behavior: Floats) -> Floats:
    return np.minimum(divide(target, behavior), LARGEST_RATIO)
