"""What is made of a finished sweep. The results are safe by now, and no fault here may say otherwise."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import slsweep
from slsweep.store.place import report_path

T = TypeVar("T")

log = logging.getLogger("slsweep")


class Conclusion(NamedTuple):
    """The report's path, and what the results say of their transitions."""

    report: str | None = None
    findings: Sequence[str] = ()


def report_on(store: str) -> Path | None:
    def write() -> Path:
        from slsweep.report import write_report

        return write_report(slsweep.open(store), report_path(store))

    return _attempt("report", write)


def conclude(store: str) -> Conclusion:
    if not (report := report_on(store)):
        return Conclusion()
    findings = _attempt("summary", lambda: slsweep.analysis.summary_lines(slsweep.open(store)))
    return Conclusion(str(report), findings or ())


def _attempt(what: str, make: Callable[[], T]) -> T | None:
    try:
        return make()
    except Exception as error:
        log.warning("the results are stored, but their %s could not be written: %r", what, error)
        return None
