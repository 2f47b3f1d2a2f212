"""Running work on threads or a user's executor, with results that depend on neither."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from hiergibbs.validation import whole_number

Result = TypeVar("Result")

_limit_lock = threading.Lock()
_limiters: list[Any] = []


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # the controller sees only libraries that are loaded

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread: its rounding varies with the count, and chains use the cores."""
    # The limit is process-wide, so only the last of overlapping callers may lift it.
    with _limit_lock:
        _limiters.append(None if _limiters else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _limit_lock:
            if limiter := _limiters.pop():
                limiter.restore_original_limits()


def thread_count(cores: int | None) -> int:
    """Return `cores`, or the number of cores that this process may use."""
    if cores is not None:
        return whole_number(cores, "cores")
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def submit(executor: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Start `function` on a `concurrent.futures` executor or a Dask client; return its future."""
    if not hasattr(executor, "submit"):
        raise ValueError(
            "executor must be a concurrent.futures executor or a Dask client; "
            f"got {type(executor).__name__}"
        )
    options = {"pure": False} if _is_dask(executor) else {}
    return executor.submit(_call, function, *arguments, **options)


def shared(executor: Any, value: Any) -> Any:
    """Return a stand-in that spares sending `value` with every task, where the executor has one."""
    # A task's result is rebuilt when its worker dies; scattered data would be lost.
    return submit(executor, _Constant(value)) if _is_dask(executor) else value


def parallel_map(
    function: Callable[[Any], Result],
    items: Iterable[Any],
    executor: Any = None,
    cores: int | None = None,
) -> list[Result]:
    """Return `function` of each item in order, computed on `executor` or on `cores` threads."""
    if executor is None:
        with ThreadPoolExecutor(thread_count(cores)) as threads:
            return parallel_map(function, items, threads)
    task = shared(executor, function)
    futures = [submit(executor, task, item) for item in items]
    try:
        return [future.result() for future in futures]
    except BaseException:
        for future in futures:
            future.cancel()
        raise


def _is_dask(executor: Any) -> bool:
    return hasattr(executor, "scheduler_info")


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    with one_blas_thread():
        return function(*arguments)


class _Constant:
    """Hides a value from Dask, which would search a dataclass field by field for futures."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __call__(self) -> Any:
        return self._value
