"""`slsweep.run` and `slsweep.plan`."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slsweep
from slsweep.conclusion import report_on
from slsweep.errors import InputError
from slsweep.progress import shown
from slsweep.runner.driver import Progress, Watch, drive
from slsweep.runner.forecast import Forecast, forecast
from slsweep.runner.stopping import Stop
from slsweep.store.layout import refine_outcomes
from slsweep.store.place import is_url, locate
from slsweep.store.tree import stored_settings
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
    """Run, resume or extend a sweep, and return its results.

    A terminal or a notebook shows the progress. Failed points, and a `time_limit` that was reached, are logged and
    show in the status variables. Where `[refine]` stops short of its precision, the reason is logged too.

    Parameters
    ----------
    sweep : path or mapping
        The path of a sweep file, or a dict with the same keys.
    out : path or str, optional
        The path or URL of the store. The default is results/NAME.zarr.
    workers : int, optional
        The most cores to use. With 0, the work is done in this process and Ray is not started.
    address : str, optional
        The address of a Ray cluster. Without it, the work goes to this process's Ray if it has one, and otherwise to
        a private Ray on this machine.
    time_limit : float or str, optional
        The time after which the work is saved and the run ends: seconds, or a duration such as "30m" or "12:00:00".
    report : bool, default True
        Whether to write the HTML report beside the store.

    Returns
    -------
    xarray.Dataset
        What `slsweep.open(out)` returns.

    Raises
    ------
    InputError
        If the sweep is not valid, or does not fit the store. Nothing has been written then.
    TimeoutError
        If the time limit comes while the models are still being built and checked. Nothing has been written then.
    KeyboardInterrupt, SystemExit
        After SIGINT and SIGTERM, once the work has been saved.

    Examples
    --------
    >>> import slsweep
    >>> sweep = {"model": {"family": "ising", "graph": "cycle", "size": 12, "beta": [0.1, 0.3]}}
    >>> slsweep.run(sweep, out="ring.zarr", workers=0, report=False).energy.values.round(4)
    array([-0.0997, -0.2913])
    """
    stop = Stop(time_limit)
    loaded, store = stop.prepare(lambda: load_for_store(sweep, out))
    for note in loaded.notes:
        log.log(logging.WARNING if note.startswith("WARNING") else logging.INFO, "%s", note)
    with shown(in_logs=False) as watch:
        progress = compute(loaded, store, stop, workers, address, watch)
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
    ds = slsweep.open(store)
    if loaded.refine and not (progress.stopped_by or progress.failed):
        for outcome in refine_outcomes(ds.attrs):
            log.log(logging.INFO if outcome["stopped_by"] == "precision" else logging.WARNING, "%s", outcome["text"])
    return ds


def compute(sweep: Sweep, store: str, stop: Stop, workers: int | None, address: str | None, watch: Watch) -> Progress:
    """Compute what the store lacks: the points that the sweep lists, or those that its `[refine]` chooses."""
    if not sweep.refine:
        return drive(sweep, locate(store), stop, workers, address, watch)
    from slsweep.refine import rounds  # it loads the analysis, which other sweeps need only for their report

    return drive(sweep, locate(store), stop, workers, address, watch, rounds=rounds)


def plan(sweep: PathLike | Mapping[str, Any], out: PathLike | None = None, pilot_seconds: float = 12.0) -> Forecast:
    """Check a sweep and forecast its cost, from brief pilot runs in this process. Nothing is written.

    Under `[refine]` only the next round is forecast, since the later ones depend on its results. A warning says so.

    Parameters
    ----------
    sweep : path or mapping
        The path of a sweep file, or a dict with the same keys.
    out : path or str, optional
        The store, as in `run`. If it exists, only the runs that it lacks are counted.
    pilot_seconds : float, default 12
        The core time to spend on pilot runs. More time reaches larger sizes, and narrows the range.

    Returns
    -------
    Forecast
        It has `core_hours`, `core_hours_range`, the `memory` of a worker in bytes, the store's `bytes` and `files`,
        and the figures of each section in `sections`.

    Examples
    --------
    >>> import slsweep
    >>> sweep = {"model": {"family": "ising", "graph": "cycle", "size": 12, "beta": [0.1, 0.3]}}
    >>> slsweep.plan(sweep).core_hours < 0.01
    True
    """
    loaded, store = load_for_store(sweep, out)
    if loaded.refine:
        log.warning("%s", loaded.refine.forecast_note)
    return forecast_for(loaded, store, pilot_seconds)


def forecast_for(sweep: Sweep, store: str, pilot_seconds: float) -> Forecast:
    """Forecast what the store lacks: the points that the sweep lists, or those that its `[refine]` has chosen."""
    if sweep.refine:
        from slsweep.refine import next_round

        sweep = next_round(sweep, locate(store))
    return forecast(sweep, locate(store), pilot_seconds)


def load_for_store(source: PathLike | Mapping[str, Any], out: PathLike | None) -> tuple[Sweep, str]:
    """Return a sweep and the name of its store. Input files that the store holds are read as they were read then."""
    sweep = load(source, lambda name: stored_settings(_store_for(name, out)))
    return sweep, _store_for(sweep.name, out)


def _store_for(sweep_name: str, out: PathLike | None) -> str:
    store = Path("results", f"{sweep_name}.zarr") if out is None else out
    name = locate(store).name
    if not is_url(name) and "runtime_resources" in Path(os.path.realpath(name)).parts:
        raise InputError(f"{name} would lie in a Ray job's temporary folder, and be lost; give an absolute path or URL")
    return os.fspath(store)
