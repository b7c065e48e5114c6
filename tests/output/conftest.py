"""Results of every kind, with labels that a careless renderer would run or garble."""

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import offpolicy as op


@pytest.fixture(scope="session")
def labels():
    return ["<script>alert(1)</script>", "$x$", "北京", r"$\nope{$ & 'a\""]


@pytest.fixture(scope="session")
def world():
    return op.worlds.random_mdp(horizon=6, mismatch=0.25)


@pytest.fixture(scope="session")
def log(world, labels):
    rows = world.log(4000)
    label = pl.Series(labels).gather(rows["episode"] % len(labels))
    return rows.with_columns(site=label, episode=label + rows["episode"].cast(pl.String))


@pytest.fixture(scope="session")
def healthy(world, log):
    metrics = log.with_columns((1 - pl.col("reward")).alias("<b>cost</b>"))
    columns = {"reward": ["reward", "<b>cost</b>"]}
    return op.evaluate(metrics, world.target, by="site", columns=columns)


@pytest.fixture(scope="session")
def hopeless():
    world = op.worlds.random_mdp(horizon=40, mismatch=0.6)
    return op.evaluate(world.log(300), world.target, estimators=["wis", "ois"])


@pytest.fixture(scope="session")
def compared(world, log, labels):
    shares = np.linspace(1, 0, len(labels))
    policies = (share * world.target + (1 - share) * world.behavior for share in shares)
    return op.compare(log, dict(zip(labels, policies, strict=True)), by="site")


@pytest.fixture(scope="session")
def reports(healthy, hopeless, compared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    results = {"healthy": healthy, "hopeless": hopeless, "compared": compared}
    return {name: result.report(folder / f"{name}.html") for name, result in results.items()}


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()
