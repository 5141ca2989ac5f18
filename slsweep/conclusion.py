"""The report and the summary at the end of a run.

The results are already stored by then, so an error here is logged as a warning and does not fail the run.
"""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import slsweep
from slsweep.store.place import is_url, locate

T = TypeVar("T")

log = logging.getLogger("slsweep")


class Conclusion(NamedTuple):
    """The report's path, and what the results say of their transitions."""

    report: str | None = None
    findings: Sequence[str] = ()


def report_path(store: str) -> Path:
    """Return where the report goes: beside a local store, and under results/ for a URL.

    The user did not choose this name, so a file that is already there is replaced only if it is an earlier report.
    """
    path = Path("results", store.rstrip("/").rpartition("/")[2]) if is_url(store) else Path(locate(store).name)
    path = Path(os.path.expanduser(path)) if path.name not in ("", "..") else path.resolve()
    stem = path.name.removesuffix(".zarr")
    path = path.with_name(f"{stem}.html")
    while path.is_file() and b"slsweep report</title>" not in path.read_bytes():
        path = path.with_suffix(".report.html")
    return path


def report_on(store: str) -> Path | None:
    """Write the report of a store, and return its path, or None if that failed."""

    def write() -> Path:
        from slsweep.report import write_report

        return write_report(slsweep.open(store), report_path(store))

    return _attempt("report", write)


def conclude(store: str) -> Conclusion:
    """Write the report of a store, and summarise its transitions."""
    if not (report := report_on(store)):
        return Conclusion()
    findings = _attempt("summary", lambda: slsweep.analysis.summary_lines(slsweep.open(store)))
    return Conclusion(str(report), findings or ())


def _attempt(what: str, make: Callable[[], T]) -> T | None:
    """Return `make()`, or warn and return None if it fails, so that a fault in a report never fails a finished run."""
    try:
        return make()
    except Exception as error:
        log.warning("the results are stored, but their %s could not be written: %r", what, error)
        return None
