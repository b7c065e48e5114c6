"""Work spread over threads, with results in a fixed order so that sums do not depend on them."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from offpolicy.support.errors import InputError
from offpolicy.support.quota import cpu_quota

Item = TypeVar("Item")
Result = TypeVar("Result")

# Rows in one piece of work: its temporaries stay in cache, and Python's share stays small.
BLOCK_ROWS = 1 << 18

# Just under 32 MiB, the largest allocation from which glibc learns to keep freed memory.
_LARGE_ALLOCATION = 30 << 20


def thread_count() -> int:
    """`OFFPOLICY_THREADS`, or else every core that this process may use, within its CPU quota."""
    setting = os.environ.get("OFFPOLICY_THREADS", "")
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"OFFPOLICY_THREADS is {setting!r}; it must be a count of 1 or more.")
        return int(setting)
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota()))


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    if len(items) < 2:
        yield from map(work, items)
        return
    _keep_freed_memory()
    # A worker that waited for other workers could wait forever.
    is_worker = threading.current_thread().name.startswith(__name__)
    if is_worker or (threads := thread_count()) == 1:
        yield from map(work, items)
    else:
        yield from _pool(threads, os.getpid()).map(work, items)


def one_blas_thread() -> AbstractContextManager[Any]:
    """For matrix products in our own threads. BLAS's would crowd them, and change the rounding."""
    from threadpoolctl import threadpool_limits

    limits: AbstractContextManager[Any] = threadpool_limits(1, "blas")
    return limits


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Kept, since new threads take milliseconds to spread over cores. A fork needs its own."""
    return ThreadPoolExecutor(threads, __name__)


@cache
def _keep_freed_memory() -> None:
    """Spare each block the page faults of fresh temporaries, which can cost more than its work.

    glibc hands freed memory back to the system, unless it has seen a larger allocation freed.
    """
    np.empty(_LARGE_ALLOCATION, np.uint8)


def spans(count: int, size: int = BLOCK_ROWS) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
