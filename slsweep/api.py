"""`slsweep.run`: run a sweep, then report on it."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slsweep
from slsweep.conclusion import report_on
from slsweep.errors import InputError
from slsweep.progress import shown
from slsweep.runner.driver import drive
from slsweep.runner.stopping import Stop
from slsweep.store.place import is_url, locate
from slsweep.sweep import Sweep, load

if TYPE_CHECKING:
    import xarray as xr

PathLike = str | os.PathLike[str]

log = logging.getLogger("slsweep")


def run(
    sweep: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    workers: int | None = None,
    address: str | None = None,
    time_limit: float | str | None = None,
    report: bool = True,
) -> "xr.Dataset":
    """Run, resume or extend a sweep, given as a file's path or a dict, and return `slsweep.open(out)`.

    `out` is a path or URL, by default results/NAME.zarr. The work goes to this process's Ray if it has one, to the
    cluster at `address`, or else to a private local Ray. `workers` limits the cores used; 0 computes in this process.
    A terminal or a notebook shows the progress. Failed points and a `time_limit` that was reached are logged, and
    show in the status variables. SIGINT and SIGTERM save the work, and then raise KeyboardInterrupt and SystemExit.
    """
    stop = Stop(time_limit)
    loaded = load(sweep)
    store = store_for(loaded, out)
    with shown(in_logs=False) as watch:
        progress = drive(loaded, locate(store), stop, workers, address, watch)
    if progress.stopped_by == "SIGINT":
        raise KeyboardInterrupt
    if progress.stopped_by == "SIGTERM":
        raise SystemExit(1)
    if progress.stopped_by:
        log.warning(
            "stopped by %s with %d runs left; run again to resume", progress.stopped_by, progress.total - progress.done
        )
    elif report:
        report_on(store)
    if progress.failed:
        log.warning("%d runs failed; `slsweep status %s` says why", progress.failed, store)
    return slsweep.open(store)


def store_for(sweep: Sweep, out: PathLike | None) -> str:
    store = Path("results", f"{sweep.name}.zarr") if out is None else out
    name = locate(store).name
    if not is_url(name) and "runtime_resources" in Path(os.path.realpath(name)).parts:
        raise InputError(f"{name} would lie in a Ray job's temporary folder, and be lost; give an absolute path or URL")
    return os.fspath(store)
