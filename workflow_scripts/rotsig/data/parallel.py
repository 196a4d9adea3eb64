"""Ordered parallel maps whose memory use does not grow with the number of inputs."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextvars import ContextVar
from functools import lru_cache
from multiprocessing import get_context, parent_process
from typing import Any

# Snakemake sets OMP_NUM_THREADS to the job's thread count.
WORKER_COUNT = int(os.environ.get("OMP_NUM_THREADS") or min(8, os.cpu_count() or 1))
# Set once in each worker process, and never in the parent. Tasks are pickled, so they can reach a
# function that was inherited through fork only by a module-level name.
_worker_function: ContextVar[Callable] = ContextVar("worker_function")


def map_in_threads[T, R](function: Callable[[T], R], inputs: Iterable[T]) -> Iterator[R]:
    """Yield `function(input)` for each input, in order, computed in a thread pool.

    Threads suit large images, because the decoders release the GIL.
    """
    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        yield from _map_in_order(pool, function, inputs)


def map_in_processes[T, R](function: Callable[[T], R], inputs: Iterable[T]) -> Iterator[R]:
    """Yield `function(input)` for each input, in order, computed in forked processes.

    Processes suit many small images, where Python code dominates the time. Only inputs and results
    are pickled, so `function` may be a closure. Threads are used instead if forking is unsafe or
    there is only one worker.

    Raises:
        MemoryError: If a worker is killed, which is attributed to the out-of-memory killer.
    """
    if WORKER_COUNT == 1 or sys.platform != "linux" or threading.active_count() > 1:
        yield from map_in_threads(function, inputs)
        return
    try:
        with ProcessPoolExecutor(
            WORKER_COUNT, get_context("fork"), _initialize_worker, initargs=(function,)
        ) as pool:
            yield from _map_in_order(pool, _call_worker_function, inputs)
    except BrokenExecutor as error:
        raise MemoryError from error


def _initialize_worker(function: Callable) -> None:
    """Store `function` for this worker's tasks, and make the worker exit when its parent does."""
    _worker_function.set(function)
    # A worker that outlived a killed parent would hold the inherited file locks forever.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _call_worker_function(value: object) -> Any:
    """Apply the function that `_initialize_worker` stored in this process to `value`."""
    return _worker_function.get()(value)


def _exit_with_parent() -> None:
    """Block until the parent process ends, then terminate this process."""
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _map_in_order[T, R](
    pool: Executor, function: Callable[[T], R], inputs: Iterable[T]
) -> Iterator[R]:
    """Yield results as `pool.map` does, but with at most `WORKER_COUNT + 2` tasks pending."""
    pending: deque[Future[R]] = deque()
    for value in inputs:
        pending.append(pool.submit(function, value))
        if len(pending) > WORKER_COUNT + 1:
            yield pending.popleft().result()
    for future in pending:
        yield future.result()


class CachedLoader[T]:
    """A thread-safe, cached call of `load`, for a large object such as a volume with many slices.

    Concurrent callers wait for a single load. All instances share one LRU cache of
    `WORKER_COUNT + 1` results, which bounds the memory use.
    """

    def __init__(self, load: Callable[[], T]) -> None:
        self.load, self.lock = load, threading.Lock()

    def __call__(self) -> T:
        with self.lock:
            return _load_cached(self)


@lru_cache(maxsize=WORKER_COUNT + 1)
def _load_cached[T](loader: CachedLoader[T]) -> T:
    return loader.load()
