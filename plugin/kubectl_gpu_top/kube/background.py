"""Runs tasks on the standard executor's threads, and passes on the exceptions that nobody would otherwise read."""

import functools
from collections.abc import Callable
from concurrent import futures
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
OnCrash = Callable[[BaseException], None]


class Pool(futures.ThreadPoolExecutor):
    """Calls `crashed` with a task's exception. It does so before the future ends, so whoever waits can't miss it."""

    def __init__(self, size: int, crashed: OnCrash) -> None:
        super().__init__(size)
        self._crashed = crashed

    def submit(self, task: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> futures.Future[T]:
        @functools.wraps(task)
        def reporting() -> T:
            try:
                return task(*arguments, **options)
            except BaseException as error:
                self._crashed(error)
                raise

        return super().submit(reporting)


def start(task: Callable[[], T], crashed: OnCrash = lambda _: None) -> futures.Future[T]:
    """Runs the task on a new thread, which ends with it."""
    pool = Pool(1, crashed)
    future = pool.submit(task)
    pool.shutdown(wait=False)
    return future
