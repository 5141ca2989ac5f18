"""What the commands print. Users' text never passes through rich's markup."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from slsweep.progress import counted, duration
from slsweep.schema.variables import Status
from slsweep.store.arrays import FaultyFileError
from slsweep.store.census import census
from slsweep.store.place import locate
from slsweep.store.repair import check_while_live
from slsweep.store.tree import Tree

if TYPE_CHECKING:
    from slsweep.runner.driver import Progress
    from slsweep.runner.forecast import Forecast
    from slsweep.sweep import Sweep


def introduce(sweep: "Sweep") -> None:
    grid = " × ".join(f"{len(values):,} {dim}" for dim, values in sweep.dims.items() if len(values) > 1)
    points = int(sweep.requested().sum())
    if points < sweep.n_points:
        grid = f"part of {grid}"
    sections = " ".join(f"[{name}]" for name in sweep.sections)
    if sweep.refine:
        print(f"{sweep.name}: {sections} at points that [refine] chooses along {sweep.along}, starting from {grid}")
    else:
        print(f"{sweep.name}: {counted(points, 'point')}{f' ({grid})' * bool(grid)} of {sections}")
    print(*(f"{note}\n" for note in sweep.notes), sep="", end="", flush=True)


def show_outcome(store: str, progress: "Progress") -> None:
    if progress.stopped_by:
        saved = ["their results"] * bool(progress.done)
        saved += [f"checkpoints of {counted(progress.checkpointed, 'unfinished run')}"] * bool(progress.checkpointed)
        kept = f"Saved {' and '.join(saved)}" if saved else "No work had got far enough to be saved"
        print(f"Stopped by {progress.stopped_by} after {progress.done:,} of {progress.total:,} runs. {kept}.")
    elif progress.total:
        failed = f", of which {progress.failed:,} failed" * bool(progress.failed)
        print(f"Computed {counted(progress.total, 'run')} in {progress.busy_seconds:,.1f} s of core time{failed}.")
    else:
        print("Nothing was left to compute.")
    show_status(store)


def show_conclusion(store: str, report: str | None = None, findings: Sequence[str] = ()) -> None:
    print(*findings, f"store:  {store}", *[f"report: {report}"] * bool(report), sep="\n", flush=True)


def show_status(store: str) -> bool:
    """Print the results by status, with advice, and say whether the store's files are sound."""
    found = census(locate(store))
    seen = [status for status in Status if any(status in counts for counts in found.counts.values())]
    rows = [[name, *(f"{counts.get(status, 0):,}" for status in seen)] for name, counts in found.counts.items()]
    _table(["section", *(status.name.lower() for status in seen)], rows)
    for line in found.advice:
        print(line)
    return not found.faults


def show_faults(store: str) -> bool:
    """Print each faulty file, and say whether the store is sound."""
    try:
        tree, findings = check_while_live(Tree.existing(locate(store)), thorough=True)
    except FaultyFileError as error:
        print(error)
        return False
    for key, fault in findings.faults.items():
        print(key, fault)
    if findings.faults:
        print(f"{counted(len(findings.faults), 'faulty file')}. Restore from a copy, or run the sweep file again.")
    elif tree.attrs["format_version"] == 1:
        print("No file is damaged. The store has format 1, in which stale files and some missing ones do not show.")
    elif tree.is_changing:
        print("Every result is sound. A run is writing to the store, or was killed while it wrote.")
    else:
        print("Every file is sound.")
    return not findings.faults


def show_redone(counts: Mapping[str, int], selected: bool) -> None:
    if marked := " and ".join(f"{count:,} of [{section}]" for section, count in counts.items() if count):
        print(f"Marked {marked} pending. Run the sweep file to compute them.")
    elif selected:
        print("No results were there to discard.")
    else:
        print("No result lacks a variable. Choose the results to discard with --where or --section.")


def show_forecast(forecast: "Forecast") -> None:
    rows = [
        [name, f"{part.runs:,}", f"{part.left:,}", f"{part.core_hours:.3g}", _bytes(part.memory)]
        for name, part in forecast.sections.items()
    ]
    _table(["section", "runs", "left", "core-hours", "memory a worker"], rows)
    likely, low, high = (duration(3600 * hours) for hours in (forecast.core_hours, *forecast.core_hours_range))
    print(f"Roughly {likely} on one core like this machine's, and probably between {low} and {high}.")
    print(f"The store will hold up to {_bytes(forecast.bytes)} in about {forecast.files:,} files.")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for first, *rest in (header, *rows):
        print(first.ljust(widths[0]), *(cell.rjust(n) for cell, n in zip(rest, widths[1:], strict=True)), sep="  ")


def _bytes(count: float) -> str:
    power = min(4, int(math.log(max(count, 1), 1000)))
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
