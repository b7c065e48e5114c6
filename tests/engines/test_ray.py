"""The Ray engine, on two nodes on loopback and on a cluster of its own."""

import inspect
import operator
import os
import signal
import tomllib
from contextlib import suppress
from pathlib import Path
from unittest import mock

import linear_world
import list_reference
import polars as pl
import pytest
import ray
from engines import list_logs
from engines.logs import (
    INTERLEAVED,
    LOG,
    ONE_STEP,
    POLICY,
    WORLD,
    assert_agrees,
    assert_same,
    assert_same_refusal,
    assert_same_sample,
    assert_tables_agree,
    changed,
    with_blank_rows,
    written,
)
from ray.cluster_utils import Cluster

import offpolicy as op
from offpolicy.engines import cluster as clusters
from offpolicy.engines import distributed, sources, survey
from offpolicy.engines.cluster import on_loopback
from offpolicy.engines.opening import open_parts
from offpolicy.log.layout import ReadOptions

# isort: split
import psutil  # Importing Ray puts its copy on the path.

STORE_BYTES = 100 << 20


def test_a_local_cluster_stays_on_loopback_and_is_stopped(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    before = set(psutil.Process().children(recursive=True))
    handler = signal.getsignal(signal.SIGTERM)
    # As under `uv run`, on a machine with TPUs, in a container that is allowed one core.
    uv = "ray._private.runtime_env.uv_runtime_env_hook._get_uv_run_cmdline"
    monkeypatch.setattr(uv, lambda: ["uv", "run", "script.py"])
    tpu = "ray._private.accelerators.tpu"
    monkeypatch.setattr(f"{tpu}.TPUAcceleratorManager.get_current_node_num_accelerators", lambda: 4)
    monkeypatch.setattr(f"{tpu}._get_tpu_metadata", ask_google := mock.Mock(return_value=None))
    monkeypatch.delenv("OFFPOLICY_THREADS", raising=False)
    monkeypatch.setattr("offpolicy.support.threads.cpu_quota", lambda: 1.0)
    with open_parts(LOG, ReadOptions(engine="ray")) as parts:
        assert "working_dir" not in ray.get_runtime_context().runtime_env
        assert ray.cluster_resources()["CPU"] == 1
        assert parts.reduce(len, operator.add) == LOG.height
        started = set(psutil.Process().children(recursive=True)) - before
        sockets, commands = [], ""
        for process in started:
            with suppress(psutil.NoSuchProcess):
                sockets += process.net_connections()
                commands += " ".join(process.cmdline())
    hosts = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert {host.removeprefix("::ffff:") for host in hosts} - {"::1"} == {"127.0.0.1"}
    assert "dashboard.py" not in commands
    ask_google.assert_not_called()
    assert signal.getsignal(signal.SIGTERM) == handler
    assert not ray.is_initialized()
    _, left = psutil.wait_procs(started, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)


@pytest.mark.parametrize("version", ["2.49.2", "2.62.0", "2.500.0", "3.0.0.dev0", None])
def test_no_local_cluster_is_started_with_a_ray_that_is_not_known(monkeypatch, version):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray, "init", init := mock.Mock())
    if version:
        monkeypatch.setattr(ray, "__version__", version)
    else:
        monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(op.InputError, match="contacts no outside address"):
        op.evaluate(LOG, POLICY, engine="ray")
    init.assert_not_called()


def test_the_extra_installs_only_known_releases():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    first, last = clusters.KNOWN_RELEASES[0], clusters.KNOWN_RELEASES[-1]
    major, minor = last.split(".")
    assert project["optional-dependencies"]["ray"] == [f"ray>={first},<{major}.{int(minor) + 1}"]


@pytest.fixture(scope="class")
def cluster():
    with on_loopback():
        nodes = Cluster()
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=1, object_store_memory=STORE_BYTES, include_dashboard=False)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture
def connection(cluster):
    if not ray.is_initialized():
        ray.init(cluster.address, log_to_driver=False)


class TestOnTwoNodes:
    def test_the_cluster_that_ray_address_names(self, cluster, monkeypatch):
        ray.shutdown()
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        with open_parts(LOG, ReadOptions(engine="ray")):
            assert len(ray.nodes()) == 2
        assert not ray.is_initialized()
        assert all(node.remaining_processes_alive() for node in cluster.list_all_nodes())

    @pytest.mark.parametrize("suffix", [".parquet", ".csv.gz"])
    @pytest.mark.parametrize(
        "log", [LOG, INTERLEAVED, ONE_STEP], ids=["contiguous", "interleaved", "one step"]
    )
    def test_episodes_that_span_files(self, connection, tmp_path, log, suffix):
        paths = written(tmp_path, with_blank_rows(log), 3, suffix)
        found, _ = assert_agrees(paths, engine="ray")
        assert_same(found, op.evaluate(paths, POLICY, engine="stream"))
        assert ray.is_initialized()

    @pytest.mark.parametrize("log", [INTERLEAVED, ONE_STEP], ids=["interleaved", "one step"])
    def test_the_sample_that_models_are_fitted_to(self, connection, tmp_path, log):
        assert_same_sample(written(tmp_path, with_blank_rows(log), 2, ".csv"), 600, "ray")

    def test_a_behavior_estimated_from_features(self, connection, tmp_path, monkeypatch):
        monkeypatch.setattr("offpolicy.models.classified_behavior.SAMPLE_ROWS", 1000)
        monkeypatch.setattr(sources, "BATCH_ROWS", 2000)
        paths = written(tmp_path, LOG.with_columns(x=pl.int_range(pl.len()).sin()), 2)
        assert_agrees(paths, engine="ray", behavior="estimate", features="x", estimators="wis")

    @pytest.mark.parametrize("writer", ["write_parquet", "write_ndjson"])
    def test_lists(self, connection, tmp_path, writer):
        rows, path = list_logs.candidates(), tmp_path / "log"
        getattr(rows.group_by("request_id").agg(pl.all()), writer)(path)
        shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
        ray.cloudpickle.register_pickle_by_value(list_logs)
        for source in (path, shuffled):
            assert list_logs.read(source, "ray") == list_logs.expected(rows)

    def test_lists_are_evaluated(self, connection, tmp_path):
        paths = written(tmp_path, list_reference.small_log("softmax", 0, requests=400)[0], 2)
        on_ray, held = (
            op.evaluate(paths, "top:new", "softmax:old", engine=engine)
            for engine in ("ray", "memory")
        )
        assert (on_ray.value, *on_ray.interval) == pytest.approx((held.value, *held.interval))

    def test_fitted_q(self, connection, tmp_path):
        paths = written(tmp_path, linear_world.log(200, 10), 2)
        on_ray, held = (
            op.evaluate(paths, (0.3, 0.7), features="x", engine=engine).estimates
            for engine in ("ray", "memory")
        )
        assert on_ray["model"].value == held["model"].value
        assert on_ray["wdr"].value == pytest.approx(held["wdr"].value, rel=1e-5)

    def test_over_ray_client_no_task_yields(self, connection, tmp_path, monkeypatch):
        def remote(function, make=distributed._remote):
            assert not inspect.isgeneratorfunction(function)
            return make(function)

        monkeypatch.setattr(distributed, "client", mock.Mock(**{"ray.is_connected": lambda: True}))
        monkeypatch.setattr(distributed, "_remote", remote)
        assert_agrees(written(tmp_path, LOG, 2, ".csv"), engine="ray", estimators="wis")

    def test_frames_logs_and_value_tables(self, connection):
        log = INTERLEAVED.with_columns(cluster=pl.col("episode") % 40)
        assert_agrees(op.read_log(LOG), "uniform", behavior="estimate", engine="ray")
        assert_tables_agree(log, op.action_values, engine="ray")

    def test_rules_and_whole_numbers(self, connection, tmp_path):
        paths = written(tmp_path, LOG.with_columns(odd=pl.col("state") % 2), 3, ".csv")
        assert_agrees(paths, "rule:state in (1, 4)", engine="ray", estimators="wis")
        assert_same_refusal(paths, "could be actions", engine="ray", target="odd")

    def test_a_shuffle_in_several_rounds_keeps_file_order(self, connection, monkeypatch):
        monkeypatch.setattr(distributed, "FAN_OUT", 2)
        assert_agrees(INTERLEAVED.drop("step"), engine="ray", estimators="pdis", gamma=0.5)

    def test_more_ids_than_the_driver_holds(self, connection, monkeypatch):
        monkeypatch.setattr(survey, "MOST_KEYS", 400)
        assert_agrees(pl.concat([LOG[1:], LOG[:1]]), engine="ray", estimators="wis")

    def test_a_policy_function_is_called_once_for_a_row(self, connection, tmp_path):
        calls, matrix = tmp_path / "calls", POLICY

        def policy(rows):
            with calls.open("a") as file:
                file.write(f"{rows.height}\n")
            return matrix[rows["state"].to_numpy()]

        found = op.evaluate(written(tmp_path, LOG, 3), policy, engine="ray")
        assert sum(map(int, calls.read_text().split())) == LOG.height
        assert found.estimates["wdr"].value == pytest.approx(
            op.evaluate(LOG, POLICY).estimates["wdr"].value
        )

    def test_refusals_in_workers(self, connection, tmp_path):
        for cell in ({"behavior_prob": 0.0}, {"episode": None}):
            paths = written(tmp_path, changed(INTERLEAVED, 2000, **cell), 2, ".csv")
            assert_same_refusal(paths, r"part-1.csv, line \d+", engine="ray")
        paths[0].write_text(paths[0].read_text() + "500,0,1,1,0,5,0.5\n")
        assert_same_refusal(paths[0], "7 cells", engine="ray")

    def test_killing_a_worker_changes_nothing(self, connection, tmp_path):
        policy, mark, driver = POLICY, tmp_path / "killed", os.getpid()

        def dies_once(rows):
            if os.getpid() != driver and 250 in rows["episode"] and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return policy[rows["state"]]

        paths = written(tmp_path, INTERLEAVED, 3)
        assert_agrees(paths, dies_once, engine="ray")
        assert mark.exists()

    def test_losing_a_node_between_passes_changes_nothing(self, cluster, connection, tmp_path):
        def returns(log):
            return log.reward.sum()

        # So many rows that the buckets lie in the nodes' stores, and not in their tasks' replies.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sources, "BATCH_ROWS", 40_000)
            log = WORLD.log(30_000).sort("step")
            with open_parts(written(tmp_path, log, 2), ReadOptions(engine="ray")) as parts:
                before = parts.reduce(returns, operator.add)
                cluster.remove_node(*cluster.worker_nodes)
                assert parts.reduce(returns, operator.add) == before
        assert before == pytest.approx(log["reward"].sum())
