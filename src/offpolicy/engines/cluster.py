"""The Ray cluster to run on: the user's, or a private one for the length of a call."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import ray

from offpolicy.support.errors import InputError
from offpolicy.support.threads import thread_count

_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}

# A process has one connection to Ray, which one call must not close under another.
_in_use = threading.RLock()


@contextmanager
def connected() -> Iterator[None]:
    """Use the connection that is open, else the cluster at RAY_ADDRESS, else a local one."""
    with _in_use, ExitStack() as cleanup:
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            cleanup.enter_context(_local() if address == "local" else _joined(address))
        yield


@contextmanager
def on_loopback() -> Iterator[None]:
    """Within this, the nodes that Ray starts listen on loopback and contact nothing else."""
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, settings),
        # The first setting was read when Ray was imported.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports off, this server asks the metadata services of
        # three clouds where it runs. Ray has no option against that, and tasks do not need it.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextmanager
def _local() -> Iterator[None]:
    with on_loopback(), tempfile.TemporaryDirectory(prefix="offpolicy-") as spill:
        try:
            ray.init(
                "local",
                num_cpus=thread_count(),
                include_dashboard=False,
                object_spilling_directory=spill,
                **_QUIET,
            )
            yield
        finally:
            ray.shutdown()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, ValueError) as error:
        raise InputError(
            f"Cannot reach the Ray cluster at RAY_ADDRESS={address}: {error}\n"
            "Start it, or unset RAY_ADDRESS to run on this machine."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()  # Only this process's connection: the cluster runs on.
