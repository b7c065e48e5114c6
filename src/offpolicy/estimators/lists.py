"""The estimators for lists: five ways to weight a slot, each in three forms."""

from dataclasses import dataclass
from typing import Literal

from offpolicy.estimators.direct import MODEL
from offpolicy.estimators.estimator import RIGHT_PROBABILITIES, Description
from offpolicy.scoring.lists.names import (
    CASCADE,
    PER_SLOT,
    POSITION_BASED,
    PSEUDO_INVERSE,
    WHOLE_LIST,
)

Form = Literal["ordinary", "weighted", "doubly robust"]


@dataclass(frozen=True, kw_only=True)
class ListEstimator(Description):
    weighting: str
    """The name of the ordinary estimator that has the same weights."""
    form: Form


def _forms(name: str, title: str, depends: str, *other_names: str) -> list[ListEstimator]:
    assumption = f"{RIGHT_PROBABILITIES} {depends}".strip()
    forms: dict[Form, tuple[str, str, tuple[str, ...]]] = {
        "ordinary": (name, title, other_names),
        "weighted": (f"{name}_sn", f"self-normalized {title}", ()),
        "doubly robust": (f"{name}_dr", f"doubly robust {title}", ()),
    }
    return [
        ListEstimator(
            name=own,
            title=words,
            other_names=others,
            assumption=assumption,
            weighting=name,
            form=form,
        )
        for form, (own, words, others) in forms.items()
    ]


LIST_ESTIMATORS = [
    *_forms(WHOLE_LIST, "sampling of whole lists", ""),
    *_forms(
        CASCADE,
        "cascade sampling",
        "A slot's reward depends on its own item and those before it.",
        "rips",
    ),
    *_forms(
        PER_SLOT, "per-slot sampling", "A slot's reward depends on its own item and slot.", "iips"
    ),
    *_forms(
        POSITION_BASED,
        "position-based sampling",
        "A slot's reward is that of its item, times a factor for the slot.",
        "pbm",
    ),
    *_forms(
        PSEUDO_INVERSE,
        "pseudo-inverse sampling",
        "A request's reward is a sum of unseen terms, one for each slot and its item.",
    ),
]

LIST_MODEL = Description(
    name=MODEL.name,
    title="a model of the whole list",
    assumption="A slot's reward depends on the other slots only through how attractive their items "
    "are, and how like its own, as the features show.",
)


def list_estimator(weighting: str, form: Form) -> ListEstimator:
    return next(e for e in LIST_ESTIMATORS if (e.weighting, e.form) == (weighting, form))
