"""Why a run ends early: a signal, or a deadline."""

import logging
import math
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType
from typing import Any, Self, TypeVar

from slsweep.errors import InputError

T = TypeVar("T")

log = logging.getLogger("slsweep")

TIME_LIMIT = "the time limit"
THREAD_NAME = "slsweep-worker"
"""The name of the threads that compute in the driver's process."""
LEAST_PREPARATION_SECONDS = 10.0
"""Importing and checking take a few seconds. They get this long under any limit, so that a store is made."""

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECOND_SIGNAL_SECONDS = 10  # after this, another signal breaks off a stop that hangs
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def seconds_of(limit: float | str) -> float:
    """Read a duration: seconds, a number with a unit (90s, 30m, 1.5h, 2d), or [[days-]hours:]minutes:seconds."""
    text, seconds = str(limit).strip().lower(), 0.0
    if match := re.fullmatch(r"(\d+\.?\d*) *(|s|m|min|h|d)", text):
        seconds = float(match[1]) * _UNITS[match[2]]
    elif match := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", text):
        seconds = sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
    if seconds <= 0:
        raise InputError(f"the time limit {limit!r} is not a duration such as 90s, 30m, 12h or 1-12:00:00")
    return seconds


def is_computing() -> bool:
    """Say whether a stopped run has left a thread inside a long call, for which Python would wait before it exits."""
    return any(thread.name == THREAD_NAME for thread in threading.enumerate())


class Stop:
    """Tells a run when to stop. Inside a `with` block, SIGINT and SIGTERM set `reason` and do nothing else.

    Parameters
    ----------
    time_limit : float or str, optional
        The time from now, as `seconds_of` reads it. The default is what is left of the Slurm job, if there is one.
    """

    def __init__(self, time_limit: float | str | None = None) -> None:
        now = time.time()
        seconds = _seconds_left_in_slurm_job() if time_limit is None else seconds_of(time_limit)
        margin = min(60, max(seconds / 10, min(6, seconds / 2)))  # to collect checkpoints, write them and leave
        self._deadline = now + seconds - margin
        self._prepared_by = max(self._deadline, now + LEAST_PREPARATION_SECONDS)
        self._signal: str | None = None
        self._signalled = 0.0
        self._previous: dict[int, Any] = {}

    @property
    def reason(self) -> str | None:
        """The name of the signal, or `TIME_LIMIT`, or None while the run may go on."""
        return self._signal or (TIME_LIMIT if time.time() > self._deadline else None)

    def prepare(self, step: Callable[[], T]) -> T:
        """Return the result of a step that writes nothing, or raise TimeoutError if the time limit comes first.

        Building one large model can outlast the limit, and cannot be interrupted. So the step runs in a thread.
        """
        if math.isinf(self._deadline):
            return step()
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(step())
            except BaseException as error:
                result.set_exception(error)

        thread = threading.Thread(target=run, name=THREAD_NAME, daemon=True)
        thread.start()
        thread.join(self._prepared_by - time.time())
        if not result.done():
            raise TimeoutError(
                "the time limit came while the models were being built and checked, so nothing was computed or "
                "written. Run again with a longer limit"
            )
        return result.result()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) or signal.SIG_DFL for number in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        """Record a first signal, so that the run can stop in good order. A later second one interrupts it at once."""
        if not self._signal:
            self._signal = signal.Signals(number).name
            self._signalled = time.monotonic()
        elif time.monotonic() > self._signalled + _SECOND_SIGNAL_SECONDS:
            raise KeyboardInterrupt


def _seconds_left_in_slurm_job() -> float:
    """Slurm sets SLURM_JOB_END_TIME from version 23.02 on. An older one is asked."""
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdigit():
        return int(end) - time.time()
    if job := os.environ.get("SLURM_JOB_ID"):
        try:
            question = ["squeue", "--noheader", "--format=%L", f"--jobs={job}"]
            left = subprocess.run(question, capture_output=True, text=True, check=True, timeout=30).stdout.split()[0]
            return math.inf if left == "UNLIMITED" else seconds_of(left)
        except (OSError, subprocess.SubprocessError, IndexError, InputError):
            log.warning("squeue did not say when Slurm job %s ends; give --time-limit to stop before then", job)
    return math.inf
