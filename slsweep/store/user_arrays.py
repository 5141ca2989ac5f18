"""Arrays that a user has added to a store, with `to_zarr(store, mode="a")` for instance.

They grow with the store. xarray also rewrites the coordinates' files when it adds an array, and `slsweep.open` sorts
the coordinates while the store keeps them in the order in which they came. An array that was added since the last run
is therefore in the order of those files, which may not be the store's.
"""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.store import layout
from slsweep.store.files import ROOT
from slsweep.store.tree import Tree, is_own_metadata, parse_metadata


def find(tree: Tree, paths: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the metadata of the user's nodes among these paths. Those at the top get the store's current shape."""
    found = {}
    for path in paths:
        data = None if path in tree.nodes else tree.place.read(f"{path}/{ROOT}")
        if not is_own_metadata(data) and (meta := parse_metadata(data)):
            meta.pop("consolidated_metadata", None)
            for k, dim in enumerate(meta.get("dimension_names") or ()):
                if "/" not in path and _is_coordinate(tree, dim):
                    meta["shape"][k] = max(meta["shape"][k], tree[dim].shape[0])
            found[path] = meta
    return found


def _is_coordinate(tree: Tree, dim: str) -> bool:
    return dim in tree.nodes and tree.nodes[dim].get("dimension_names") == [dim]


def reordering(tree: Tree, path: str, meta: dict[str, Any]) -> dict[str, NDArray[np.intp]]:
    """For each dimension along which a user's array is not in the store's order, the positions that put it so."""
    orders = {}
    for dim in (dim for dim in meta.get("dimension_names") or () if _is_coordinate(tree, dim)):
        array = tree[dim]
        blocks: list[Any] = [array.decode(tree.place.read(array.key(chunk))) for chunk in array.all_chunks()]
        if all(block is not None for block in blocks):
            stored = array.read().tolist()
            in_file = np.concatenate(blocks)[: len(stored)].tolist()
            if in_file != stored and set(in_file) == set(stored):
                position = {value: k for k, value in enumerate(in_file)}
                orders[dim] = np.array([position[value] for value in stored])
    return orders if orders and _digest(tree, path) != tree.user_digests.get(path) else {}


def adopt(tree: Tree) -> bool:
    """Put the user's arrays in the store's order and note their checksums, in memory. Say whether anything changed.

    The reordered chunks are saved with the manifest before their files are replaced, so a kill loses none of them.
    """
    paths = [path for path, meta in tree.user_nodes.items() if "/" not in path and meta["node_type"] == "array"]
    for path in paths:
        if orders := reordering(tree, path, tree.user_nodes[path]):
            for key, data in _reordered_chunks(tree, path, orders).items():
                tree.set_copy(f"{path}/{key}", data)
    before = tree.user_digests
    tree.user_digests = {path: _digest(tree, path) for path in paths}
    return tree.user_digests != before


def being_reordered(tree: Tree) -> dict[str, bytes]:
    """The chunks of users' arrays that the manifest holds for the moment."""
    return {key: data for key, data in tree.copies.items() if layout.group_of(key) not in tree.nodes}


def grow(tree: Tree) -> None:
    """Give the user's arrays the shape that the store has now. Their new cells hold their fill value."""
    for path, meta in find(tree, [path for path in tree.user_nodes if "/" not in path]).items():
        tree.user_nodes[path] = meta
        if meta.get("shape") != parse_metadata(tree.place.read(f"{path}/{ROOT}")).get("shape"):
            tree.unwritten |= {ROOT, f"{path}/{ROOT}"}


def _digest(tree: Tree, path: str) -> int:
    """Return a checksum of a user's array's chunks. Where the manifest holds a copy of one, the copy counts."""
    keys = {*tree.place.files(path), *(key for key in tree.copies if key.startswith(f"{path}/"))}
    digest = 0
    for key in sorted(key for key in keys if not key.endswith((ROOT, ".part"))):
        digest = zlib.crc32(tree.copies.get(key) or tree.place.read(key) or b"", digest)
    return digest


def _reordered_chunks(tree: Tree, path: str, orders: dict[str, NDArray[np.intp]]) -> dict[str, bytes]:
    """Permute a user's array along some dimensions, in memory, and return its new chunks' files by name."""
    import zarr
    from zarr.core.buffer import cpu
    from zarr.storage import MemoryStore

    keys = [key for key in tree.place.files(path) if not key.endswith(".part")]
    files: Any = {key.removeprefix(f"{path}/"): cpu.Buffer.from_bytes(tree.place.read(key) or b"") for key in keys}
    with zarr.config.set({"array.write_empty_chunks": True}):
        array = zarr.open_array(MemoryStore(files), mode="r+")
        values = np.asarray(array[...])
        for axis, dim in enumerate(tree.user_nodes[path]["dimension_names"]):
            values = values.take(orders[dim], axis) if dim in orders else values
        array[...] = values
    return {key: buffer.to_bytes() for key, buffer in files.items() if key != ROOT}
