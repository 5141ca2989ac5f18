"""Checks that every measurement can be made on a sweep's models, before anything is launched."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from slsweep import limits
from slsweep.errors import InputError
from slsweep.schema.section import Section
from slsweep.schema.values import spelling
from slsweep.sweep.grid import Sweep
from slsweep.sweep.table import grid_points

# Planning is tried on models of up to so many sites: on the smallest and a few of the largest of them, and for each at
# a few combinations of the other keys' extreme values. Larger models take too long to build many times.
_QUICK_SITES = 1024
_TRIAL_SIZES = 3
_TRIAL_CORNERS = 8


def check_limits(sweep: Sweep) -> None:
    """Check the stated limits on the largest model, without building it."""
    n = sweep.n_sites(sweep.site_points()[-1])
    for name, section in sweep.sections.items():
        if getattr(section, "matrices", None):
            limits.check_count(n, limits.STORED_MATRIX_SITES, "sites in a stored matrix", f"[{name}]: matrices = true")


def check_feasible(sweep: Sweep, local: bool = True) -> None:
    """Plan every measurement on a few small models and on the largest, which raises InputError where it cannot be made.

    For a `local` run, the model and its measurements must also fit this machine's memory. A cluster's driver may
    be small, and builds no model that takes over a quarter of its own.
    """
    by_size = sweep.site_points()
    if local:
        limits.check_memory(sweep.recipe.memory(by_size[-1]), f"[model] at {_shown(by_size[-1])}")
    from slsweep.measurements import plan

    for point in _trial_points(sweep, by_size, limits.machine_memory() / (1 if local else 4)):
        model = sweep.model(point)
        for name, section in sweep.sections.items():
            place = f"[{name}] at {_shown(point)}"
            for variant in _variants(section):
                try:
                    memory = plan(model, variant).cost.memory
                except InputError as error:
                    raise InputError(f"{place}: {str(error).removeprefix(f'[{name}]: ')}") from None
                limits.check_memory(memory if local else 0, place)


def _trial_points(sweep: Sweep, by_size: list[dict[str, Any]], memory: float) -> Iterator[dict[str, Any]]:
    """Small models at the extreme values of every other key, and then the largest model that fits in `memory`."""
    small = [point for point in by_size if sweep.n_sites(point) <= _QUICK_SITES]
    ends = {key: sorted({v[0], v[-1]}) for key, v in sweep.dims.items() if key not in (*sweep.site_dims, "instance")}
    for point in small[:1] + small[1:][-_TRIAL_SIZES:]:
        yield from (point | corner for corner in islice(grid_points(ends), _TRIAL_CORNERS))
    yield from [point for point in by_size[len(small) :] if sweep.recipe.memory(point) <= memory][-1:]


def _variants(section: Section) -> Iterator[Section]:
    ends = {key: dict.fromkeys(v if isinstance(v[0], str) else (v[0], v[-1])) for key, v in section.axes().items()}
    return iter({repr(v.axes()): v for v in (section.variant(**chosen) for chosen in grid_points(ends))}.values())


def _shown(point: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {spelling(value)}" for key, value in point.items()) or "its one point"
