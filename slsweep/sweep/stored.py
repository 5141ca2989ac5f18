"""The record of a sweep in its store: what a later run may change, and the model of a stored point."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from slsweep.errors import InputError
from slsweep.models import Order, SpinModel
from slsweep.schema.values import refuse_collisions
from slsweep.sweep.families import read_recipe
from slsweep.sweep.functions import FunctionRecipe, arguments_at, call_text
from slsweep.sweep.grid import Sweep
from slsweep.sweep.observables import fingerprints
from slsweep.sweep.table import ModelTable, Point

Record = dict[str, Any]


def extend(stored: Record, sweep: Sweep, values: Mapping[str, Iterable[float]] | None = None) -> Record:
    """The record of a store after `sweep` has run on it. `values` are the store's coordinates.

    More values, instances, files, sections and dynamics are allowed, and so is a larger `max_sweeps`.
    Any other change raises an InputError that names the key.
    """
    new, merged = sweep.record(), copy.deepcopy(stored)
    _compare("seed", stored["seed"], new["seed"])
    _compare("[model] function", *(r["function"]["draws"] if "function" in r else None for r in (stored, new)))
    for key in [key for key in stored["words"] | new["words"] if key != "order_parameter"]:
        _compare(f"[model] {key}", stored["words"].get(key), new["words"].get(key))
    _compare_dims(stored["dims"], new["dims"])
    for key, old in (values or {}).items():
        if key in sweep.dims:
            refuse_collisions(f"[model] {key}, with the store's values", {*map(float, old), *sweep.dims[key]})
    merged["listed"] = sorted({*stored["listed"], *new["listed"]})
    merged["inputs"] = _merged_inputs(stored["inputs"], new["inputs"])
    if isinstance(sweep.recipe, FunctionRecipe):
        merged["function"]["grids"] = _merged_grids(stored["function"]["grids"], new["function"]["grids"], sweep.recipe)
    _compare("[model] order_parameter", stored["words"]["order_parameter"], new["words"]["order_parameter"])
    for name, keys in new["sections"].items():
        merged["sections"][name] = _merged_section(name, stored["sections"].get(name, keys), keys, sweep)
    if "equilibrium" in stored["sections"] and "equilibrium" in new["sections"]:
        _compare_observables(stored.get("observables", {}), sweep)
    for name, prints in new.get("observables", {}).items():
        merged.setdefault("observables", {}).setdefault(name, {}).update(prints)
    return merged


def stored_model(record: Record, point: Point, fetch: Callable[[str], bytes]) -> Any:
    """The model of a point. `fetch` gives the bytes of an input file from its hash."""
    point = {key: (int if kind == "int" else float)(point[key]) for key, kind in record["dims"].items()}
    if function := record.get("function"):
        call = call_text(function["name"], arguments_at(point, function["words"], function["draws"], record["seed"]))
        raise InputError(f"this store's models came from a Python function, which it does not hold; call {call}")
    given = {
        key: value for key, value in (record["words"] | point).items() if key not in ("order_parameter", "instance")
    }
    file = record["inputs"][point.get("instance", 0)] if record["inputs"] else {}
    table = ModelTable(
        given | ({"file": file["name"]} if file else {}), record["seed"], 1, lambda _: fetch(file["sha256"])
    )
    model = read_recipe(table).model(point)
    if isinstance(model, SpinModel) and record["words"]["order_parameter"] == "overlap":
        model.order = Order.plain("overlap", model.n)
    return model


def refuse_change(key: str, change: str) -> NoReturn:
    raise InputError(f"{key}: {change}. One store holds one experiment: undo the change, or run into a new store")


def _compare(key: str, old: Any, new: Any) -> None:
    if old != new:
        was, now = ("not set" if value is None else repr(value) for value in (old, new))
        refuse_change(key, f"it is {now} now, and was {was} when the store was made")


def _compare_dims(old: Mapping[str, str], new: Mapping[str, str]) -> None:
    if changed := sorted(old.keys() ^ new.keys()):
        refuse_change(f"[model] {' and '.join(changed)}", f"the store's numeric keys are {', '.join(old)}")
    for key, kind in old.items():
        if kind != new[key]:
            refuse_change(f"[model] {key}", f"the store holds it as {kind}, and it is given as {new[key]} now")


def _merged_inputs(old: list[Record], new: list[Record]) -> list[Record]:
    for instance, (before, now) in enumerate(zip(old, new, strict=False)):
        if before["sha256"] != now["sha256"]:
            if before["name"] == now["name"]:
                refuse_change("[model] file", f"{now['name']} has changed since the store was made")
            refuse_change(
                "[model] file", f"instance {instance} was {before['name']}, not {now['name']}; new files go last"
            )
    return old + new[len(old) :]


def _merged_grids(old: list[Record], new: list[Record], recipe: FunctionRecipe) -> list[Record]:
    if any(recipe.digest(grid["dims"]) != grid["digest"] for grid in old):
        refuse_change("[model] function", "it no longer gives the models that the store holds")
    return old + [grid for grid in new if grid not in old]


def _merged_section(name: str, old: Record, new: Record, sweep: Sweep) -> Record:
    section, merged = sweep.sections[name], dict(new)
    old = type(section)().model_dump(mode="json") | old  # a key that is newer than the store had its default
    for key, value in new.items():
        before = old[key]
        if key in section.axes():
            merged[key] = before + [item for item in value if item not in before]
        elif key == "max_sweeps":
            if value < before:
                refuse_change(f"[{name}] max_sweeps", f"it can only grow, and it is {value} now and was {before}")
        else:
            _compare(f"[{name}] {key}", *(sorted(v) if isinstance(v, list) else v for v in (before, value)))
    return merged


def _compare_observables(old: Mapping[str, Mapping[str, str]], sweep: Sweep) -> None:
    _compare("[equilibrium] observables", sorted(old), sorted(sweep.observables))
    for name, prints in old.items():
        if fingerprints({name: sweep.observables[name]}, sweep.family, map(int, prints))[name] != prints:
            refuse_change("[equilibrium] observables", f"'{name}' no longer gives the values that it gave")
