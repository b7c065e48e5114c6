"""Calls scope-rl, obp and vw-estimators, which live in an environment of their own.

`make peers` builds it. OFFPOLICY_PEERS names the Python of another.
"""

import os
import pickle
import subprocess
import time
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent


@cache
def _server():
    python = Path(os.environ.get("OFFPOLICY_PEERS", HERE / ".envs/peers/bin/python"))
    if not python.exists():
        raise SystemExit("The peers are not installed. Run: make peers")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # It ends when its input closes.
    return subprocess.Popen([python, HERE / "peer_server.py"], **pipes)


def ask(job, repeats=1, **arguments):
    """A job's result, and its best time in seconds, apart from preparing its input."""
    pickle.dump((job, repeats, arguments), _server().stdin, protocol=4)
    _server().stdin.flush()
    return pickle.load(_server().stdout)


def arrays(frame):
    return {column.name: column.to_numpy(writable=True) for column in frame}


def best_time(call, repeats=5):
    """The best of several runs, after one that warms up."""
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(header, rows):
    """In Markdown, as the docs carry it."""
    for row in (header, ["---"] * len(header)):
        print("| " + " | ".join(row) + " |")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
