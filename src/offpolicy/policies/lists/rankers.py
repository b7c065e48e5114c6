"""What a policy that goes by scores does with some requests' candidates."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offpolicy.kernels.lists import draws
from offpolicy.kernels.lists.greedy import greedy_places
from offpolicy.kernels.lists.moves import KINDS, add_standardized, move_weights
from offpolicy.kernels.lists.race import race
from offpolicy.policies.lists.requests import Requests
from offpolicy.support.arrays import Array, Flags, Floats, Ints, frozen
from offpolicy.support.errors import InputError

# exp(−x) is a float up to the first. A gap of the second between two scores decides their order.
_WIDEST_RANGE, _DECISIVE_GAP = 690.0, 40.0
# No log shows a candidate with this share of the weight of one that was drawn.
_NEVER = 1e-12


class Drawn(NamedTuple):
    """A list for each request, drawn from the target. See `draws.draw_lists`."""

    rows: Ints
    chances: Floats
    outside: Floats


@dataclass(frozen=True)
class Ranker:
    requests: Requests
    scores: Floats
    """[row], over the temperature. Minus infinity for a candidate that it never shows."""
    explore: float
    """The chance of a uniform draw, or `draws.PROPORTIONAL` for a softmax."""

    @property
    def can_show_any(self) -> bool:
        """Whether every candidate that has a score has a chance in every slot."""
        return self.explore != 0

    @cached_property
    def values(self) -> Floats:
        """As the kernels take them."""
        if self.explore != draws.PROPORTIONAL:
            return self.scores
        starts = self.requests.block.starts
        gaps, widest = np.empty(len(self.scores)), np.empty(len(starts) - 1)
        draws.below_best(self.scores, starts, gaps, widest)
        if (too_wide := widest > _WIDEST_RANGE).any():
            _narrow(gaps, self.requests, too_wide)
        return frozen(np.exp(gaps, out=gaps))

    @cached_property
    def draws(self) -> Floats:
        """The chance of each shown item, given those before it. Padded with 1."""
        found = np.ones(self.requests.filled.shape)
        draws.logged_draws(*self._arguments, self._scratch(), found)
        return found

    def check_possible(self) -> None:
        """Refuse a list that this, as the behavior policy, could not have shown."""
        if not self.draws.all():
            request, slot = np.argwhere(self.draws == 0)[0]
            raise InputError(
                f"{self.requests.log.rows.place(self.requests.row_of(request, slot))}: this "
                "candidate was shown, but the behavior policy could not have put it there: it has "
                "no score, or a lower one than another that was left. If the policy explored, give "
                "it as softmax:COLUMN or epsilon:SHARE,COLUMN."
            )

    def ranks(self) -> Floats:
        """[2, request, slot]: the chance of a better draw than the logged one, and of its like."""
        found = np.zeros((2, *self.requests.filled.shape))
        draws.logged_ranks(*self._arguments, self._scratch(), found)
        return found

    def places(self, wanted: Array | None = None, *, own_only: bool = False) -> Floats:
        """[request, l, k]: the chance that the item shown in slot l lands in slot k.

        It is left at 0 for the requests that are not `wanted`, and with `own_only` may be where
        k is not l.
        """
        count, slots = self.requests.filled.shape
        placed = np.zeros((count, slots, slots))
        if slots == 1:
            return self.draws[:, :, None]
        chosen = np.arange(count) if wanted is None else np.flatnonzero(wanted)
        if self.explore != draws.PROPORTIONAL:
            greedy_places(*self._arguments, chosen, np.empty((slots + 1, slots + 2)), placed)
            return placed
        values, _, starts, shown, lengths = self._arguments
        race(values, starts, shown, lengths, chosen, own_only, placed)
        return placed

    def draw(self, seed: int, behavior: "Ranker | None") -> Drawn:
        shape = self.requests.filled.shape
        found = Drawn(np.full(shape, -1), np.zeros((*shape, shape[1])), np.zeros(shape))
        offered, uniforms = (behavior or self)._offered(), self.requests.uniforms(seed)
        draws.draw_lists(*self._arguments, uniforms, offered, self._scratch(), *found)
        return found

    def moves_toward(self, target: "Ranker", drawn: Drawn) -> tuple[Floats, Floats]:
        """The `moves` and `open_moves` of `move_weights`. Appeal is by both policies' scores."""
        (count, slots), standing = self.requests.filled.shape, np.zeros(len(self.scores))
        add_standardized(target.scores, self.requests.block.starts, standing)
        appeal = standing.copy()
        add_standardized(self.scores, self.requests.block.starts, appeal)
        found = np.zeros((len(KINDS), 2, count, slots)), np.zeros((2, count))
        most = self.requests.block.lengths.max()
        scratch = np.empty((2, most)), np.empty(slots), np.empty((len(KINDS), 2, slots))
        move_weights(
            *self._arguments, drawn.chances, drawn.outside, appeal, standing, *scratch, *found
        )
        return found

    def _offered(self) -> Floats:
        """The scores, without those so far below all that were shown as never to be drawn."""
        if self.explore != draws.PROPORTIONAL or self.values.min() > _NEVER:
            return self.scores
        requests = self.requests
        least = self.values[requests.shown].min(axis=1, where=requests.filled, initial=1.0)
        is_buried = self.values < _NEVER * np.repeat(least, requests.block.lengths)
        return frozen(np.where(is_buried, -np.inf, self.scores))

    @property
    def _arguments(self) -> tuple[Floats, float, Ints, Ints, Ints]:
        requests = self.requests
        return self.values, self.explore, requests.block.starts, requests.shown, requests.lengths

    def _scratch(self) -> Floats:
        return np.empty(self.requests.block.lengths.max())


def _narrow(gaps: Floats, requests: Requests, too_wide: Flags) -> None:
    """In place, shorten the decisive gaps between scores, so that every weight is above 0."""
    sizes = requests.block.lengths
    rows = np.flatnonzero(np.repeat(too_wide, sizes) & (gaps > -np.inf))
    request = np.repeat(np.arange(len(sizes)), sizes)[rows]
    rows = rows[np.lexsort((-gaps[rows], request))]
    longest_gap = np.minimum(_DECISIVE_GAP, _WIDEST_RANGE / (requests.lengths[request] + 1))
    depth = np.cumsum(np.clip(-np.diff(gaps[rows], prepend=0.0), 0.0, longest_gap))
    gaps[rows] = np.maximum(depth[np.searchsorted(request, request)] - depth, -_WIDEST_RANGE)
