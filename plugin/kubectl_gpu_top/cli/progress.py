"""Shows on a terminal what a run is waiting for."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from kubectl_gpu_top.core.probe_runs import settings
from kubectl_gpu_top.core.text import plural
from kubectl_gpu_top.render import text


@contextlib.contextmanager
def shown(window_seconds: float, redact: bool = False) -> Iterator[Callable[[settings.Progress], None]]:
    """Yields a function that updates a progress bar. With `redact` it quotes nothing that the cluster says."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import console, progress, table

    rest_of_line = table.Column(no_wrap=True, ratio=1)
    description = progress.TextColumn("{task.description}", markup=False, table_column=rest_of_line)
    columns = (progress.SpinnerColumn(), progress.BarColumn(12), progress.TimeElapsedColumn(), description)
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False, expand=True
    ) as bar:
        task = bar.add_task("Starting", total=None)
        sampling_since = None

        def update(state: settings.Progress) -> None:
            nonlocal sampling_since
            if window_seconds and state.running:
                sampling_since = sampling_since or time.monotonic()
                line = f"Sampling {plural(state.running, 'node')} for {text.duration(window_seconds)}"
                share = min(0.99, (time.monotonic() - sampling_since) / window_seconds)
            else:
                line, share = f"{state.done} of {plural(state.total, 'node')} done", state.done / state.total
            waiting = f"; waiting for {text.inert(state.waiting_for)}" if state.waiting_for and not redact else ""
            bar.update(task, description=line + waiting, completed=share, total=1)

        yield update
