"""From a sweep file, or a dict like one, to a checked Sweep."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from slsweep.devices import DEVICES
from slsweep.errors import InputError
from slsweep.measurements import SECTIONS
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.names import OF_THE_STORE, check_names
from slsweep.models.checks import as_count
from slsweep.models.readers import decoded, file_bytes
from slsweep.portable import Portable
from slsweep.schema.parsing import choice, parse, suggestion
from slsweep.schema.section import Section, Study
from slsweep.sweep.families import MODEL_KEYS, read_recipe
from slsweep.sweep.feasibility import check_limits
from slsweep.sweep.grid import Sweep
from slsweep.sweep.recipe import Recipe
from slsweep.sweep.refinement import Refine, refined_key
from slsweep.sweep.table import ModelTable, grid_points, reader_in, released_files
from slsweep.sweep.toml_text import as_toml, parse_toml

_TOP_KEYS = ("seed", "instances", "device")
_KEYS_OF_TABLES = {name: keys.model_fields for name, keys in (SECTIONS | {"refine": Refine}).items()}
_TABLES = ("model", *_KEYS_OF_TABLES)


RecordFinder = Callable[[str], Mapping[str, Any] | None]
"""Given a sweep's name, it returns the record in the store that the sweep will run on, or None if there is none yet."""


def load(source: str | os.PathLike[str] | Mapping[str, Any], stored: RecordFinder = lambda name: None) -> Sweep:
    """Read and check a sweep and its input files. Bad input raises an InputError that names the key.

    A file that the `stored` record holds is read by the rules that read it then, so that the store keeps its models.
    """
    if isinstance(source, Mapping):
        return _build(source, "sweep", None, Path(), stored)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a sweep is the path of a TOML file, or a dict, not {type(source).__name__}")
    path = Path(os.path.expanduser(source))
    text = decoded(file_bytes(path), str(path))
    with _within(f"{path}: "):
        return _build(parse_toml(text), path.stem, text, path.parent, stored)


@contextmanager
def _within(place: str) -> Iterator[None]:
    """Put `place` in front of the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{error}") from error.__cause__


def _build(keys: Mapping[str, Any], name: str, text: str | None, folder: Path, stored: RecordFinder) -> Sweep:
    _check_layout(keys)
    seed = as_count("seed", keys.get("seed", 0), 0)
    instances, counts = _read_instances(keys.get("instances", 1))
    device = choice("device", keys.get("device", "cpu"), DEVICES)
    refine = parse(Refine, keys["refine"], "[refine]") if "refine" in keys else None
    asked = [key for key in SECTIONS if key in keys or (refine and key == Equilibrium.name)] or [Equilibrium.name]
    sections = {key: parse(SECTIONS[key], keys.get(key, {}), f"[{key}]") for key in asked}
    table = ModelTable(keys["model"], seed, instances, reader_in(folder), counts=counts)
    if "file" in table.given:
        table.released_files = released_files(stored(name))
    with _within("[model]: "):
        recipe = read_recipe(table)
    if refine:
        with _within("[refine]: "):
            refined_key(table.dims, recipe.family)
    if instances > len(table.dims.get("instance", (0,))):
        table.notes.append(f"instances = {instances} has no effect, because nothing in this model is random")
    if device == "gpu" and (
        others := [f"[{key}]" for key, s in sections.items() if not s.may_group(Study(1, 1, device))]
    ):
        table.notes.append(f"the GPU does not serve {' and '.join(others)}, which will run on the CPU")
    sections = {key: _carrying_observables(s.for_family(recipe.family), table, recipe) for key, s in sections.items()}
    sweep = Sweep(name, text or as_toml(keys), table, recipe, sections, device, refine)
    check_limits(sweep)
    return sweep


def _read_instances(given: Any) -> tuple[int, dict[int, int]]:
    """Return the largest number of instances and, where the key is a table, the number for each size."""
    if not isinstance(given, Mapping):
        return as_count("instances", given, 1), {}
    if not given or not all(str(size).isdecimal() for size in given):
        raise InputError(f"instances = {dict(given)}: give a count for each size, as in {{ 4 = 8192, 8 = 4096 }}")
    counts = {int(size): as_count(f"instances of size {size}", count, 1) for size, count in given.items()}
    if len(counts) < len(given):
        raise InputError("instances: a size is listed twice")
    return max(counts.values()), counts


def _check_layout(keys: Mapping[str, Any]) -> None:
    for key, value in keys.items():
        if key in MODEL_KEYS or key == "function":
            raise InputError(f"the key '{key}' belongs under [model]")
        if key not in (*_TOP_KEYS, *_TABLES):
            homes = " or ".join(f"[{name}]" for name, known in _KEYS_OF_TABLES.items() if key in known)
            advice = f"it belongs under {homes}" if homes else suggestion(str(key), (*_TOP_KEYS, *_TABLES))
            raise InputError(f"unknown {'section' if isinstance(value, Mapping) else 'key'} '{key}'; {advice}")
        if key in _TABLES and not isinstance(value, Mapping):
            raise InputError(f"'{key}' must be a section: write [{key}] on a line of its own, or give a dict in Python")
        for stray in _TOP_KEYS if key in _TABLES else ():
            if stray in value:
                raise InputError(f"[{key}]: the key '{stray}' belongs at the top of the file, above every section")
    if "model" not in keys:
        raise InputError("the section [model] is missing")


def _carrying_observables(section: Section, table: ModelTable, recipe: Recipe) -> Section:
    """Check the names of the section's observables, and wrap them so that they can be sent to workers."""
    if not isinstance(section, Equilibrium) or not section.observables:
        return section
    derived = recipe.structure(next(grid_points(table.dims)))  # such as β on Nishimori's line
    with _within("[equilibrium] observables: "):
        check_names({*table.dims, *table.words, *derived} - OF_THE_STORE, section.observables)
    return section.model_copy(update={"observables": {k: Portable(f) for k, f in section.observables.items()}})
