"""The hash of each instance. A store rebuilds instances from their seeds, and must never give two of them one label."""

import math
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from slsweep import limits
from slsweep.errors import InputError
from slsweep.schema.section import LEVEL_KEYS
from slsweep.store import layout
from slsweep.store.arrays import Index
from slsweep.store.structure import add_array
from slsweep.store.tree import Tree
from slsweep.sweep import Sweep, instance_hash, stored_model

_WEIGHING_KEYS = (*LEVEL_KEYS, "variance")
"""The keys of the built-in families that weigh the states of an instance, and leave the instance as it is."""

# Before a run, only so many instances and bytes are rebuilt, spread evenly. Workers hash all that they build.
_REBUILT_INSTANCES = 256
_REBUILT_BYTES = 2**27
_REBUILT_SITES = 2**12


def declare(tree: Tree) -> None:
    """Add the array of hashes, in which 0 stands for an instance that has not been hashed."""
    if layout.INSTANCE_HASH not in tree.nodes:
        is_function = "function" in tree.settings  # it may do anything with any of its parameters
        sizes = {dim: tree[dim].shape[0] for dim in tree.model_dims if is_function or dim not in _WEIGHING_KEYS}
        add_array(tree, layout.INSTANCE_HASH, sizes, np.uint32, {"long_name": "hash of the instance", "units": "1"})


def record(tree: Tree, index: Index, hashes: NDArray[np.uint32]) -> None:
    """Enter the hashes of the models at some points, or refuse them if the store holds other instances there."""
    array = tree[layout.INSTANCE_HASH]
    index = index[[tree.model_dims.index(dim) for dim in array.dims]][:, hashes != 0]
    hashes = hashes[hashes != 0]
    stored = array.read_cells(index)
    if not stored.all():
        array.write_cells(index[:, stored == 0], hashes[stored == 0])
        stored = array.read_cells(index)
    if (different := np.flatnonzero(stored != hashes)).size:
        refuse(tree, tree.labels_at(array.dims, index[:, different[0]]))


def check_sweep(tree: Tree, sweep: Sweep) -> None:
    """Rebuild instances that the store has, and refuse the sweep if one differs.

    They are those that the sweep lists too. If it lists none of them, the store's first is rebuilt from its record.
    """
    if layout.INSTANCE_HASH not in tree.nodes or "function" in tree.settings:  # `extend` has compared its models
        return
    array = tree[layout.INSTANCE_HASH]
    labels = {dim: tree[dim].read() for dim in array.dims}
    hashes = array.read()
    known = np.argwhere(hashes)
    listed = np.ones(len(known), bool)
    for dim, along in zip(array.dims, known.T, strict=True):
        listed &= np.isin(labels[dim], sweep.dims[dim])[along]

    def point_at(cell: NDArray[np.intp]) -> dict[str, Any]:
        instance = {dim: labels[dim][k].item() for dim, k in zip(array.dims, cell, strict=True)}
        return {dim: values[0] for dim, values in sweep.dims.items()} | instance

    if (
        len(known)
        and not listed.any()
        and not sweep.instance_files
        and tree["n_sites"].read().flat[0] <= _REBUILT_SITES
    ):
        checked_model(tree, point_at(known[0]))
    budget = _REBUILT_BYTES
    for cell in known[listed][:: math.ceil(listed.sum() / _REBUILT_INSTANCES) or 1]:
        point = point_at(cell)
        memory = sweep.recipe.memory(point)
        if budget > 0 and memory < limits.machine_memory() / 4:
            budget -= memory
            if instance_hash(sweep.model(point)) != hashes[tuple(cell)]:
                refuse(tree, {dim: point[dim] for dim in array.dims})


def checked_model(tree: Tree, point: Mapping[str, Any]) -> Any:
    """Rebuild a point's model from the store's record, and refuse it unless it is the instance that was measured."""
    model = stored_model(tree.settings, point, lambda name: tree[f"{layout.INPUTS}/{name}"].read().tobytes())
    if layout.INSTANCE_HASH in tree.nodes:
        array = tree[layout.INSTANCE_HASH]
        stored = array.take([np.flatnonzero(tree[dim].read() == point[dim]) for dim in array.dims]).item()
        if stored not in (0, instance_hash(model)):
            refuse(tree, {dim: point[dim] for dim in array.dims})
    return model


def refuse(tree: Tree, instance: Mapping[str, Any]) -> NoReturn:
    """Raise the error for an instance that was rebuilt from its seed and differs from the one that was measured."""
    where = layout.point_text(instance) or "its one point"
    raise InputError(
        f"the instance at {where} is not the one whose results {tree.place.name} holds: its graph, couplings or "
        f"fields differ. Use the versions of numpy and of slsweep ({tree.attrs['slsweep_version']}) that made the "
        "store, on every machine, or run into a new store"
    )
