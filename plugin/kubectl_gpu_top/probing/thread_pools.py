"""Sizes the pools that make a run's requests. Each thread needs one connection, so these numbers bound both."""

from collections.abc import Callable
from dataclasses import dataclass

from kubectl_gpu_top.kube import background, open_files

MAX_FOLLOWED = 64  # Following a log takes a thread, and a connection that can't be used again.
READERS = 32


@dataclass(frozen=True)
class ThreadPools:
    """A pool for each kind of request. In one queue, an eviction would wait for every creation and deletion."""

    creators: background.Pool
    deleters: background.Pool
    evictors: background.Pool
    readers: background.Pool
    follows: bool  # Logs that are not followed are polled.

    def shut_down(self) -> None:
        """Lets the threads end once their tasks are done. Idle ones would pile up in a process that runs for days."""
        for pool in (self.creators, self.deleters, self.evictors, self.readers):
            pool.shutdown(wait=False)


def for_run(nodes: int, crashed: Callable[[BaseException], None]) -> ThreadPools:
    """Returns the pools of one run. Logs are followed if there are connections enough, and else polled."""
    follows = nodes <= min(MAX_FOLLOWED, open_files.for_streams())
    return _pools((16, 16, 8, MAX_FOLLOWED if follows else READERS), follows, crashed)


def for_live_view(crashed: Callable[[BaseException], None]) -> ThreadPools:
    """Returns the pools that all runs of one polling view share, however many overlap."""
    return _pools((8, 8, 2, 16), False, crashed)


def _pools(sizes: tuple[int, int, int, int], follows: bool, crashed: Callable[[BaseException], None]) -> ThreadPools:
    creators, deleters, evictors, readers = (
        background.Pool(min(size, open_files.for_streams()), crashed) for size in sizes
    )
    return ThreadPools(creators, deleters, evictors, readers, follows)
