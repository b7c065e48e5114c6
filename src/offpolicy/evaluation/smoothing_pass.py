"""Kernels for the targets that name their continuous actions, and the models under them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from offpolicy.engines.parts import Parts
from offpolicy.estimators.approximation import Approximation
from offpolicy.estimators.gap_curve import CorrectedKernel
from offpolicy.estimators.smoothing import Kernel
from offpolicy.evaluation.cases import Case, Cases, Key
from offpolicy.evaluation.feature_pass import MOST_FITTED_ROWS
from offpolicy.evaluation.plan import Plan
from offpolicy.models.cross_fitting import TooFewToFit
from offpolicy.models.smoothing.context import ContextModel
from offpolicy.models.smoothing.extent import Extent
from offpolicy.models.smoothing.gap_sums import Gatherer
from offpolicy.models.smoothing.gaps import GapScale, typical_size
from offpolicy.scoring.kernel import draws_of
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.sums.accumulator import Totals
from offpolicy.sums.episode_sample import EpisodeSample, episode_sample
from offpolicy.support.errors import InputError
from offpolicy.support.threads import one_blas_thread

# With more numbers than this in an episode's actions, a kernel that leaves any weight is about as
# wide as the behavior itself. Where features give a model, that then answers alone.
_MOST_DIMENSIONS = 6
_SUMS = "by gap"


@dataclass(frozen=True)
class SmoothingPass:
    """It fits to a sample of episodes. One action in one step then takes a pass of its own."""

    parts: Parts
    plan: Plan

    def fit(self, cases: Cases) -> dict[Key, Approximation]:
        found: dict[Key, Approximation] = {}
        single: dict[str, ScoredLog] = {}
        for key, scored, *_ in cases.in_sample(self._sample):
            if key.target not in self.plan.smoothed:
                continue
            if self._sample.endings.longest == 1 and draws_of(scored.target).shape[1:] == (1, 1):
                single[key.target] = scored
            elif kernel := self._kernel(scored):
                found |= {key._replace(metric=name): kernel for name in scored.log.reward_names}
        features = self.plan.options.features
        corrected = self._corrected(cases, single, features)
        if features and (
            leaked := {
                k.target for k, each in corrected.items() if each.has_leaked and k.segment is None
            }
        ):
            again = self._corrected(cases, {name: single[name] for name in leaked}, ())
            corrected |= {key: replace(each, drops_features=True) for key, each in again.items()}
        return {**found, **corrected}

    def _corrected(
        self, cases: Cases, samples: Mapping[str, ScoredLog], features: tuple[str, ...]
    ) -> dict[Key, CorrectedKernel]:
        if not samples:
            return {}
        gatherers = {
            Key(None, metric, target): gatherer
            for target, scored in samples.items()
            for metric, gatherer in self._gatherers(scored, features)
        }
        by_case = cases.sum(partial(_gathered, gatherers))
        with one_blas_thread():
            return {
                key: CorrectedKernel.of(
                    gatherers[key._replace(segment=None)],
                    sums,
                    self.plan.options.bandwidth,
                    clustered=self._sample.log.clustered,
                    gives_q=self._needs_own_q,
                )
                for key, totals in by_case.items()
                if (sums := totals.by_name.get(_SUMS)) is not None and sums.count
            }

    def _gatherers(
        self, scored: ScoredLog, features: tuple[str, ...]
    ) -> Iterator[tuple[str, Gatherer]]:
        options, scale = self.plan.options, GapScale.of(scored)
        for metric, reward in scored.log.rewards.items():
            sample, context = replace(scored, reward=reward), None
            with suppress(TooFewToFit):
                context = ContextModel.fit(sample, scale, features, options.learner, options.seed)
            yield metric, Gatherer.of(sample, scale, self._extent, context)

    def _kernel(self, scored: ScoredLog) -> Kernel | None:
        """By Scott's rule: the gaps' size times n^(−1 / (4 + dimensions))."""
        options, endings = self.plan.options, self._sample.endings
        if self._needs_own_q:
            raise InputError(
                "With continuous actions of several steps, parts or draws, dr and wdr need a Q. "
                "Name the columns that describe the state with --features (features=)."
            )
        gaps = scored.log.action_vectors[:, None] - draws_of(scored.target)
        if options.bandwidth is not None:
            return Kernel(np.full(gaps.shape[2], options.bandwidth), self._extent, is_given=True)
        dimensions = gaps.shape[2] * endings.steps / endings.episodes
        needs_weights = options.q is not None or not all(e.uses_features for e in options.named)
        if options.features and dimensions > _MOST_DIMENSIONS and not needs_weights:
            return None
        sizes = np.array([typical_size(part) for part in gaps.T])
        shrinkage = endings.episodes ** (-1 / (4 + dimensions))
        return Kernel(shrinkage * sizes, self._extent, is_given=False)

    @property
    def _needs_own_q(self) -> bool:
        options = self.plan.options
        return options.requires_q and options.q is None and not options.features

    @cached_property
    def _sample(self) -> EpisodeSample:
        return episode_sample(self.parts, MOST_FITTED_ROWS, self.plan.options.seed)

    @cached_property
    def _extent(self) -> Extent:
        return Extent.of(self._sample.log.action_vectors)


def _gathered(gatherers: Mapping[Key, Gatherer], case: Case) -> Totals:
    gatherer = gatherers.get(case.key._replace(segment=None))
    return Totals({} if gatherer is None else {_SUMS: gatherer.sums(case.scored)})
