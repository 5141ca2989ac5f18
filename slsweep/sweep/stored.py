"""The record of a sweep in its store: what a later run may change, and the model of a stored point."""

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from slsweep.errors import InputError
from slsweep.measurements import SECTIONS
from slsweep.schema.targets import TARGETS, is_tighter
from slsweep.schema.values import refuse_collisions
from slsweep.sweep.chains import chain_fingerprints, own_chains
from slsweep.sweep.families import FAMILIES, read_recipe
from slsweep.sweep.functions import FunctionRecipe, arguments_at, call_text
from slsweep.sweep.grid import Sweep
from slsweep.sweep.observables import fingerprints
from slsweep.sweep.table import ModelTable, Point, released_files

Record = dict[str, Any]
"""What `Sweep.record` gives: the seed, the model's keys and every section's settings, as JSON."""


class ConflictError(InputError):
    """Two records differ in a key that one store cannot hold two values of."""

    def __init__(self, key: str, change: str, difference: str = "it differs") -> None:
        super().__init__(f"{key}: {change}. One store holds one experiment: undo the change, or run into a new store")
        self.between_stores = f"{key}: {difference}"


def extend(stored: Record, sweep: Sweep, values: Mapping[str, Iterable[float]] | None = None) -> Record:
    """Return the record of a store after `sweep` has run on it. `values` are the store's coordinates.

    More values, instances, files, sections and dynamics are allowed. So are a larger `max_sweeps` and a tighter target,
    such as a larger `ess`. Any other change raises an InputError that names the key.
    """
    new = sweep.record()
    joined = _join_models(stored, new)
    for key, old in (values or {}).items():
        if key in sweep.dims:
            refuse_collisions(f"[model] {key}, with the store's values", {*map(float, old), *sweep.dims[key]})
    if isinstance(sweep.recipe, FunctionRecipe) and any(
        sweep.recipe.digest(grid["dims"]) != grid["digest"] for grid in stored["function"]["grids"]
    ):
        raise ConflictError("[model] function", "it no longer gives the models that the store holds")
    # A user's chain is tried again on the models that it was first tried on, which this sweep may no longer list.
    rebuilt = partial(stored_model, new, fetch=sweep.attachments().__getitem__)
    earlier_model = sweep.model if "function" in new else rebuilt
    for name, chain in own_chains(sweep.sections).items():
        untried = stored.get("chains", {}).get(name, {}).keys() - new["chains"][name].keys()
        new["chains"][name] |= chain_fingerprints(chain, sorted(untried), earlier_model)
    _join_measurements(joined, new, _tightened)
    for name, prints in stored.get("observables", {}).items() if sweep.observables else ():
        if fingerprints({name: sweep.observables[name]}, sweep.family, map(int, prints))[name] != prints:
            raise ConflictError("[equilibrium] observables", f"'{name}' no longer gives the values that it gave")
    return joined


def merge_records(first: Record, second: Record) -> Record:
    """Return the record of a store that holds the points of two others, or raise ConflictError.

    Their budgets and targets may differ. The looser is recorded, so that the file of either can run on the result.
    """
    joined = _join_models(first, second)
    if "function" in first:
        _compare("[model] function", first["function"]["name"], second["function"]["name"])
        for grid in first["function"]["grids"]:
            if any(other["dims"] == grid["dims"] and other != grid for other in second["function"]["grids"]):
                raise ConflictError("[model] function", "it gives other models", "it gave different models")
    _join_measurements(joined, second, _looser)
    return joined


def _join_models(old: Record, new: Record) -> Record:
    joined = copy.deepcopy(old)
    _compare("seed", old["seed"], new["seed"])
    _compare("[model] function", *(record.get("function", {}).get("draws") for record in (old, new)))
    # The order parameter follows from the other keys, so a change in it is the last thing to blame.
    for key in [key for key in old["words"] | new["words"] if key != "order_parameter"]:
        _compare(f"[model] {key}", old["words"].get(key), new["words"].get(key))
    if changed := sorted(old["dims"].keys() ^ new["dims"].keys()):
        change = f"the store's numeric keys are {', '.join(old['dims'])}"
        raise ConflictError(f"[model] {' and '.join(changed)}", change, "the stores have different numeric keys")
    for key, kind in old["dims"].items():
        if kind != new["dims"][key]:
            change = f"the store holds it as {kind}, and it is given as {new['dims'][key]} now"
            raise ConflictError(f"[model] {key}", change, "one store holds it as int, and the other as float")
    joined["listed"] = sorted({*old["listed"], *new["listed"]})
    joined["inputs"] = _joined_inputs(old["inputs"], new["inputs"])
    if "requests" in new:
        known = old.get("requests", [])
        joined["requests"] = known + [request for request in new["requests"] if request not in known]
    if "function" in old:
        grids = old["function"]["grids"]
        joined["function"]["grids"] = grids + [grid for grid in new["function"]["grids"] if grid not in grids]
    return joined


def _joined_inputs(old: list[Record], new: list[Record]) -> list[Record]:
    for instance, (before, now) in enumerate(zip(old, new, strict=False)):
        if before["sha256"] != now["sha256"]:
            change = f"instance {instance} was {before['name']}, not {now['name']}; new files go last"
            if before["name"] == now["name"]:
                change = f"{now['name']} has changed since the store was made"
            difference = f"instance {instance} comes from different files, {before['name']} and {now['name']}"
            raise ConflictError("[model] file", change, difference)
        if before.get("rules") != now.get("rules"):
            reason = f"{now['name']} was read by two versions of slsweep whose rules differ"
            raise ConflictError("[model] file", reason, reason)
    return old + new[len(old) :]


def _join_measurements(joined: Record, new: Record, choose: Callable[[str, str, Any, Any], Any]) -> None:
    """Add the sections of `new` to `joined`. `choose` settles each budget and target from its old and new value."""
    _compare("[model] order_parameter", joined["words"]["order_parameter"], new["words"]["order_parameter"])
    if "equilibrium" in joined["sections"] and "equilibrium" in new["sections"]:
        _compare("[equilibrium] observables", *(sorted(record.get("observables", {})) for record in (joined, new)))
    for name, prints in new.get("observables", {}).items():
        known = joined.setdefault("observables", {}).setdefault(name, {})
        if any(known.get(sites, value) != value for sites, value in prints.items()):
            change = f"'{name}' no longer gives the values that it gave"
            raise ConflictError("[equilibrium] observables", change, f"'{name}' is not the same function in both")
        known.update(prints)
    _join_chains(joined, new)
    for name, keys in new["sections"].items():
        joined["sections"][name] = _joined_section(name, joined["sections"].get(name, keys), keys, choose)


def _join_chains(joined: Record, new: Record) -> None:
    """Add the fingerprints of the user's chains. A name that both records list must mean the same chain in both."""
    names = [{name for keys in r["sections"].values() for name in keys.get("dynamics", ())} for r in (joined, new)]
    for name in sorted(names[0] & names[1]):
        before, now = (record.get("chains", {}).get(name) for record in (joined, new))
        if before is None or now is None:
            same = before is now  # a built-in dynamics has no fingerprint
        else:
            same = all(before[point] == now[point] for point in before.keys() & now.keys())
        if not same:
            change = (
                f"'{name}' behaves or is declared otherwise than the chain of that name in the store "
                "(under a new name, from slsweep.Chain(function, name=...), it can join the store)"
            )
            raise ConflictError("dynamics", change, f"'{name}' is not the same chain in both")
    for name, prints in new.get("chains", {}).items():
        joined.setdefault("chains", {}).setdefault(name, {}).update(prints)


def _joined_section(name: str, old: Record, new: Record, choose: Callable[[str, str, Any, Any], Any]) -> Record:
    plain = SECTIONS[name].model_construct()
    defaults = plain.model_dump(mode="json", exclude={"observables"})  # a key that is newer than a record had these
    joined = {}
    for key, default in defaults.items():
        before, value = old.get(key, default), new.get(key, default)
        if key in plain.axis_keys():
            joined[key] = before + [item for item in value if item not in before]
        elif key == "max_sweeps" or key in TARGETS:
            joined[key] = choose(name, key, before, value)
        else:
            _compare(f"[{name}] {key}", *(sorted(v) if isinstance(v, list) else v for v in (before, value)))
            joined[key] = value
    return joined


def _asks_for_more(key: str, value: Any, other: Any) -> bool:
    return value > other if key == "max_sweeps" else is_tighter(key, value, other)


def _tightened(section: str, key: str, before: Any, value: Any) -> Any:
    """A key that is left to its default of None may follow any value."""
    if value is not None and _asks_for_more(key, before, value):
        direction = "grow" if value < before else "shrink"
        reason = f"it can only {direction}, and it is {value} now and was {before}"
        raise ConflictError(f"[{section}] {key}", "it cannot be turned off once it is on" if value is False else reason)
    return value


def _looser(section: str, key: str, first: Any, second: Any) -> Any:
    return second if _asks_for_more(key, first, second) else first


def _compare(key: str, old: Any, new: Any) -> None:
    if old != new:
        was, now = ("not set" if value is None else repr(value) for value in (old, new))
        raise ConflictError(
            key, f"it is {now} now, and was {was} when the store was made", f"it is {was} in one and {now} in the other"
        )


def stored_model(record: Record, point: Point, fetch: Callable[[str], bytes]) -> Any:
    """Return the model of a point. `fetch` gives the bytes of an input file from its hash."""
    point = {key: (int if kind == "int" else float)(point[key]) for key, kind in record["dims"].items()}
    if function := record.get("function"):
        call = call_text(function["name"], arguments_at(point, function["words"], function["draws"], record["seed"]))
        raise InputError(f"this store's models came from a Python function, which it does not hold; call {call}")
    given = {key: value for key, value in (record["words"] | point).items() if key != "instance"}
    if "order_parameter" not in FAMILIES[given["family"]].keys:
        del given["order_parameter"]
    file = record["inputs"][point.get("instance", 0)] if record["inputs"] else {}
    if file:
        given["file"] = file["name"]
    table = ModelTable(given, record["seed"], 1, lambda _: fetch(file["sha256"]), released_files=released_files(record))
    return read_recipe(table).model(point)
