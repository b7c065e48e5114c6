"""Each example runs at its small size, draws its picture, and finds what is published."""

import importlib.metadata
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import offpolicy as op

ROOT = Path(__file__).parents[1]
NEEDS = {
    "blackjack_control": "gymnasium",
    "gallery": "jax",
    "icu_sepsis": "icu-sepsis",
    "open_bandit": "obp",
    "ppo_reuse": "jax",
}

# Sutton and Barto's example 5.4: mean squared error by episodes, counting no estimate as 0.
BLACKJACK = {
    "ois": {1: 10.16, 10: 1.016, 100: 0.102, 1000: 0.0102, 10_000: 0.00102},
    "wis": {1: 0.19, 10: 0.51, 100: 0.090, 1000: 0.0095, 10_000: 0.00096},
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example, and gives its variables."""

    def run(name):
        if package := NEEDS.get(name):
            try:
                importlib.metadata.version(package)
            except importlib.metadata.PackageNotFoundError:
                pytest.skip(f"{package} is not installed")
        picture = tmp_path / "picture.png"
        monkeypatch.setattr(sys, "argv", [name, "--small", "--out", str(picture)])
        found = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert picture.read_bytes().startswith(b"\x89PNG")
        return found

    return run


def test_every_example_has_a_test_and_a_picture_in_the_docs():
    page = (ROOT / "docs" / "examples.md").read_text("utf-8")
    for script in (ROOT / "examples").glob("*.py"):
        assert f"test_{script.stem}" in globals()
        assert script.name in page
        assert (ROOT / "docs" / "images" / f"{script.stem}.png").is_file()


def test_blackjack(run):
    found = run("blackjack")
    assert found["world"].value() == pytest.approx(-0.277204, abs=1e-6)
    for name, published in BLACKJACK.items():
        for size, expected in published.items():
            errors = found["errors"][name][size]
            chance, rounding = 3.5 * errors.std() / len(errors) ** 0.5, 0.03 * expected
            assert errors.mean() == pytest.approx(expected, abs=chance + rounding)


def test_infinite_variance(run):
    results = run("infinite_variance")["results"]
    assert [each.estimates["wis"].value for each in results] == pytest.approx([1] * 10)
    ordinary = [each.estimates["ois"].value for each in results]
    # Unbiased, yet most runs fall short and the rest make up for it.
    assert np.median(ordinary) < 0.9
    assert np.ptp(ordinary) > 0.3


def test_blackjack_control(run):
    found = run("blackjack_control")
    assert found["world"].value() < found["value"] <= found["best"]
    assert found["agreed"] > 130


def test_normal_tail(run):
    result = run("normal_tail")["results"][-1]
    assert result.value == pytest.approx(3.167e-5, rel=0.09)  # Four standard errors.
    assert result.verdict == "reliable"


def test_mismatch(run):
    found = run("mismatch")
    assert found["sizes"][0] == pytest.approx(1000)
    assert (np.diff(found["sizes"]) < 0).all()
    assert all(errors[-1] > 3 * errors[0] for errors in found["errors"].values())


def test_open_bandit(run):
    found = run("open_bandit")
    for campaign, wis, observed in (("all", 0.0023337139, 0.0038), ("women", 0.0023730461, 0.0046)):
        result = found["results"][campaign]
        assert result.estimates["wis"].value == pytest.approx(wis)
        assert found["observed"][campaign] == pytest.approx(observed)
        assert result.interval[0] < observed < result.interval[1]
    assert found["results"]["women"].verdict == "unreliable"


def test_icu_sepsis(run):
    found = run("icu_sepsis")
    assert [*found["exact"].values()] == pytest.approx([0.790, 0.802, 0.823, 0.875], abs=1e-3)
    for name, exact in found["exact"].items():
        result = found["result"][name]
        assert result.verdict == "unreliable" or result.interval[0] < exact < result.interval[1]


def test_gallery(run):
    assert set(run("gallery")["drawn"]) == set(op.plot.__all__)


def test_ppo_reuse(run):
    assert len(run("ppo_reuse")["earned"].lines) == 3
