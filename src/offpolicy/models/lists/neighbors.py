"""A slot's reward from its own item's guess and the other slots': the list model's second stage."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.models.lists.linear import Link, fit_linear, standard_errors
from offpolicy.scoring.lists.weightings import for_slots
from offpolicy.support.arrays import Flags, Floats, Ints, divide

# How much of a list a model sees, as the number of `terms` that it uses.
OWN, ABOVE, ALL = "own", "above", "all"
_TERMS_SEEN = {OWN: 3, ABOVE: 5, ALL: 7}
_OF_NEIGHBORS = slice(_TERMS_SEEN[OWN], None)
# The prior's precision for each term: in the fit of all slots, and for a slot's difference from it.
_POOLED_PRECISION, _SLOT_PRECISION = 1.0, 100.0
_LEVEL_PRECISION = 0.1


class Described(NamedTuple):
    """A list for each request, by what the first stage makes of its items."""

    guesses: Floats
    """[request, slot]."""
    features: Floats
    """[request, slot, feature], standardized."""
    pool: Floats
    """[request]: the mean linear guess over all candidates. Lists from good pools earn more for
    reasons that a change of list leaves alone, and this keeps those from passing for neighbors'."""
    filled: Flags


@dataclass(frozen=True)
class SlotModel:
    link: Link
    prominence: Floats
    """[slot]: how far an item there weighs on the others."""
    scale: Floats
    """[term]."""
    coefficients: dict[str, Floats]
    """[slot, term], by what the model sees."""

    @staticmethod
    def of(lists: Described, rewards: Floats, weights: Floats) -> "SlotModel":
        filled = lists.filled
        link = Link.of(rewards[filled])
        sizes = divide(np.abs(rewards).sum(axis=0), filled.sum(axis=0))
        prominence = divide(sizes, sizes.mean(), 1.0)
        terms = _terms(lists, link, prominence)
        scale = np.ones(terms.shape[2])
        scale[_OF_NEIGHBORS] = divide(1.0, terms[filled][:, _OF_NEIGHBORS].std(axis=0))
        terms *= scale
        fits = {
            seen: _by_slot(link, terms[:, :, :count], rewards, filled, weights)
            for seen, count in _TERMS_SEEN.items()
        }
        return SlotModel(link, prominence, scale, fits)

    def terms(self, lists: Described) -> Floats:
        """[request, slot, term]."""
        prominence = for_slots(self.prominence, lists.filled.shape[1])
        return _terms(lists, self.link, prominence) * self.scale

    def predict(self, terms: Floats, seen: str) -> Floats:
        own = for_slots(self.coefficients[seen], terms.shape[1])
        return self.link.mean(np.einsum("rkt,kt->rk", terms[:, :, : own.shape[1]], own))

    def neighbors_errors(
        self, lists: Described, rewards: Floats, weights: Floats, group: Ints
    ) -> float:
        """By how many standard errors the other slots' guesses bear on a reward, above or below.

        Unlike a test by the behavior's own draws, it can be misled by what the features lack.
        """
        x, y, own, found = _pooled(self.link, self.terms(lists), rewards, lists.filled, weights)
        errors = standard_errors(self.link, x, y, own, found, group[np.nonzero(lists.filled)[0]])
        of_guesses = np.array([_TERMS_SEEN[OWN], _TERMS_SEEN[ABOVE]]) - _TERMS_SEEN[ALL]
        return float(np.abs(divide(found, errors)[of_guesses]).max())

    def shift_toward(self, lists: Described, ratios: Floats) -> Floats:
        """[slot, term]: how the neighbors' terms differ under a target that only weights show.

        `ratios` are each slot's, times the sample weights. Likeness stays as it was logged.
        """
        ratios = ratios * lists.filled
        guesses = _as_neighbors(lists, self.link, self.prominence)
        of_target = divide((ratios * guesses).sum(axis=0), ratios.sum(axis=0))
        gaps = (of_target * lists.filled - guesses)[:, :, None]
        shift = np.zeros((len(of_target), len(self.scale)))
        for seen, side in zip((OWN, ABOVE), _above_and_below(gaps), strict=True):
            shift[:, _TERMS_SEEN[seen]] = divide((ratios * side[:, :, 0]).sum(0), ratios.sum(0))
        return shift * self.scale


def _terms(lists: Described, link: Link, prominence: Floats) -> Floats:
    """1, the pool and the own guess; then above and below, the guesses' sum and the likeness."""
    filled = lists.filled
    terms = [np.ones(filled.shape), lists.pool[:, None] * filled, link.predictor(lists.guesses)]
    features = lists.features * filled[:, :, None]
    guesses = _as_neighbors(lists, link, prominence)[:, :, None]
    squares = np.einsum("rkf,rkf->rk", features, features)
    # Squared distances, so that what all of a list's items share, such as the user, drops out.
    for summed, others in zip(_above_and_below(guesses), _sides(filled.shape[1]), strict=True):
        counts = filled @ others
        products = np.einsum("rkf,rkf->rk", features, others.T @ features)
        distances = counts * squares + squares @ others - 2 * products
        terms += [summed[:, :, 0], distances]
    return np.stack(terms, axis=2)


def _as_neighbors(lists: Described, link: Link, prominence: Floats) -> Floats:
    return np.asarray(np.clip(lists.guesses, link.low, link.high) * prominence * lists.filled)


def _sides(slots: int) -> tuple[Floats, Floats]:
    """[j, k]: 1 if slot j is above slot k; and if it is below."""
    below = np.tri(slots, k=-1)
    return below.T, below


def _above_and_below(values: Floats) -> list[Floats]:
    return [side.T @ values for side in _sides(values.shape[1])]


class _Pooled(NamedTuple):
    x: Floats
    y: Floats
    weights: Floats
    coefficients: Floats
    """Each slot's level, then the slopes."""


def _pooled(link: Link, terms: Floats, rewards: Floats, filled: Flags, weights: Floats) -> _Pooled:
    slots, count = terms.shape[1:]
    request, slot = np.nonzero(filled)
    rows = np.hstack([np.eye(slots)[slot], terms[filled][:, 1:]]), rewards[filled], weights[request]
    precision = np.repeat([_LEVEL_PRECISION, _POOLED_PRECISION], [slots, count - 1])
    return _Pooled(*rows, fit_linear(link, *rows, precision, 0 * precision))


def _by_slot(link: Link, terms: Floats, rewards: Floats, filled: Flags, weights: Floats) -> Floats:
    """Each slot has its own level, and slopes that are shrunk toward those of all slots."""
    slots, count = terms.shape[1:]
    pooled = _pooled(link, terms, rewards, filled, weights).coefficients
    precision = np.repeat([_LEVEL_PRECISION, _SLOT_PRECISION], [1, count - 1])
    found = np.empty((slots, count))
    for k, rows in enumerate(filled.T):
        prior = np.append(pooled[k], pooled[slots:])
        found[k] = fit_linear(
            link, terms[rows, k], rewards[rows, k], weights[rows], precision, prior
        )
    return found


@dataclass(frozen=True)
class OutcomeModel:
    """A request's one reward, from its slots' guesses. That which sees one slot at a time adds."""

    links: dict[str, Link]
    slots: int
    coefficients: dict[str, Floats]

    @staticmethod
    def of(lists: Described, outcomes: Floats, weights: Floats) -> "OutcomeModel":
        link = Link.of(outcomes[:, 0])
        adding = Link("identity", link.low, link.high, link.center, link.spread)
        model = OutcomeModel({OWN: adding, ABOVE: link, ALL: link}, lists.filled.shape[1], {})
        terms = model.terms(lists)[:, 0]
        for seen, own in model.links.items():
            x = terms[:, :-1] if seen == OWN else terms
            precision = np.full(x.shape[1], _POOLED_PRECISION)
            found = fit_linear(own, x, outcomes[:, 0], weights, precision, 0 * precision)
            model.coefficients[seen] = found
        return model

    def terms(self, lists: Described) -> Floats:
        """[request, 1, term]: 1 and the pool; each slot's presence and guess; their sum squared."""
        own = self.links[ALL].predictor(lists.guesses) * lists.filled
        into_slots = for_slots(np.eye(self.slots), own.shape[1])
        columns = [np.ones(len(own)), lists.pool, lists.filled @ into_slots, own @ into_slots]
        return np.column_stack([*columns, np.square(own.sum(axis=1))])[:, None]

    def predict(self, terms: Floats, seen: str) -> Floats:
        own = self.coefficients[seen]
        return self.links[seen].mean(terms[:, :, : len(own)] @ own)
