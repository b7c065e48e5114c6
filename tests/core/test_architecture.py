"""What docs/architecture.md promises of the way from sums to results."""

import copy
import inspect
import pickle
import re
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from pytest import approx

import offpolicy as op
from offpolicy.cli.main import main
from offpolicy.engines import sources
from offpolicy.engines.parts import InMemory
from offpolicy.estimators import catalog
from offpolicy.evaluation.cases import scored_cases
from offpolicy.evaluation.main_pass import Fits, sum_case
from offpolicy.evaluation.model_pass import fit_models, wanted_models
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.plan import make_plan

DOCS = Path(__file__).parents[2] / "docs"
NAMES = [each.name for each in catalog.descriptions()]


@pytest.fixture
def clipped(monkeypatch):
    """The manual's new estimator: its one file is run, and its one line added."""
    section = (DOCS / "architecture.md").read_text("utf-8").split("## Add an estimator")[1]
    file = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], file)
    monkeypatch.setattr(catalog, "ESTIMATORS", [*catalog.ESTIMATORS, file["CLIPPED"]])


@pytest.mark.parametrize("engine", ["memory", "stream"])
def test_a_new_estimator_with_a_new_sum_is_one_file(clipped, world, log, engine, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 400)
    first = op.weights(log, "always:0").filter(step=0)
    assert first["weight_to_go"].max() > 10
    exact = (first["weight_to_go"].clip(upper_bound=10) * first["return"]).mean()
    result = op.evaluate(log, "always:0", estimators="CIPS", engine=engine)
    assert (result.estimator, result.value) == ("clipped", approx(exact))
    assert result.interval[0] < exact < result.interval[1]


def test_a_new_estimator_reaches_help_messages_and_reports(clipped, log, tmp_path):
    assert (
        "clipped, cips: clipped importance sampling"
        in CliRunner().invoke(main, "estimators").stdout
    )
    with pytest.raises(op.InputError, match=r"clipped \(cips\)"):
        op.evaluate(log, "uniform", estimators="unheard of")
    page = op.evaluate(log, "uniform", estimators="clipped").report(tmp_path / "report.html")
    assert "Weights above 10 are rare" in page.read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "ours"),
    {
        **{"ips": "ois", "IPW": "ois", "SNIPS": "wis", "snipw": "wis"},
        **{"DM": "model", "fqe": "model", "AIPW": "dr", "sndr": "wdr"},
    }.items(),
)
def test_the_fields_names(world, log, name, ours):
    result = op.evaluate(log, world.policy, estimators=[name, ours])
    assert [result.estimator] == list(result.estimates) == [ours]


def test_value_tables_take_the_fields_names(world, log):
    tables = [op.state_values(log, world.policy, estimator=name) for name in ("IPS", "ois")]
    assert tables[0].equals(tables[1])


def test_the_manual_names_every_estimator():
    page = (DOCS / "estimators.md").read_text("utf-8")
    for each in catalog.descriptions():
        assert all(f"`{name}`" in page for name in (each.name, *each.other_names))
    page = (DOCS / "lists.md").read_text("utf-8")
    for each in (each for each in catalog.LIST_ESTIMATORS if each.form == "ordinary"):
        assert all(f"`{name}`" in page for name in (each.name, *each.other_names))


def numbers_in(value):
    """Every array and number that a sum holds."""
    if is_dataclass(value) and not isinstance(value, type):
        return numbers_in([getattr(value, each.name) for each in fields(value)])
    if isinstance(value, dict):
        return numbers_in(list(value.values()))
    if isinstance(value, list | tuple):
        return [number for each in value for number in numbers_in(each)]
    return np.ravel(value).tolist() if isinstance(value, np.ndarray | float | int) else []


def test_merges_change_neither_operand_and_drop_nothing(world, log):
    options = Options.checked(estimators=NAMES, return_range=(0, 99), guaranteed=True)
    parts, plan = make_plan(InMemory(op.read_log(log)), {"": world.policy}, None, options)
    plan = pickle.loads(pickle.dumps(replace(plan, refits=(plan.behavior,))))
    cases = next(scored_cases(parts, plan))
    models = fit_models(cases, pickle.loads(pickle.dumps(wanted_models(plan, parts.layout))), 1.0)

    def sums_of(half):
        own = next(scored_cases(InMemory(op.read_log(half)), plan))
        return own.sum(lambda case: sum_case(options, Fits(models), case)).popitem()[1]

    is_long = pl.len().over("episode") > 3
    short, long = sums_of(log.filter(~is_long)), sums_of(log.filter(is_long))
    before = numbers_in(copy.deepcopy([short, long]))
    for both in (short + long, long + short):
        assert both.totals.by_name.keys() == long.totals.by_name.keys()
        assert len(both.refits) == 1 and both.estimators == long.estimators
    np.testing.assert_equal(numbers_in([short, long]), before)


@pytest.mark.parametrize("engine", ["memory", "stream"])
@pytest.mark.parametrize("role", ["target", "behavior"])
def test_a_policy_function_is_called_once_for_a_row(world, log, role, engine, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 400)
    asked, matrix = [], getattr(world, role)

    def policy(rows):
        asked.append(rows.height)
        return matrix[rows["state"].to_numpy()]

    log = log.with_columns(
        region=pl.col("episode") % 3,
        terminated=pl.col("episode").is_last_distinct() & (pl.col("episode") % 50 > 0),
    )
    options = {"target": world.target, "by": "region", "engine": engine}
    result = op.evaluate(log, **{**options, role: policy})
    assert sum(asked) == log.height
    assert "model" in result.estimates and result.unfinished
    for label, segment in op.evaluate(log, **options).segments.items():
        assert result.segments[label].estimates["wdr"].value == approx(
            segment.estimates["wdr"].value
        )


@pytest.mark.parametrize(
    "name", [n for n in op.__all__ if callable(getattr(op, n)) and n != "InputError"]
)
def test_public_functions_spell_out_their_options(name):
    kinds = {each.kind for each in inspect.signature(getattr(op, name)).parameters.values()}
    assert inspect.Parameter.VAR_KEYWORD not in kinds


@pytest.mark.parametrize("rewards", ["clicks", "sales"])
def test_the_same_rows_get_the_same_interval_from_every_function(rewards):
    rng = np.random.default_rng(0)
    log_weights = 0.5 * rng.normal(size=60) - 0.125
    reward = rng.random(60) < 0.2 if rewards == "clicks" else rng.lognormal(size=60)
    zeros = np.zeros(60, np.int64)
    log = {"state": zeros, "reward": reward, "target_logp": log_weights, "behavior_logp": zeros}
    interval = op.evaluate(log, estimators="wis").interval
    plain = op.expectation(reward, log_p=log_weights, log_q=zeros, self_normalize=True)
    assert plain.interval == approx(interval, abs=1e-12)
    row = op.state_values(log).select("low", "high").row(0)
    assert row == approx(interval, abs=0.1 * np.ptp(interval))


def test_results_say_which_column_played_which_role(world, log, tmp_path):
    log = log.rename({"reward": "click"}).with_columns(new=0.3, note=pl.lit("x"), zone=1)
    result = op.evaluate(log, "new", columns={"reward": "click"}, by="zone")
    line = (
        "Columns: episode=episode, step=step, state=state, action=action, reward=click, "
        "behavior_prob=behavior_prob, by=zone, target=new; 1 not used (note)."
    )
    assert result.to_dict()["unused_columns"] == ["note"]
    assert line in repr(result) and line in result._repr_html_()
    assert line in result.report(tmp_path / "report.html").read_text("utf-8")
    both = op.compare(log, ["new", "uniform"], columns={"reward": "click"})
    assert "target=new; 2 not used (note, zone)." in repr(both)
    assert "3 not used" in repr(op.improve(log, columns={"reward": "click"}))
