"""The choice of engine for a log."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from offpolicy.engines.local import Local
from offpolicy.engines.parts import InMemory, Parts
from offpolicy.engines.sharded import Sharded
from offpolicy.engines.shards import Scheduler
from offpolicy.engines.sources import Source, from_log, from_tables, row_bytes
from offpolicy.log.layout import Layout, ReadOptions
from offpolicy.log.log import Log
from offpolicy.log.reading import OpenLog, load
from offpolicy.support.errors import InputError, needs_extra, one_of

ENGINES = ("auto", "memory", "stream", "ray")

# A log that would take more memory than this is streamed without being asked.
LARGE_BYTES = 256 << 20


@contextmanager
def open_parts(
    source: object,
    options: ReadOptions,
    *,
    needs_whole: str | Callable[[Layout], str | None] | None = None,
    whole_clusters: bool = True,
) -> Iterator[Parts]:
    """A log's parts, on the engine that was asked for or that suits its size.

    Args:
        needs_whole: Names an option in use that works only on a log in memory, or finds one once
            the log's columns are known.
        whole_clusters: Each cluster must lie within one part, as each episode does.
    """
    engine = one_of("engine", options.engine or "auto", ENGINES)
    if isinstance(needs_whole, str):
        _check_engine(engine, needs_whole)
    opened = None
    if isinstance(source, Log):
        loaded = partial(load, source, options)
        layout = loaded().layout
        find_sources, is_held = partial(from_log, source), True
    else:
        opened = OpenLog.of(source, options)
        layout, loaded = opened.layout, partial(opened.gather)
        find_sources, is_held = partial(_sources_of, opened), opened.is_held
    whole = needs_whole(layout) if callable(needs_whole) else needs_whole
    _check_engine(engine, whole)
    stays = engine == "memory" or (engine == "auto" and (whole or is_held))
    sources = [] if stays else find_sources()
    if stays or (engine == "auto" and not _is_large(sources)):
        yield InMemory(loaded())
        return
    with ExitStack() as cleanup:
        scheduler = _on_ray(sources, cleanup) if engine == "ray" else Local(sources, cleanup)
        yield Sharded(scheduler, layout, sources[0].batch_rows, whole_clusters, opened)


def _sources_of(opened: OpenLog) -> list[Source]:
    is_spread = any(table.spread for table in opened.tables)
    selections = opened.judged.files.selections(opened.columns) if is_spread else ()
    return from_tables(opened.tables, opened.frames, selections)


def _check_engine(engine: str, whole: str | None) -> None:
    if whole and engine in ("stream", "ray"):
        raise InputError(
            f"{whole} needs the whole log in memory, so it cannot run with --engine {engine}. "
            "Leave out one of the two."
        )


def _is_large(sources: Sequence[Source]) -> bool:
    stored = [source for source in sources if source.table.is_stored]
    return sum(map(_bytes_in_memory, stored)) > LARGE_BYTES


def _bytes_in_memory(source: Source) -> float:
    if source.seekable:
        return source.height * row_bytes(source.frame)
    if (spread := source.table.spread) is not None:
        return spread.lines * spread.rows_per_line * row_bytes(source.frame)
    # Only reading it would tell the size of text in an object store.
    return float("inf") if source.table.size is None else source.table.size


def _on_ray(sources: Sequence[Source], cleanup: ExitStack) -> Scheduler:
    with needs_extra("ray", "The Ray engine"):
        from offpolicy.engines.cluster import connected
        from offpolicy.engines.distributed import Distributed
    cleanup.enter_context(connected())
    return Distributed(sources)
