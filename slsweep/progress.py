"""A run's progress, as a terminal, a notebook or a log shows it."""

import math
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from slsweep.runner.driver import Progress, Watch

_NOTEBOOK_SECONDS, _LOG_SECONDS = 0.5, 30
_LINE_WIDTH = 160


def shown(in_logs: bool) -> AbstractContextManager["Watch"]:
    """Return a context that gives a function to show progress with. Without a terminal, `in_logs` prints lines."""
    if "ipykernel" in sys.modules:
        return _redrawn_line()
    if sys.stderr and sys.stderr.isatty():
        return _bar()
    return nullcontext(_printer(sys.stderr, _LOG_SECONDS, "{}\n") if in_logs else lambda progress: None)


def _printer(stream: TextIO, seconds: float, form: str) -> "Watch":
    """Return a watcher that prints the progress in the given `form`, at most once in so many `seconds`."""
    printed = -math.inf

    def watch(progress: "Progress") -> None:
        nonlocal printed
        if monotonic() > printed + seconds:
            print(form.format(_describe(progress)), end="", file=stream, flush=True)
            printed = monotonic()

    return watch


@contextmanager
def _redrawn_line() -> Iterator["Watch"]:
    """Redraw one line of a notebook. rich's bar would need ipywidgets there."""
    try:
        yield _printer(sys.stdout, _NOTEBOOK_SECONDS, f"\r{{:{_LINE_WIDTH}}}")
    finally:
        print(f"\r{'':{_LINE_WIDTH}}", end="\r", flush=True)


@contextmanager
def _bar() -> Iterator["Watch"]:
    """Show a progress bar on standard error, and yield the watcher that moves it."""
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    console = Console(stderr=True)
    with Bar(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task("preparing", total=None)
        yield lambda now: bar.update(task, description=_describe(now), completed=now.done, total=now.total)


def _describe(progress: "Progress") -> str:
    """Put the progress into one line: the runs done and failed, the workers, the time left and the slowest point."""
    parts = [f"{progress.done:,} of {counted(progress.total, 'run')}"]
    parts += [f"{progress.failed:,} failed"] * bool(progress.failed)
    parts.append(counted(progress.workers, "worker") if progress.workers else "waiting for workers")
    if progress.seconds_left is not None:
        parts.append(f"about {duration(progress.seconds_left)} left")
        parts += ["plus compiling on first use"] * (not progress.done)
    return ", ".join(parts) + (f"; slowest: {progress.slowest}" if progress.slowest else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
