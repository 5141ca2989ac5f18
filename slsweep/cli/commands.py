"""Arguments and exit statuses. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import io
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import slsweep
from slsweep.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

File = Annotated[Path, typer.Argument(metavar="FILE", help="The sweep file.")]
Store = Annotated[str, typer.Argument(metavar="STORE", help="The store's path or URL.")]
Where = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Fix a dimension; repeatable.")]
Out = Annotated[str | None, typer.Option(metavar="STORE", help="A path or URL. [default: results/NAME.zarr]")]


def _version(asked: bool) -> None:
    if asked:
        print(slsweep.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print it and exit.")] = False,
) -> None:
    """Sweeps of Markov-chain mixing, spectral independence and stochastic localization."""


@app.command()
def run(
    file: File,
    out: Out = None,
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster's HOST:PORT, or auto. [default: a private Ray]")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Cores to use; 0 needs no Ray. [default: all]")
    ] = None,
    time_limit: Annotated[str | None, typer.Option(help="Such as 90s, 12h or 1-12:00:00. [default: Slurm's]")] = None,
    report: Annotated[bool, typer.Option(help="Write the report when the sweep is done.")] = True,
) -> None:
    """Run, resume or extend a sweep."""
    from slsweep.cli.reporter import reporter
    from slsweep.runner.stopping import Stop, is_computing

    stop = Stop(time_limit)
    with reporter(report) as conclude:
        from slsweep import api
        from slsweep.cli import display
        from slsweep.progress import shown

        loaded, store = stop.prepare(lambda: api.load_for_store(file, out))
        display.introduce(loaded)
        with shown(in_logs=True) as watch:
            progress = api.compute(loaded, store, stop, workers, address, watch)
        display.show_outcome(store, progress)
        if progress.stopped_by:
            display.show_conclusion(store)
        else:
            display.show_conclusion(store, *conclude(store))
    if progress.stopped_by and is_computing():  # a kernel cannot be interrupted, and a normal exit would wait for it
        os._exit(1)
    if progress.stopped_by or progress.failed:
        raise typer.Exit(1)


@app.command()
def plan(
    file: File,
    out: Out = None,
    pilot_seconds: Annotated[float, typer.Option(metavar="S", help="Longer pilot runs narrow the range.")] = 12.0,
) -> None:
    """Forecast a sweep's core-hours, memory, bytes and files, from brief pilot runs."""
    from slsweep import api
    from slsweep.cli import display

    loaded, store = api.load_for_store(file, out)
    found = api.forecast_for(loaded, store, pilot_seconds)
    display.introduce(loaded)
    display.show_forecast(found)
    if loaded.refine:
        print(loaded.refine.forecast_note)


@app.command()
def status(store: Store) -> None:
    """Count a store's points by status, also during a run."""
    from slsweep.cli import display

    if not display.show_status(store):
        raise typer.Exit(1)


@app.command()
def verify(store: Store) -> None:
    """Read every file of a store, and name those that are missing, damaged or stale."""
    from slsweep.cli import display

    if not display.show_faults(store):
        raise typer.Exit(1)


@app.command()
def redo(
    store: Store,
    where: Where = None,
    section: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this section; repeatable.")] = None,
) -> None:
    """Discard results, so that the next run computes them again.

    Without options, it discards only the results that lack a variable which this version of slsweep computes.
    """
    from slsweep.cli import display
    from slsweep.store.redoing import redo

    display.show_redone(redo(store, _read_where(where), section or ()), selected=bool(where or section))


@app.command()
def merge(
    stores: Annotated[list[str], typer.Argument(metavar="STORE...", help="Two or more paths or URLs.")],
    out: Annotated[str, typer.Option(metavar="STORE", help="The new store's path or URL.")],
) -> None:
    """Make one store from several that hold parts of one experiment."""
    from slsweep.cli import display
    from slsweep.store.merging import merge

    merge(stores, out)
    display.show_status(out)
    display.show_conclusion(out)


def _read_where(options: list[str] | None) -> dict[str, list[str]]:
    """The values that the options `--where` give for each key."""
    values: dict[str, list[str]] = {}
    for text in options or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--where {text}: write KEY=VALUE, such as size=32")
        values.setdefault(key.strip(), []).append(value.strip())
    return values


@app.command()
def report(
    store: Store,
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="[default: beside the store]")] = None,
) -> None:
    """Write one self-contained page on a store."""
    from slsweep.conclusion import report_path
    from slsweep.report import write_report

    print(write_report(slsweep.open(store), out or report_path(store)))


@app.command()
def plot(
    store: Store,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .png, .pdf or .svg file.")],
    kind: Annotated[str, typer.Option(help="Which figure; an unknown kind lists them.")] = "phase",
    variable: Annotated[str | None, typer.Option(help="The variable to draw.")] = None,
    x: Annotated[str | None, typer.Option(help="The dimension across.")] = None,
    y: Annotated[str | None, typer.Option(help="The dimension upwards.")] = None,
    hue: Annotated[str | None, typer.Option(help="The dimension with a curve for each value.")] = None,
    where: Where = None,
) -> None:
    """Draw one figure."""
    from slsweep.plot import save

    fixed = {key: values[-1] for key, values in _read_where(where).items()}
    print(save(store, out, kind, variable=variable, x=x, y=y, hue=hue, where=fixed))


@app.command()
def export(store: Store, file: Annotated[Path, typer.Argument(metavar="FILE", help="A .csv or .nc file.")]) -> None:
    """Write the scalars as CSV, or everything as netCDF."""
    from slsweep.export import export

    print(export(store, file))


@app.command()
def cite(store: Annotated[str | None, typer.Argument(metavar="[STORE]", help="A path or URL.")] = None) -> None:
    """Print BibTeX for slsweep, and for the methods that a store used."""
    from slsweep.report.citations import bibtex

    print(bibtex(None if store is None else slsweep.open(store)))


@app.command()
def example(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the example sweep files, or print one."""
    package = Path(slsweep.__file__).parent
    folder = package / "examples" if (package / "examples").is_dir() else package.parent / "sweeps"
    files = {path.stem: path for path in sorted(folder.glob("*.toml"))}
    if name is None:
        for stem, path in files.items():
            title = path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
            print(f"{stem:{max(map(len, files))}}  {title}")
    elif (stem := name.lower().removesuffix(".toml")) in files:
        sys.stdout.buffer.write(files[stem].read_bytes())
    else:
        from slsweep.schema.parsing import suggestion

        raise InputError(f"there is no example '{name}'; {suggestion(stem, files)}")


def main(arguments: list[str] | None = None) -> None:
    """Run the command. It exits with 2 for bad input, and with 1 for failed points, a stopped run or faulty files."""
    logging.basicConfig(format="slsweep: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has Greek letters
    # Importing makes many objects and no garbage. Collecting less often, and not at exit, saves a fifth of the start.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="slsweep")
    except (InputError, OSError) as error:
        print(f"slsweep: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        print(f"slsweep: this process has run out of memory. {error}", file=sys.stderr)
        sys.exit(1)
    except SystemExit as error:
        if error.code == 130:  # typer's status for Ctrl-C
            sys.exit(1)
        raise
