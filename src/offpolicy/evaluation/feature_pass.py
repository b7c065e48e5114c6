"""Q fitted to features: on a sample of whole episodes, for every segment, reward and target."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from offpolicy.engines.parts import Parts
from offpolicy.evaluation.cases import Cases, Key
from offpolicy.evaluation.model_pass import incomplete_target
from offpolicy.evaluation.plan import Plan
from offpolicy.evaluation.segments import Segment, segments
from offpolicy.models.cross_fitting import TooFewToFit
from offpolicy.models.fitted.fitter import Fitter, Settings
from offpolicy.models.fitted.model import FittedModel
from offpolicy.models.row_weights import refuse_counts
from offpolicy.scoring.scored_log import ScoredLog
from offpolicy.sums.endings import Endings
from offpolicy.sums.episode_sample import EpisodeSample, episode_sample
from offpolicy.support.arrays import Floats

# More rows make the fit steadier, and take time and memory in proportion.
MOST_FITTED_ROWS = 100_000
# Larger ratios are cut to this, so that their squares are floats.
_LARGEST_RATIO = 1e100


@dataclass(frozen=True)
class FeaturePass:
    """It draws the sample once, and keeps what the targets share."""

    parts: Parts
    plan: Plan
    _fitters: dict[Key, Fitter] = field(default_factory=dict)

    def fit(self, cases: Cases) -> dict[Key, FittedModel]:
        """A case with too few episodes to fit anything to gets no model."""
        fitted: dict[Key, FittedModel] = {}
        options = self.plan.options
        if self.plan.weighs_groups and not options.requires_fit and options.learner is None:
            return fitted  # The model of items takes the features, and asks no item one by one.
        for key, scored, *_ in cases.in_sample(self._sample):
            for segment in self._segments:
                own = scored if segment.episodes is None else scored.take(segment.episodes)
                for metric, model in self._of_segment(segment, own):
                    fitted[Key(segment.label, metric, key.target)] = model
        return fitted

    def _of_segment(self, segment: Segment, scored: ScoredLog) -> Iterator[tuple[str, FittedModel]]:
        ratios, sample, log = _ratios(scored), self._sample, segment.log
        endings, is_whole = sample.endings, segment.label is None
        if not is_whole:  # Its episodes may have a time limit of their own.
            endings = Endings.of(np.diff(log.starts), log.endings)
        is_needed = self.plan.options.requires_fit or ratios is None
        for metric, reward in log.rewards.items():
            fitter = Fitter(log, reward, endings, self._settings)
            if len(self.plan.targets) > 1:
                fitter = self._fitters.setdefault(Key(segment.label, metric, ""), fitter)
            try:
                model = fitter.fit(scored.target, ratios)
            except TooFewToFit:
                if is_whole and is_needed:
                    raise
                return
            if model is not None:
                rows = None if sample.is_whole else log.steps
                yield metric, replace(model, sampled_rows=rows)
            elif is_needed:
                raise incomplete_target()

    @cached_property
    def _sample(self) -> EpisodeSample:
        sample = episode_sample(self.parts, MOST_FITTED_ROWS, self.plan.options.seed)
        refuse_counts(sample.log, "Fitting to features")
        return sample

    @cached_property
    def _segments(self) -> list[Segment]:
        return segments(self._sample.log, self.plan.options.by)

    @cached_property
    def _settings(self) -> Settings:
        options = self.plan.options
        return Settings(
            options.features,
            options.learner,
            self.plan.by_time,
            self.parts.continuous_actions,
            options.gamma,
            options.seed,
            in_place=self._sample.log is self.parts.whole_log() and options.by is None,
        )


def _ratios(scored: ScoredLog) -> Floats | None:
    return scored.plain_ratios(_LARGEST_RATIO) if scored.has_ratios else None
