"""Writing and withdrawing the cells of a section. A cell is one variant of the section at one point."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.store import layout
from slsweep.store.arrays import Array, Chunk, Entry, Index, digest_of
from slsweep.store.files import in_parallel
from slsweep.store.tree import Tree

Column = tuple[NDArray[np.intp], NDArray[Any]]
"""Values for one array: which of the cells that are being written have any, and a row of values for each."""

_BATCH_BYTES = 2**26
_HASHED_TOGETHER = 1 << 14  # so many values stay in the cache during the passes that hash them
_ODD = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ over the golden ratio, the usual multiplier of a hash. Being odd, it loses no information."""


def cells_of(mask: NDArray[np.bool_]) -> Index:
    """The index of the cells at which a mask is true."""
    return np.argwhere(mask).T


def is_vouched(tree: Tree, section: str, index: Index) -> NDArray[np.bool_]:
    """Say which of the cells hold something."""
    return tree.vouched(section)[None][(np.zeros(index.shape[1], np.intp), *index)]


def batches(index: Index, arrays: Collection[Array]) -> Iterator[NDArray[np.intp]]:
    """Split cells into batches whose values in these arrays fit in a modest amount of memory."""
    row_bytes = sum(array.dtype.itemsize * int(np.prod(array.shape[len(index) :])) for array in arrays)
    size = max(1, _BATCH_BYTES // max(1, row_bytes))
    return (np.arange(start, min(start + size, index.shape[1])) for start in range(0, index.shape[1], size))


def write_cells(tree: Tree, section: str, index: Index, status: NDArray[Any], columns: Mapping[str, Column]) -> None:
    """Replace cells. They are blank in any array that `columns` does not name. The caller commits the tree.

    Cells that held something first become pending on disk, so that a kill never leaves a mixture of two results.
    """
    if withdraw(tree, section, index):
        tree.save()
    tree.begin()
    checksums = np.zeros(index.shape[1], np.uint64)
    for path, (rows, values) in columns.items():
        if not layout.is_copied(path, section):
            checksums[rows] += _row_hashes(path, values)
    columns = {**columns, layout.checksum_path(section): (np.arange(index.shape[1]), _folded(checksums))}
    _write_columns(tree, index, columns)
    tree.blank_withdrawn()
    tree[layout.status_path(section)].write_cells(index, status)


def _write_columns(tree: Tree, index: Index, columns: Mapping[str, Column]) -> None:
    """Write each column to its array.

    Sorting the cells into chunks takes longer than writing them. Most columns have a value at every cell, so those
    share one sorting for each shape of chunk.
    """
    arrays = [tree[path] for path in columns]
    every_cell = np.arange(index.shape[1])
    full = {array for array in arrays if np.array_equal(columns[array.path][0], every_cell)}
    one_of_each_shape = {array.chunks: array for array in full}
    groups = {shape: list(array.grouped(index)) for shape, array in one_of_each_shape.items()}

    def write(array: Array) -> None:
        rows, values = columns[array.path]
        array.write_grouped(groups[array.chunks] if array in full else array.grouped(index[:, rows]), values)

    in_parallel(write, arrays)


def withdraw(tree: Tree, section: str, index: Index, faulty: Collection[str] = ()) -> int:
    """Make cells pending, in memory only, and return how many held anything.

    The next commit blanks their values. `faulty` are the keys of chunks that fail their check. What those chunks hold
    at the other cells is accepted, so the caller must have made sure of it.
    """
    index = index[:, is_vouched(tree, section, index)]
    if not (index.shape[1] or faulty):
        return 0
    before = tree.value_arrays(section)
    for path in (layout.status_path(section), layout.error_path(section)):
        if path in tree.nodes:
            tree[path].write_cells(index, np.full(index.shape[1], tree[path].fill, tree[path].dtype))
    for old in before:
        new = tree[old.path]
        chunks = {chunk for chunk, _, _ in old.grouped(index)} if old.entries else set()
        chunks.update(chunk for chunk in old.stored_chunks() if old.key(chunk) in faulty)
        for chunk in chunks:
            is_faulty = old.key(chunk) in faulty
            expect(new, chunk, old.salvage(chunk) if is_faulty else old.load(chunk), rewrite=is_faulty)
    return index.shape[1]


def expect(array: Array, chunk: Chunk, block: NDArray[Any] | None, rewrite: bool) -> None:
    """Enter in the manifest, in memory, that a chunk holds `block` at the cells that are vouched for.

    The next commit rewrites its file if it holds more than that, or if `rewrite` is true.
    """
    key = array.key(chunk)
    in_file = None if block is None else digest_of(block)
    if block is None or layout.is_blank(array.masked(chunk, block)).all():
        array.discard(key)
    else:
        digest = digest_of(block)
        array.entries[key] = Entry(None if rewrite or digest != in_file else array.entries[key].signature, digest)


def checksums_of(tree: Tree, section: str, index: Index) -> NDArray[np.uint32]:
    """Compute the checksum of each cell from what the files hold now, be it right or not."""
    total = np.zeros(index.shape[1], np.uint64)
    for array in tree.value_arrays(section):
        if array.entries and array.path != layout.checksum_path(section):
            for chunk, rows, inner in array.grouped(index):
                if (block := array.salvage(chunk)) is not None:
                    total[rows] += _row_hashes(array.path, block[None][inner])
    return _folded(total)


def write_checksums(tree: Tree, section: str) -> None:
    """Compute and write the checksum of every cell of a section that holds something."""
    index = cells_of(tree.vouched(section))
    tree[layout.checksum_path(section)].write_cells(index, checksums_of(tree, section, index))


def _row_hashes(path: str, values: NDArray[Any]) -> NDArray[np.uint64]:
    """Hash each row of an array's values. A cell's checksum comes from the sum of these over the arrays.

    Blank values add nothing, and each value is weighted by its position along each dimension. So the sum stays as it is
    when the store gains an array, or when an array grows. Stores hold these sums, so the formula must not change.
    """
    weights: NDArray[Any] = np.array([zlib.crc32(path.encode())], np.uint64)
    for length in values.shape[1:]:
        weights = _mixed(weights[..., None] + np.arange(length, dtype=np.uint64))
    weights = weights.ravel() | np.uint64(1)
    rows = np.ascontiguousarray(values).reshape(len(values), weights.size)
    sums = np.zeros(len(rows), np.uint64)
    rows_together = max(1, _HASHED_TOGETHER // max(weights.size, 1))
    for top in range(0, len(rows), rows_together):
        for left in range(0, weights.size, _HASHED_TOGETHER):
            down, across = slice(top, top + rows_together), slice(left, left + _HASHED_TOGETHER)
            terms = _mixed(_mixed(_as_words(rows[down, across])) * weights[across])
            sums[down] += terms.sum(axis=1, dtype=np.uint64)
    return sums


def _as_words(values: NDArray[Any]) -> NDArray[np.uint64]:
    """Return the bits of each value as a 64-bit word, which is 0 for a blank value."""
    words = values.view(f"<u{values.dtype.itemsize}").astype(np.uint64)
    if values.dtype.kind == "f":
        words += np.uint64(1)  # 0.0 is not blank
        words[np.isnan(values)] = 0
    return words


def _mixed(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Spread the high bits over the low ones and the low over the high. 0 stays 0."""
    return (words ^ (words >> np.uint64(32))) * _ODD


def _folded(sums: NDArray[np.uint64]) -> NDArray[np.uint32]:
    return (sums >> np.uint64(32)).astype(np.uint32)
