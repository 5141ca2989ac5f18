"""A zarr v3 hierarchy, read and written a chunk at a time.

The consolidated metadata in the root file is the truth about what exists and how long it is, so writing that
one file commits any change of shape. Chunks go through the place, which syncs them; zarr's own stores do not.
"""

import json
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

import numpy as np
from numcodecs import CRC32C, VLenUTF8, Zstd
from numpy.typing import DTypeLike, NDArray

from slsweep.errors import InputError
from slsweep.store.layout import blank
from slsweep.store.place import ROOT, Place

FORMAT_VERSION = 1

Index = NDArray[np.intp]
"""Cells, as their positions (leading dimension, cell). A cell spans the other dimensions."""

_KEYS = {"name": "default", "configuration": {"separator": "."}}


def verified(data: bytes, where: str) -> NDArray[np.uint8]:
    """The bytes before a trailing checksum."""
    try:
        return CRC32C().decode(data)
    except (RuntimeError, ValueError):
        raise InputError(f"{where} is damaged: its checksum does not match. Restore it from a copy") from None


def sealed(data: bytes) -> NDArray[np.uint8]:
    return CRC32C().encode(data)


def in_parallel(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Syncs and requests mostly wait, so several go at once."""
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(function, items))


class Array:
    """One array, as its metadata describes it now."""

    def __init__(self, place: Place, path: str, meta: dict[str, Any]) -> None:
        if meta["chunk_key_encoding"] != _KEYS or meta["codecs"][-1]["name"] != "crc32c":
            raise InputError(f"{place.name} was rewritten by another program: slsweep can only open it")
        self._place, self._path = place, path
        self.attrs: dict[str, Any] = meta["attributes"]
        self.dims, self.shape = tuple(meta["dimension_names"]), tuple(meta["shape"])
        self.chunks = tuple(meta["chunk_grid"]["configuration"]["chunk_shape"])
        self.dtype = np.dtype(object if meta["data_type"] == "string" else meta["data_type"]).newbyteorder("<")
        self.fill = blank(self.dtype)

    def read(self) -> NDArray[Any]:
        whole = np.full(self.shape, self.fill, self.dtype)
        for chunk, outer, inner in self._tiles():
            if (data := self._place.read(self._key(chunk))) is not None:
                whole[outer] = self._decode(chunk, data)[inner]
        return whole

    def write(self, whole: NDArray[Any]) -> None:
        for chunk, outer, inner in self._tiles():
            block = self._decode(chunk, None)
            block[inner] = whole[outer]
            if (data := self._encode(block)) != self._place.read(self._key(chunk)):
                self._place.write(self._key(chunk), data)

    def read_cells(self, index: Index) -> NDArray[Any]:
        cells = np.empty((index.shape[1], *self.shape[len(index) :]), self.dtype)
        for chunk, rows, inner in self._grouped(index):
            cells[rows] = self._decode(chunk, self._place.read(self._key(chunk)))[None][inner]
        return cells

    def write_cells(self, index: Index, cells: NDArray[Any]) -> None:
        for chunk, rows, inner in self._grouped(index):
            block = self._decode(chunk, self._place.read(self._key(chunk)))
            if not np.array_equal(block[None][inner], cells[rows], equal_nan=self.dtype.kind == "f"):
                block[None][inner] = cells[rows]
                self._place.write(self._key(chunk), self._encode(block))

    def _tiles(self) -> Iterator[tuple[tuple[int, ...], Any, Any]]:
        for chunk in product(*(range(math.ceil(n / c)) for n, c in zip(self.shape, self.chunks, strict=True))):
            outer = [slice(k * c, min(n, k * c + c)) for k, c, n in zip(chunk, self.chunks, self.shape, strict=True)]
            yield chunk, (*outer, ...), (*(slice(part.stop - part.start) for part in outer), ...)

    def _grouped(self, index: Index) -> Iterator[tuple[tuple[int, ...], NDArray[np.intp], Any]]:
        """Each chunk, the cells in it, and their places in it behind one more axis, which serves 0-d arrays."""
        lead, zeros = len(index), np.zeros((1, index.shape[1]), np.intp)
        outer, inner = np.divmod(np.vstack([zeros, index]), np.array([1, *self.chunks[:lead]])[:, None])
        numbers = np.ravel_multi_index(tuple(outer), (1, *self.shape[:lead]))
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if order.size else ():
            yield (*outer[1:, rows[0]], *[0] * (len(self.shape) - lead)), rows, tuple(inner[:, rows])

    def _key(self, chunk: tuple[int, ...]) -> str:
        return ".".join([f"{self._path}/c", *map(str, chunk)])

    def _decode(self, chunk: tuple[int, ...], data: bytes | None) -> NDArray[Any]:
        if data is None:
            return np.full(self.chunks, self.fill, self.dtype)
        raw = Zstd().decode(verified(data, f"{self._place.name}/{self._key(chunk)}"))
        flat = VLenUTF8().decode(raw) if self.dtype == object else np.frombuffer(raw, self.dtype).copy()
        return flat.reshape(self.chunks)

    def _encode(self, block: NDArray[Any]) -> bytes:
        raw = VLenUTF8().encode(block.ravel()) if self.dtype == object else block.ravel()
        return sealed(Zstd(level=1).encode(raw)).tobytes()


class Tree:
    """The groups and arrays of a store. Changes to `attrs` and `nodes` are seen by others after `commit`."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._committed = place.read(ROOT)
        self.attrs, self.nodes = self._parse()

    @classmethod
    def existing(cls, place: Place) -> "Tree":
        tree = cls(place)
        if not tree.attrs:
            advice = "; give the store that its run wrote, by default results/NAME.zarr" * place.name.endswith(".toml")
            raise InputError(f"there is no store at {place.name}{advice}")
        return tree

    def _parse(self) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        if self._committed is None:
            return {}, {}
        damaged = InputError(f"{self.place.name}/{ROOT} is damaged. Restore it from a copy")
        try:
            root = json.loads(self._committed)
            attrs, listing = dict(root["attributes"]), root.get("consolidated_metadata") or {}
        except (ValueError, KeyError, TypeError):
            raise damaged from None
        if "slsweep_version" not in attrs or "format_version" not in attrs:
            raise self.place.occupied()
        if attrs["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{self.place.name} has format_version {attrs['format_version']}, and this slsweep knows only "
                f"{FORMAT_VERSION}; it was written by slsweep {attrs['slsweep_version']}, so upgrade"
            )
        if "metadata" not in listing:
            raise InputError(f"{self.place.name} has lost its consolidated metadata; run zarr.consolidate_metadata")
        if "crc32" in listing and listing["crc32"] != _checksum(attrs, listing["metadata"]):
            raise damaged
        return attrs, listing["metadata"]

    def __getitem__(self, path: str) -> Array:
        return Array(self.place, path, self.nodes[path])

    def arrays(self) -> list[str]:
        """Those that slsweep wrote. Any that a user has added are left alone."""
        return [path for path, meta in self.nodes.items() if meta.get("chunk_key_encoding") == _KEYS]

    def add_group(self, path: str, attrs: dict[str, Any]) -> None:
        self.nodes[path] = {"zarr_format": 3, "node_type": "group", "attributes": attrs}

    def add_array(
        self, path: str, sizes: dict[str, int], chunks: Sequence[int], dtype: DTypeLike, attrs: dict[str, Any]
    ) -> None:
        kind = np.dtype(dtype).kind
        layout = {"name": "bytes", "configuration": {"endian": "little"}}
        self.nodes[path] = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(sizes.values()),
            "dimension_names": list(sizes),
            "data_type": "string" if kind == "O" else np.dtype(dtype).name,
            "fill_value": "NaN" if kind == "f" else blank(dtype),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
            "chunk_key_encoding": _KEYS,
            "codecs": [
                {"name": "vlen-utf8", "configuration": {}} if kind == "O" else layout,
                {"name": "zstd", "configuration": {"level": 1, "checksum": False}},
                {"name": "crc32c"},
            ],
            "attributes": attrs,
        }

    def resize(self, sizes: dict[str, int]) -> None:
        for path in self.arrays():
            array = self[path]
            self.nodes[path]["shape"] = [sizes.get(dim, n) for dim, n in zip(array.dims, array.shape, strict=True)]

    def commit(self) -> None:
        attrs, nodes = self._parse()
        changed = [path for path, meta in self.nodes.items() if meta != nodes.get(path)]
        if not changed and attrs == self.attrs:
            return
        in_parallel(lambda path: self.place.write(f"{path}/{ROOT}", json.dumps(self.nodes[path]).encode()), changed)
        # zarr needs each group's members to be listed together
        self.nodes = dict(sorted(self.nodes.items(), key=lambda node: node[0].rpartition("/")[0]))
        text = root_file(self.attrs, self.nodes)
        self.place.write(ROOT, text)
        self._committed = text


def root_file(attrs: dict[str, Any], nodes: dict[str, Any]) -> bytes:
    listing = {"kind": "inline", "must_understand": False, "crc32": _checksum(attrs, nodes), "metadata": nodes}
    root = {"zarr_format": 3, "node_type": "group", "attributes": attrs, "consolidated_metadata": listing}
    return json.dumps(root).encode()


def _checksum(attrs: dict[str, Any], nodes: dict[str, Any]) -> int:
    """zarr drops this field when a user edits the store with it, so such an edit does not count as damage."""
    return zlib.crc32(json.dumps([attrs.get("settings"), nodes]).encode())
