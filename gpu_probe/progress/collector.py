"""Reads processes' progress and ranks. It runs apart from `procs`, which one stuck command line can hold up."""

from gpu_probe import host, options, source
from gpu_probe.progress import ancestry, logs, ranks, stat, surroundings, tracker


class Collector:
    def __init__(self, node: host.Host, flags: options.Options) -> None:
        self._proc = node.proc
        self._tracker = tracker.Tracker(node.proc) if flags.follows_work else None
        self._ranks = ranks.Reader(node.proc) if flags.ranks else None
        self._surroundings = surroundings.Watcher(node)
        self._logs = logs.Reader(node)

    def collect(self, emit: source.Emit, request: list[int]) -> None:
        """Emits a map from PIDs to values for each field of `wire.Process` that it fills."""
        table = stat.table(self._proc) if request else {}
        pids = [pid for pid in request if pid in table]
        if self._tracker:
            progresses = self._tracker.sample(table, pids)
            self._surroundings.add_to(progresses)
            emit("progress", progresses)
        if self._ranks and pids:
            emit("launcher_pid", {pid: ancestry.launcher(table, pid) for pid in pids})
            emit("rank", self._ranks.sample(table, pids))
            emit("container_pid", {pid: stat.container_pid(self._proc, pid) for pid in pids})
            emit("silent_seconds", self._logs.sample(pids))
