import io
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner
from pytest import approx

import offpolicy as op
from offpolicy.cli.main import main

COMMAND = [sys.executable, "-m", "offpolicy"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, log, world):
    monkeypatch.chdir(tmp_path)
    log.write_csv("log.csv")
    pl.DataFrame(world.policy, ["0", "1", "2"]).with_row_index("state").write_csv("policy.csv")


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_evaluate_as_json_and_as_text(log, world):
    expected = op.evaluate(log, world.policy, gamma=0.9, return_range=(-1, 50))
    line = "evaluate log.csv --target policy.csv --gamma 0.9 --return-range -1 50"
    found = json.loads(run(line + " --json").stdout)
    assert found["interval"] == approx(expected.interval)
    assert (found["estimator"], found["episodes"], found["steps"]) == ("auto", 400, log.height)
    assert f"Verdict: {expected.verdict}" in run(line).stdout


def test_the_first_estimator_is_the_headline():
    found = json.loads(
        run("evaluate log.csv --target uniform --estimator pdis --estimator ois --json").stdout
    )
    assert list(found["estimates"]) == ["pdis", "ois"]
    assert found["value"] == found["estimates"]["pdis"]["value"]


def test_compare():
    line = "compare log.csv --target uniform --target policy.csv"
    assert json.loads(run(line + " --json").stdout)["ranking"] == ["policy.csv", "uniform"]
    assert "policy.csv - uniform" in run(line).stdout


def test_values_are_csv_when_piped(log, world):
    found = pl.read_csv(io.StringIO(run("values log.csv --target policy.csv --q").stdout))
    assert found["value"].to_list() == approx(
        op.action_values(log, world.policy)["value"].to_list()
    )
    assert run("values log.csv --target policy.csv -o v.parquet").stdout == ""
    assert pl.read_parquet("v.parquet").height == 5


def test_the_demo_covers_its_truth():
    found = json.loads(run("demo --json").stdout)
    assert found["interval"][0] < found["truth"] < found["interval"][1]
    assert f"{found['truth']:.4f}" in run("demo").stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("evaluate log.csv --target always:0 --require-reliable", 3, "not reliable"),
        ("evaluate log.csv --target behavior_prob --require-reliable", 0, ""),
        ("evaluate log.csv --target uniform --target policy.csv", 2, "offpolicy compare"),
        ("evaluate log.csv", 2, "no column of target probabilities"),
        ("evaluate absent.csv --target uniform", 2, "absent.csv"),
        ("evaluate log.csv --column reward", 2, "ROLE=NAME"),
        ("values log.csv --target uniform -o log.csv", 2, "would be lost"),
        ("values l*.csv --target uniform -o ./log.csv", 2, "would be lost"),
        ("values log.csv --target policy.csv -o policy.csv", 2, "would be lost"),
        ("values log.csv --target uniform -o absent/v.csv", 2, "does not exist"),
    ],
)
def test_exit_statuses(line, status, message):
    result = run(line)
    assert result.exit_code == status and message in result.stderr


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from offpolicy.cli.main import main\n"
        "for name in main.commands: main([name, '--help'], standalone_mode=False)\n"
        "print({'numpy', 'polars', 'numba', 'rich', 'jax', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.endswith("set()\n") and output.count("Example") == len(main.commands)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, resource limits and signals")
class TestFailingSurroundings:
    VALUES = (*COMMAND, "values", "log.csv", "--target", "uniform", "--q")

    def test_a_closed_pipe(self):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run(self.VALUES, stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        assert (done.returncode, done.stderr) == (141, b"")

    def test_a_full_standard_output(self):
        with Path("/dev/full").open("w") as full:
            done = subprocess.run(self.VALUES, stdout=full, stderr=subprocess.PIPE, text=True)
        assert done.returncode == 2 and "No space" in done.stderr and "Traceback" not in done.stderr

    def test_a_file_that_cannot_grow_leaves_the_old_one(self):
        Path("q.csv").write_text("old")
        subprocess.run(self.VALUES, check=True, capture_output=True)  # Compiles without the limit.
        limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *self.VALUES, "-o", "q.csv"]
        done = subprocess.run(limited, capture_output=True, text=True)
        assert done.returncode == 2 and "Traceback" not in done.stderr
        assert Path("q.csv").read_text() == "old"
        assert {path.name for path in Path().iterdir()} == {"log.csv", "policy.csv", "q.csv"}

    def test_an_interrupt_while_writing(self, monkeypatch):
        monkeypatch.setattr(Path, "replace", lambda *_: signal.raise_signal(signal.SIGINT))
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        result = run("values log.csv --target uniform -o v.csv")
        signal.signal(signal.SIGINT, previous)
        assert (result.exit_code, result.stderr) == (130, "Interrupted.\n")
        assert {path.name for path in Path().iterdir()} == {"log.csv", "policy.csv"}


def test_threads_and_spawned_workers(log, world):
    shared, expected = op.read_log(log), op.evaluate(log, world.policy)
    with ThreadPoolExecutor(8) as pool:
        assert all(r == expected for r in pool.map(op.evaluate, [shared] * 16, [world.policy] * 16))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(op.evaluate, shared, world.policy).result() == expected
