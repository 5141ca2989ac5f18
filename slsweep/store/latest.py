"""Which of a store's points the latest run's file lists. The store keeps that file's text, and all earlier points."""

import json
import tomllib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.measurements import SECTIONS
from slsweep.schema.dynamics import coordinate
from slsweep.schema.parsing import parse
from slsweep.schema.values import read_values, spelling
from slsweep.store import layout
from slsweep.store.tree import Tree


def listed(tree: Tree, section: str) -> NDArray[np.bool_]:
    """A mask over the section's statuses."""
    keys, dims = tomllib.loads(tree.attrs["sweep_file"]), tree[layout.status_path(section)].dims
    asked = [name for name in SECTIONS if name in keys] or ["equilibrium"]
    mask, values = np.array(section in asked), _values(tree, keys, section)
    for dim in dims:
        stored = tree[dim].read().tolist()
        wanted = set(map(_identity, values.get(dim, stored)))
        mask = mask[..., None] & np.array([_identity(value) in wanted for value in stored])
    return mask


def _identity(value: Any) -> str:
    return value if isinstance(value, str) else spelling(value)


def _values(tree: Tree, keys: dict[str, Any], section: str) -> dict[str, Any]:
    model, record = keys["model"], json.loads(tree.attrs["settings"])
    given = model if "function" in record else {"field": 0} | model
    values: dict[str, Any] = {dim: read_values(dim, given[dim], float) for dim in record["dims"] if dim in given}
    values["instance"] = range(len(model["file"]) if isinstance(model.get("file"), list) else keys.get("instances", 1))
    if SECTIONS[section]().axes():
        settings = parse(SECTIONS[section], keys.get(section, {}), f"[{section}]")
        axes = settings.for_family(record["words"].get("family", "")).axes()
        values |= {name: coordinate(name, chosen) for name, chosen in axes.items()}
    return values
