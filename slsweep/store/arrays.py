"""One zarr array, read and written a chunk at a time. Every chunk that is read is checked against the manifest.

Chunks are written through the place, which syncs them to disk; the zarr library's own stores do not.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numcodecs import CRC32C, VLenUTF8, Zstd
from numpy.typing import DTypeLike, NDArray

from slsweep.errors import InputError
from slsweep.store import layout
from slsweep.store.files import Signature, signature_of

if TYPE_CHECKING:
    from slsweep.store.tree import Tree

Index = NDArray[np.intp]
"""Cells, as their positions in an array of shape (leading dimension, cell). A cell spans the other dimensions."""
Chunk = tuple[int, ...]
"""A chunk's position in the grid of chunks."""
CellGroup = tuple[Chunk, NDArray[np.intp], Any]
"""A chunk, which cells of an index lie in it, and their positions there."""

KEY_ENCODINGS = tuple({"name": name, "configuration": {"separator": "."}} for name in ("default", "v2"))
"""Two of zarr's ways to name chunks: `c.0.0` and `0.0`. An array that is cut into new chunks changes from one to the
other, so that its old chunks stay valid until the new ones are complete."""

MISSING = "is missing"
DAMAGED = "is damaged"
STALE = "is stale (it is not the version that the manifest records)"


class FaultyFileError(InputError):
    """A file of a store is missing, damaged or stale."""


class Entry(NamedTuple):
    """What the manifest records of a chunk of values. A chunk that is all blank has no entry and no file.

    `digest` is the checksum of the chunk's values, with every cell blanked that no status vouches for. Writing other
    cells of the chunk therefore never makes it wrong, whether a kill follows or a reader holds an older manifest.
    Format 1 has no digests. `signature` identifies the file that holds just those values, and is None until that
    file is written.
    """

    signature: Signature | None
    digest: int | None


class Array:
    """One array, as the tree described it when this object was made."""

    def __init__(self, tree: "Tree", path: str) -> None:
        meta = tree.nodes[path]
        self.tree = tree
        self.path = path
        self.attrs: dict[str, Any] = meta["attributes"]
        self.dims = tuple(meta["dimension_names"])
        self.shape = tuple(meta["shape"])
        self.chunks = tuple(meta["chunk_grid"]["configuration"]["chunk_shape"])
        self.dtype = np.dtype(object if meta["data_type"] == "string" else meta["data_type"]).newbyteorder("<")
        self.fill = layout.blank(self.dtype)
        self.section: str | None = self.attrs.get("section")
        self.is_copied = layout.is_copied(path, self.section)
        self.entries = {} if self.is_copied else tree.entries.setdefault(path, {})
        self._prefix = ("c",) if meta["chunk_key_encoding"] == KEY_ENCODINGS[0] else ()
        self._vouched = tree.vouched(self.section) if self.section and not self.is_copied else np.array(True)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def flags(self) -> list[str]:
        """The words that the array's integers stand for, if they stand for any."""
        return self.attrs.get("flag_meanings", "").split()

    def key(self, chunk: Chunk) -> str:
        return f"{self.path}/{'.'.join([*self._prefix, *map(str, chunk)]) or 0}"

    def all_chunks(self) -> Iterator[Chunk]:
        return product(*(range(math.ceil(n / c)) for n, c in zip(self.shape, self.chunks, strict=True)))

    def stored_chunks(self) -> list[Chunk]:
        """The chunks of values that are not all blank."""
        names = (key.rpartition("/")[2].split(".")[len(self._prefix) :] for key in self.entries)
        return [tuple(map(int, name[: len(self.shape)])) for name in names]

    def region(self, chunk: Chunk) -> tuple[Any, ...]:
        """The part of the array that a chunk covers."""
        return tuple(slice(k * c, min(n, k * c + c)) for k, c, n in zip(chunk, self.chunks, self.shape, strict=True))

    def positions(self, chunk: Chunk) -> dict[str, NDArray[np.intp]]:
        """The positions that a chunk covers along each dimension."""
        return {dim: np.arange(part.start, part.stop) for dim, part in zip(self.dims, self.region(chunk), strict=True)}

    def read(self) -> NDArray[Any]:
        return self.take([np.arange(length) for length in self.shape])

    def take(self, positions: Sequence[NDArray[np.intp]]) -> NDArray[Any]:
        """Return the values at every combination of some positions along each dimension."""
        values = np.full([len(along) for along in positions], self.fill, self.dtype)
        parts = [list(_by_chunk(along, size)) for along, size in zip(positions, self.chunks, strict=True)]
        for combination in product(*parts):
            if (block := self.load(tuple(part[0] for part in combination))) is not None:
                values[outer([part[1] for part in combination])] = block[outer([part[2] for part in combination])]
        return values

    def gather(
        self, positions: Mapping[str, NDArray[np.intp]], placed: Mapping[str, int], fill: Any = None
    ) -> NDArray[Any]:
        """Like `take`, for the array as it will be once it has grown. `fill` stands where it does not reach yet.

        `positions` names the dimensions in their new order. Along a dimension that the array lacks, its values lie at
        the position that `placed` gives.
        """
        fill = self.fill if fill is None else fill
        values = np.full([len(along) for along in positions.values()], fill, self.dtype)
        sizes = self.sizes
        inside = {
            dim: np.flatnonzero(along < sizes[dim] if dim in sizes else along == placed[dim])
            for dim, along in positions.items()
        }
        if all(along.size for along in inside.values()):
            part = self.take([positions[dim][inside[dim]] for dim in self.dims])
            part = part.transpose([self.dims.index(dim) for dim in positions if dim in sizes])
            values[outer(list(inside.values()))] = part.reshape([along.size for along in inside.values()])
        return values

    def read_cells(self, index: Index) -> NDArray[Any]:
        """Return the cells that the columns of `index` name, loading each chunk once. An unwritten cell is blank."""
        cells = np.full((index.shape[1], *self.shape[len(index) :]), self.fill, self.dtype)
        for chunk, rows, inner in self.grouped(index):
            if (block := self.load(chunk)) is not None:
                cells[rows] = block[None][inner]
        return cells

    def write(self, whole: NDArray[Any]) -> None:
        for chunk in self.all_chunks():
            self.save(chunk, self.padded(np.asarray(whole[self.region(chunk)], whole.dtype)))

    def write_cells(self, index: Index, cells: NDArray[Any]) -> None:
        """Write the cells that the columns of `index` name, loading and saving each chunk once."""
        self.write_grouped(self.grouped(index), cells)

    def write_grouped(self, groups: Iterable[CellGroup], cells: NDArray[Any]) -> None:
        """Write cells that `grouped` has sorted into chunks, for this array or another with chunks of its shape."""
        for chunk, rows, inner in groups:
            block = self.load(chunk)
            if block is None:
                block = np.full(self.chunks, self.fill, self.dtype)
            block[None][inner] = cells[rows]
            self.save(chunk, block)

    def grouped(self, index: Index) -> Iterator[CellGroup]:
        """Yield each chunk that holds some of the cells, which cells those are, and their positions in it.

        The positions index `block[None]`, whose extra axis lets arrays without dimensions be treated like any other.
        """
        lead = len(index)
        sizes = np.array([1, *self.chunks[:lead]])[:, None]
        chunks, inner = np.divmod(np.vstack([np.zeros((1, index.shape[1]), np.intp), index]), sizes)
        numbers = np.ravel_multi_index(tuple(chunks), (1, *self.shape[:lead]))
        for rows in layout.split_by(numbers):
            yield (*chunks[1:, rows[0]].tolist(), *[0] * (len(self.shape) - lead)), rows, tuple(inner[:, rows])

    def load(self, chunk: Chunk) -> NDArray[Any] | None:
        """Return a chunk's values, or None if all are blank. Raise FaultyFileError if its file cannot give them."""
        key = self.key(chunk)
        if self.is_copied:
            return self.decode(self.tree.copies.get(key))
        if key not in self.entries:
            return None
        block, fault = self.check(chunk, self.read_file(key))
        if block is None:
            raise FaultyFileError(
                f"{self.tree.place.name}/{key} {fault}. Restore it from a copy, or run the sweep file again, "
                "which computes what was lost. `slsweep verify` names every such file"
            )
        return block

    def read_file(self, key: str) -> bytes | None:
        return self.tree.place.read(key)

    def check(self, chunk: Chunk, data: bytes | None) -> tuple[NDArray[Any] | None, str | None]:
        """Return the values in a chunk's file if they are right, and what is wrong with the file if anything is.

        A file can be both: right at every cell that a status vouches for, and not blank at the others.
        """
        entry = self.entries[self.key(chunk)]
        if data is None:
            return None, MISSING
        if (block := self.decode(data)) is None:
            return None, STALE if is_intact(data) else DAMAGED
        if signature_of(data) == entry.signature:
            return (self.masked(chunk, block) if entry.digest is None else block), None
        if digest_of(block) == entry.digest:
            return block, None
        block = self.masked(chunk, block)
        return (block if digest_of(block) == entry.digest else None), STALE

    def salvage(self, chunk: Chunk) -> NDArray[Any] | None:
        """Return whatever a chunk's file holds, right or not, or None if it holds nothing that can be read."""
        key = self.key(chunk)
        return self.decode(self.read_file(key)) if key in self.entries else None

    def masked(self, chunk: Chunk, block: NDArray[Any]) -> NDArray[Any]:
        """Blank, in place, the cells of a chunk that no status vouches for."""
        vouched = np.asarray(self._vouched[self.region(chunk)[: self._vouched.ndim]])
        others = np.ones(self.chunks[: vouched.ndim], bool)
        others[_corner(vouched.shape)] = ~vouched
        block[others] = self.fill
        return block

    def padded(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return a whole chunk that begins with these values."""
        block = np.full(self.chunks, self.fill, self.dtype)
        block[_corner(values.shape)] = values
        return block

    def save(self, chunk: Chunk, block: NDArray[Any] | None) -> None:
        """Write a chunk of values at once. A chunk that the manifest copies is written by the next commit."""
        key = self.key(chunk)
        if block is None or layout.is_blank(block).all():
            self.discard(key)
        elif self.is_copied:
            self.tree.set_copy(key, encode(block))
        else:
            digest = digest_of(block)
            entry = self.entries.get(key)
            if entry is None or entry.signature is None or entry.digest != digest:
                data = encode(block)
                self.tree.write_chunk(key, data)
                self.entries[key] = Entry(signature_of(data), digest)

    def discard(self, key: str) -> None:
        if self.is_copied:
            self.tree.set_copy(key, None)
        elif self.entries.pop(key, None):
            self.tree.obsolete.add(key)

    def decode(self, data: bytes | None) -> NDArray[Any] | None:
        return None if data is None else decode(data, self.dtype, self.chunks)


def array_metadata(
    sizes: Mapping[str, int], chunks: Sequence[int], dtype: DTypeLike, attrs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `zarr.json` of an array."""
    kind = np.dtype(dtype).kind
    as_bytes = {"name": "bytes", "configuration": {"endian": "little"}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(sizes.values()),
        "dimension_names": list(sizes),
        "data_type": "string" if kind == "O" else np.dtype(dtype).name,
        "fill_value": "NaN" if kind == "f" else layout.blank(dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
        "chunk_key_encoding": KEY_ENCODINGS[0],
        "codecs": [
            {"name": "vlen-utf8", "configuration": {}} if kind == "O" else as_bytes,
            {"name": "zstd", "configuration": {"level": 1, "checksum": False}},
            {"name": "crc32c"},
        ],
        "attributes": dict(attrs),
    }


def encode(block: NDArray[Any]) -> bytes:
    raw = VLenUTF8().encode(block.ravel()) if block.dtype == object else block.ravel()
    return sealed(Zstd(level=1).encode(raw)).tobytes()


def decode(data: bytes, dtype: np.dtype, shape: Sequence[int]) -> NDArray[Any] | None:
    """Return the values in a chunk's file, or None if it is damaged or has another shape."""
    try:
        raw = Zstd().decode(CRC32C().decode(data))
        flat = VLenUTF8().decode(raw) if dtype.kind == "O" else np.frombuffer(raw, dtype).copy()
        return flat.reshape(shape)
    except (RuntimeError, ValueError):
        return None


def digest_of(block: NDArray[Any]) -> int:
    return zlib.crc32(block.ravel().data)


def sealed(data: bytes) -> NDArray[np.uint8]:
    """Return the bytes with their checksum at the end."""
    return CRC32C().encode(data)


def is_intact(data: bytes) -> bool:
    """Say whether the last four bytes are the checksum of the rest."""
    return len(data) > 4 and sealed(data[:-4])[-4:].tobytes() == data[-4:]


def outer(positions: Sequence[NDArray[np.intp]]) -> Any:
    """Return the index of every combination of these positions. It uses slices, which are faster, where it can."""
    parts = [slice(p[0], p[-1] + 1) if p.size and (p[1:] - p[:-1] == 1).all() else p for p in positions]
    return (*(parts if sum(not isinstance(part, slice) for part in parts) <= 1 else np.ix_(*positions)), ...)


def _corner(shape: Sequence[int]) -> Any:
    """The index of the first positions of an array, up to this shape."""
    return *map(slice, shape), ...


def _by_chunk(positions: NDArray[np.intp], size: int) -> Iterator[tuple[int, NDArray[np.intp], NDArray[np.intp]]]:
    """Along one dimension, yield each chunk, which of the positions fall in it, and where in it they fall."""
    chunks, inner = np.divmod(positions, size)
    for rows in layout.split_by(chunks):
        yield int(chunks[rows[0]]), rows, inner[rows]
