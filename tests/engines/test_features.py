"""Features in a log that is streamed, or larger than the sample that is fitted to."""

import pickle

import linear_world
import numpy as np
import polars as pl
import pytest
from engines.logs import INTERLEAVED, assert_agrees, assert_same_refusal, changed, written
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import offpolicy as op
from offpolicy.engines import sources
from offpolicy.engines.opening import open_parts
from offpolicy.engines.parts import InMemory
from offpolicy.evaluation import feature_pass, feature_states
from offpolicy.log.layout import ReadOptions
from offpolicy.models import classified_behavior as classified
from offpolicy.models.classified_behavior import classified_behavior
from offpolicy.sums.episode_sample import episode_sample

ROWS = 6000
RNG = np.random.default_rng(0)
X, WHEN = RNG.normal(size=ROWS), np.arange(ROWS) / ROWS
WARD = RNG.choice(["east", "west"], ROWS)
ESTIMATE = {"target": "always:1", "behavior": "estimate", "estimators": "wis,pdis"}
BY_NAME = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough"),
    LogisticRegression(),
)


def played(chance, **columns):
    """Action 1 is worth 1, and is taken more often where x, and so the reward, is high."""
    rng = np.random.default_rng(1)
    action = (rng.random(ROWS) < chance).astype(int)
    reward = X / 2 + action + rng.normal(size=ROWS) / 4
    return pl.DataFrame({"action": action, "reward": reward, "x": X, "ward": WARD, **columns})


STEADY = played(0.5 + 0.25 * np.tanh(X))


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 2500)
    monkeypatch.setattr(classified, "SAMPLE_ROWS", 2000)


def is_sampled(result):
    return any("fitted to a sample of 2,00" in note for note in result.notes)


@pytest.mark.parametrize("learner", [None, BY_NAME], ids=["boosting", "pipeline"])
def test_a_sample_serves_the_whole_log(tmp_path, learner):
    log = written(tmp_path, STEADY, 2, ".csv")
    found, _ = assert_agrees(log, features="x,ward", learner=learner, **ESTIMATE)
    assert is_sampled(found) and found.steps == ROWS
    assert STEADY.filter(action=1)["reward"].mean() > 1.1
    assert found.value == pytest.approx(1, abs=0.05)
    assert found.interval[0] < 1 < found.interval[1]


@pytest.mark.parametrize("sample_rows", [2000, ROWS])
def test_time_steps_and_clusters(tmp_path, monkeypatch, sample_rows):
    monkeypatch.setattr(classified, "SAMPLE_ROWS", sample_rows)
    episode, step = np.divmod(np.arange(ROWS), 2)
    days = pl.Series(np.datetime64("2024-03-01") + (WHEN * 60).astype("timedelta64[D]"))
    log = played(
        0.1 + 0.5 * WHEN + 0.2 * step + 0.1 * (X > 0),
        episode=episode,
        step=step,
        time=days.dt.strftime("%d/%m/%Y"),
        cluster=episode % 700,
        sample_weight=episode % 9,
    )
    paths = written(tmp_path, log.sample(fraction=1, shuffle=True, seed=0), 2)
    found, _ = assert_agrees(paths, features="x", learner=LogisticRegression(), **ESTIMATE)
    assert is_sampled(found) == (sample_rows < ROWS)
    assert sum("estimate follows" in note for note in found.notes) == 2


def test_a_part_gets_the_probabilities_that_were_held_out(monkeypatch):
    monkeypatch.setattr(classified, "SAMPLE_ROWS", ROWS)
    log = op.read_log(played(0.1 + 0.5 * WHEN + 0.2 * (X > 0), time=WHEN))
    arguments = log.actions.seen, ["x"], None, 0
    held_out = classified_behavior(InMemory(log), *arguments)
    with open_parts(log, ReadOptions(engine="stream")) as parts:
        portable = pickle.loads(pickle.dumps(classified_behavior(parts, *arguments)))
    assert portable.clocks == held_out.clocks == ("time",)
    part = log.take(np.arange(5, ROWS, 7))
    for each in (lambda fits: fits.policy), (lambda fits: fits.refits[1]):
        found, expected = (
            each(fits).score(part, behavior=True).logged(slice(None))
            for fits in (portable, held_out)
        )
        assert found == pytest.approx(expected, rel=1e-12)


def test_what_only_the_rest_of_the_log_holds():
    """An action that no sample has, and another before the launch that the samples show."""
    log = played(0.5 * (WHEN > 0.5), time=WHEN)
    log = changed(changed(log, 10, action=1), 20, action=2)
    options = {**ESTIMATE, "target": "always:0", "learner": LogisticRegression()}
    assert not {10, 20} & {*episode_sample(InMemory(op.read_log(log)), 2000, 0).episodes}
    found, _ = assert_agrees(log, features="x", **options)
    assert found.value == pytest.approx(0, abs=0.05)


def test_a_column_left_out_is_named():
    log = STEADY.with_columns(noise=X[::-1])
    found, expected = assert_agrees(log, features="noise", learner=LogisticRegression(), **ESTIMATE)
    assert found.reasons == expected.reasons
    assert "The column 'x' predicts both" in found.reasons[0]


def test_text_among_numbers_outside_the_sample(tmp_path):
    log = changed(STEADY.with_columns(pl.col("x").cast(str)), 10, x="high")
    message = r"line 12, column 'x': 'high' is not a number"
    assert_same_refusal(written(tmp_path, log, 1, ".csv"), message, features="x", **ESTIMATE)


@pytest.mark.parametrize(
    "action, features, message",
    [
        (X, None, "are continuous, and a behavior policy can be estimated only for"),
        (X, "x", "are continuous, and a behavior policy can be estimated only for"),
        (np.arange(ROWS) % 3000, "x", "from features for 3,000 actions: the limit is 200"),
    ],
)
def test_actions_that_cannot_be_classified(action, features, message):
    log = STEADY.with_columns(action=action, target_logp=-1.0)
    assert_same_refusal(log, message, **{**ESTIMATE, "target": None}, features=features)


WITHOUT_STATES = INTERLEAVED.with_columns(
    x=pl.col("state") // 2 / 7, odd=(pl.col("state") % 2).cast(str).cast(pl.Categorical)
).drop("state")


@pytest.mark.parametrize("behavior", [None, "estimate"])
def test_features_serve_as_states(tmp_path, monkeypatch, behavior):
    monkeypatch.setattr(sources, "BATCH_ROWS", 500)
    options = {"target": "uniform", "behavior": behavior, "estimators": "mis,wis"}
    found, _ = assert_agrees(written(tmp_path, WITHOUT_STATES, 3), features="x,odd", **options)
    assert any("only 6 different values" in note for note in found.notes)
    assert found.value == pytest.approx(op.evaluate(INTERLEAVED, **options).value)


@pytest.mark.parametrize("fault", ["a late gap", "too many"])
def test_or_in_no_engine(monkeypatch, fault):
    monkeypatch.setattr(sources, "BATCH_ROWS", 500)
    log = changed(WITHOUT_STATES, 2000, x=np.nan if fault == "a late gap" else 9.0)
    monkeypatch.setattr(feature_states, "_MOST_STATES", 6 if fault == "too many" else 99)
    found, _ = assert_agrees(log, "uniform", features="x,odd", estimators="wis")
    assert not any("serve as states" in note for note in found.notes)


@pytest.mark.parametrize(
    ("steps", "learner"),
    [(20, None), (20, Ridge()), (1, None)],
    ids=["built in", "own", "one step"],
)
def test_q_is_fitted_to_a_sample_and_applied_to_every_part(tmp_path, monkeypatch, steps, learner):
    monkeypatch.setattr(feature_pass, "MOST_FITTED_ROWS", 2000)
    log = written(tmp_path, linear_world.log(ROWS // steps, steps), 2)
    streamed, held = (
        op.evaluate(log, (0.3, 0.7), features="x", learner=learner, engine=engine)
        for engine in ("stream", "memory")
    )
    assert is_sampled(streamed)
    for name, estimate in held.estimates.items():  # The built-in Q is in single precision.
        assert streamed.estimates[name].interval == pytest.approx(estimate.interval, rel=1e-5)
    low, high = streamed.estimates["wdr"].interval
    assert low < linear_world.value(0.7, steps) < high
