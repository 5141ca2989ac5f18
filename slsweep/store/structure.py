"""Adding arrays to a store, and growing those that it has. All of it happens in memory, until the tree is committed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slsweep.errors import InputError
from slsweep.schema.variables import Status, Variable, status_of
from slsweep.store import layout
from slsweep.store.arrays import KEY_ENCODINGS, Array, array_metadata
from slsweep.store.tree import Tree

Placed = Mapping[str, Mapping[str, int]]
"""For each section and each axis that it gains, the position along that axis of the cells that it has already."""

_MOST_CHUNKS_OVER_IDEAL = 2
"""An array that has grown is cut anew once it has this many times the chunks of a fresh one."""


def add_array(tree: Tree, path: str, sizes: Mapping[str, int], dtype: DTypeLike, attrs: Mapping[str, Any]) -> None:
    """Declare an array. Those of a section begin with the dimensions of its statuses, which must come first."""
    if path in tree.user_nodes:
        raise InputError(f"{tree.place.name} holds an array of yours named '{path}', which slsweep needs; rename it")
    if (group := layout.group_of(path)) and group not in tree.nodes:
        tree.add_group(group, {})
    tree.set_node(path, array_metadata(sizes, _ideal_chunks(tree, path, sizes, dtype, attrs), dtype, attrs))


def put_array(tree: Tree, path: str, dims: Sequence[str], values: NDArray[Any], attrs: Mapping[str, Any]) -> None:
    """Declare an array that the manifest copies, unless it exists, and set its values."""
    if path not in tree.nodes:
        add_array(tree, path, dict(zip(dims, values.shape, strict=True)), values.dtype, attrs)
    tree[path].write(values)


def add_record(tree: Tree, section: str, path: str, dtype: DTypeLike, variable: Variable) -> Array:
    """Return an array with one value for each cell of a section, after declaring it if it is new."""
    if path not in tree.nodes:
        add_array(tree, path, tree[layout.status_path(section)].sizes, dtype, variable.attrs | {"section": section})
    return tree[path]


def add_section(tree: Tree, section: str, sizes: Mapping[str, int]) -> None:
    """Declare the statuses of a section, if it is new, and the records that every section has."""
    path = layout.status_path(section)
    attrs = status_of(section).attrs | {"section": section}
    if path not in tree.nodes:
        add_array(tree, path, sizes, np.int8, attrs)
        tree[path].write(np.full(list(sizes.values()), Status.UNREQUESTED, np.int8))
    tree[path].attrs.update(attrs)
    version = Variable("", f"version of slsweep that computed [{section}]", flags=("none",))
    add_record(tree, section, layout.version_path(section), np.int16, version)
    add_record(tree, section, layout.checksum_path(section), np.uint32, Variable("", "checksum of each cell's values"))


def _ideal_chunks(
    tree: Tree, path: str, sizes: Mapping[str, int], dtype: DTypeLike, attrs: Mapping[str, Any]
) -> list[int]:
    """Return the shape of an array's chunks, which leaves room for the sweep to be extended.

    An input file is cut into pieces of 16 MB. A coordinate gets room for about 1,024 values in all.
    """
    lengths = list(sizes.values())
    if layout.group_of(path) == layout.INPUTS:
        return [max(1, min(lengths[0], 2**24))]
    if (section := attrs.get("section")) is None:
        return layout.chunk_shape(lengths, [round(1024 ** (1 / len(sizes))) for _ in sizes], (), float)
    status = layout.status_path(section)
    lead = len(sizes if path == status else tree.nodes[status]["shape"])
    # Room is left for the values that a dimension is likely to gain. The last is the temperature or the fugacity.
    likely = dict.fromkeys(tree.model_dims, 4) | {"instance": 32} | dict.fromkeys(tree.model_dims[-1:], 256)
    grid = {dim: (sizes[dim], likely.get(dim, 1)) for dim in list(sizes)[:lead]}
    if (
        f"{layout.group_of(path)}/{layout.SITE_DIMS[0]}" in tree.nodes and "size" in grid
    ):  # the other sizes are in other groups
        grid["size"] = (1, 1)
    return layout.chunk_shape([n for n, _ in grid.values()], [room for _, room in grid.values()], lengths[lead:], dtype)


def grow(
    tree: Tree, lengths: Mapping[str, int], section_dims: Mapping[str, Sequence[str]], placed: Placed
) -> list[Callable[[], None]]:
    """Give the dimensions these lengths, and the sections' cells these dimensions. New cells are unrequested.

    Most arrays only get a new shape. One that gains a dimension, outgrows its chunks along one of its own, or would
    have too many chunks is copied into new ones. Returns those copies as jobs, to be run before the commit.
    """
    arrays = sorted(map(tree.__getitem__, tree.arrays()), key=lambda array: not array.path.endswith("_status"))
    old_dims = {section: tree[layout.status_path(section)].dims for section in {a.section for a in arrays} if section}
    jobs: list[Callable[[], None]] = []
    for old in arrays:
        section = old.section or ""
        own = old.dims[len(old_dims[section]) :] if section else ()
        dims = (*section_dims.get(section, old_dims[section]), *own) if section else old.dims
        sizes = {dim: lengths.get(dim) or old.sizes[dim] for dim in dims}
        if dims == old.dims and sizes == old.sizes:
            continue
        whole = None
        if old.is_copied:
            fill = Status.UNREQUESTED if old.path == layout.status_path(section) else None
            whole = old.gather({dim: np.arange(n) for dim, n in sizes.items()}, placed.get(section, {}), fill)
        meta = tree.nodes[old.path] | {"shape": list(sizes.values())}
        chunks = _ideal_chunks(tree, old.path, sizes, old.dtype, old.attrs)
        if dims != old.dims or any(sizes[dim] != old.sizes[dim] for dim in own) or _is_fragmented(meta, chunks):
            encoding = KEY_ENCODINGS[meta["chunk_key_encoding"] == KEY_ENCODINGS[0]]
            meta = array_metadata(sizes, chunks, old.dtype, old.attrs) | {"chunk_key_encoding": encoding}
            if old.is_copied:
                for chunk in old.all_chunks():
                    old.discard(old.key(chunk))
            else:
                tree.obsolete.update(old.entries)
                tree.entries[old.path] = {}
                jobs += [partial(_copy, old, placed.get(section, {}))] if old.entries else []
        tree.set_node(old.path, meta)
        if whole is not None:
            tree[old.path].write(whole)
    return jobs


def _is_fragmented(meta: Mapping[str, Any], ideal: Sequence[int]) -> bool:
    count = layout.count_chunks(meta["shape"], meta["chunk_grid"]["configuration"]["chunk_shape"])
    return count > _MOST_CHUNKS_OVER_IDEAL * layout.count_chunks(meta["shape"], ideal)


def _copy(old: Array, placed: Mapping[str, int]) -> None:
    """Rewrite an array in its new shape and chunks. `placed` gives the position of its values along each new axis."""
    new = old.tree[old.path]
    sizes = old.sizes
    for chunk in new.all_chunks():
        positions = new.positions(chunk)
        if all(along[0] < sizes.get(dim, np.inf) for dim, along in positions.items()):
            new.save(chunk, new.padded(old.gather(positions, placed)))


def repeat_coordinates(tree: Tree) -> None:
    """Copy the root's coordinates into every group that holds results, so that `sel` works in each."""
    used: dict[str, list[str]] = {group: [] for group in (layout.DIAGNOSTICS, *layout.site_groups(tree.nodes))}
    others = []
    for path in tree.arrays():
        meta = tree.nodes[path]
        used.get(layout.group_of(path), []).extend(meta["dimension_names"])
        if "/" not in path and "section" not in meta["attributes"] and meta["dimension_names"] != [path]:
            others.append(path)
    tree.attrs["coordinates"] = " ".join(others)
    for group, dims in used.items():
        add_coordinates(tree, group, dims)


def add_coordinates(tree: Tree, group: str, dims: Collection[str]) -> None:
    """Give a group the root's coordinates of the model, and those along `dims`, exactly as the root has them."""
    others = tree.attrs["coordinates"]
    tree.add_group(group, {"coordinates": others})
    for name in dict.fromkeys(name for name in (*tree.model_dims, *others.split(), *dims) if name in tree.nodes):
        path = f"{group}/{name}"
        root = tree[name]
        old = tree[path] if path in tree.nodes else None
        copies: dict[str, bytes | None] = dict.fromkeys(map(old.key, old.all_chunks())) if old else {}
        copies |= {f"{group}/{key}": tree.copies.get(key) for key in map(root.key, root.all_chunks())}
        tree.set_node(path, tree.nodes[name] | {"attributes": dict(root.attrs)})
        for key, data in copies.items():
            tree.set_copy(key, data)


def flag_codes(array: Array, words: Sequence[str]) -> NDArray[Any]:
    """Return the integer that stands for each word in an array. New words go last, so stored integers keep meaning."""
    flags = list(dict.fromkeys([*array.flags, *words]))
    array.attrs.update(flag_values=list(range(len(flags))), flag_meanings=" ".join(flags))
    return np.array([flags.index(word) for word in words], array.dtype)
