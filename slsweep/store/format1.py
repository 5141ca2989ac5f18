"""Stores of format 1, which have no manifest. One is made up in memory, and the first change to the store writes it."""

import json
import tomllib
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from slsweep.schema.variables import Status
from slsweep.store import layout
from slsweep.store.arrays import DAMAGED, KEY_ENCODINGS, MISSING, Array, Entry, FaultyFileError
from slsweep.store.files import ROOT

if TYPE_CHECKING:
    from slsweep.store.tree import Tree

_NEVER_BLANK = {
    "equilibrium": ("energy", "specific_heat", "magnetization", "density", "compressibility", "order", "order2"),
    "covariance": ("cov_norm",),
    "mixing": ("t_mix_lower",),
    "localization": ("path_variance",),
}
"""Format 1 keeps no list of its chunks, and writes none that is all blank. But these variables have a value at every
exact or converged cell, so a chunk of theirs is known to be missing if it would cover such a cell."""


def read(tree: "Tree", listing: Mapping[str, Any]) -> None:
    """Fill a tree from the consolidated metadata and the files of a store of format 1."""
    place, nodes = tree.place, listing["metadata"]
    # zarr drops this checksum when a user edits the store with it, so such an edit does not count as damage.
    if listing.get("crc32") not in (None, zlib.crc32(json.dumps([tree.attrs.get("settings"), nodes]).encode())):
        raise FaultyFileError(f"{place.name}/{ROOT} {DAMAGED}. Restore it from a copy")
    arrays = {path: meta for path, meta in nodes.items() if meta.get("chunk_key_encoding") == KEY_ENCODINGS[0]}
    if layout.SITE_SET not in arrays:
        return
    groups = {layout.group_of(path) for path in arrays}
    for path, meta in nodes.items():
        if path in arrays:
            tree.nodes[path] = meta
        elif path in groups:
            tree.add_group(path, meta["attributes"])
    copied = [path for path in arrays if layout.is_copied(path, arrays[path]["attributes"].get("section"))]
    for path in copied:
        _read_copies(tree[path])
    keys = [key for key in place.files() if layout.group_of(key) in arrays.keys() - copied]
    keys = [key for key in keys if key.rpartition("/")[2].startswith("c") and not key.endswith(".part")]
    signatures = dict(zip(keys, place.each(place.signature, keys), strict=True))
    for array in (tree[path] for path in arrays if path not in copied):
        needed = _cells_with_values(array)
        for chunk in array.all_chunks():
            if (key := array.key(chunk)) in signatures or needed[array.region(chunk)[: needed.ndim]].any():
                array.entries[key] = Entry(signatures.get(key) or (0, 0), None)


def _read_copies(array: Array) -> None:
    """Read the files of an array of coordinates or statuses.

    A coordinate is taken from the diagnostics group first. The root's may be lost, or have been sorted by xarray.
    """
    tree = array.tree
    name = array.path.rpartition("/")[2]
    twins = (f"{layout.DIAGNOSTICS}/{name}", name) if array.section is None else ()
    paths = [path for path in dict.fromkeys([*twins, array.path]) if path in tree.nodes]
    paths = [path for path in paths if tree[path].chunks == array.chunks]
    for chunk in array.all_chunks():
        key = array.key(chunk)
        for path in paths:
            data = tree.place.read(path + key.removeprefix(array.path))
            if data is not None and (block := array.decode(data)) is not None:
                if not layout.is_blank(block).all():
                    tree.copies[key] = data
                break
        else:
            if array.section is None or data is not None:
                fault = MISSING if data is None else DAMAGED
                raise FaultyFileError(f"{tree.place.name}/{key} {fault}. Restore it from a copy")


def _cells_with_values(array: Array) -> NDArray[np.bool_]:
    """The cells at which an array cannot be blank."""
    if array.section is None:
        return np.array(True)
    if array.path == layout.version_path(array.section):
        return array.tree.vouched(array.section)
    if array.path in _NEVER_BLANK.get(array.section, ()):
        return layout.has_status(array.tree.statuses(array.section), (Status.EXACT, Status.CONVERGED))
    return np.array(False)


def listed(tree: "Tree", section: str) -> NDArray[np.bool_]:
    """For each cell of a section, whether the latest sweep file lists it. Format 1 keeps that file's text only."""
    from slsweep.schema.values import read_values, spelling  # pydantic is slow to import, and `status` is often run

    keys = tomllib.loads(tree.attrs["sweep_file"])
    model = keys["model"] if "function" in tree.settings else {"field": 0} | keys["model"]
    values: dict[str, Any] = {dim: read_values(dim, model[dim], float) for dim in tree.model_dims if dim in model}
    values["instance"] = range(len(model["file"]) if isinstance(model.get("file"), list) else keys.get("instances", 1))
    is_default = section == "equilibrium" and not keys.keys() & _NEVER_BLANK.keys()
    mask = np.array(section in keys or is_default)
    for dim in tree[layout.status_path(section)].dims:
        stored = tree[dim].read().tolist()
        wanted = set(map(spelling, values.get(dim, ())))
        mask = mask[..., None] & np.array([dim not in values or spelling(value) in wanted for value in stored])
    return mask
