"""The groups and arrays of a store, and the manifest, which says what the store holds.

The manifest holds the attributes, the metadata of every array, a copy of the coordinates and statuses, and an entry
for every chunk of values. Writing it commits a change. slsweep reads nothing but the manifest and the chunks of values.
The other files, here called derived, repeat parts of the manifest for programs that read plain zarr.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.store import layout
from slsweep.store.arrays import DAMAGED, MISSING, STALE, Array, Entry, FaultyFileError, array_metadata, decode, encode
from slsweep.store.files import MANIFESTS, ROOT, Place, in_parallel
from slsweep.store.place import Store, locate

FORMAT_VERSION = 2
MANIFEST_TEXT = layout.group_of(MANIFESTS[0])


class Tree:
    """A store at one moment. Changes to it are seen by others after `commit`.

    `attrs` are the store's attributes, and are empty where there is no store yet. `nodes` has the zarr metadata of
    each group and array that slsweep wrote, and `user_nodes` that of any others, once they have been looked for.
    `copies` has the bytes of each chunk that the manifest copies, and `entries` describes every other chunk.
    `user_digests` has a checksum of each of the user's arrays as the last run found it.
    """

    def __init__(self, place: Place) -> None:
        self.place = place
        self.attrs: dict[str, Any] = {}
        self.nodes: dict[str, dict[str, Any]] = {}
        self.entries: dict[str, dict[str, Entry]] = {}
        self.copies: dict[str, bytes] = {}
        self.user_nodes: dict[str, dict[str, Any]] = {}
        self.user_digests: dict[str, int] = {}
        self.generation = 0
        """How often the manifest has been written."""
        self.is_changing = False
        """True while a change is being written, and after a kill cut one off. Files may then be ahead or behind."""
        self.manifest_faults: dict[str, str] = {}
        self.unwritten: set[str] = set()
        """The derived files that the next commit must write."""
        self.obsolete: set[str] = set()
        """The files that it must delete."""
        self._vouched: dict[str, NDArray[np.bool_]] = {}
        self.root_file = place.read(ROOT)  # read before the manifest, which is written before it
        self.root = parse_metadata(self.root_file)
        self._check_version(self.root.get("attributes", {}))
        if not self._read_manifest():
            self._read_without_manifest()
        self._structure = json.dumps([self.attrs, self.nodes])

    @classmethod
    def existing(cls, place: Place) -> "Tree":
        """Open the store at a place, or raise InputError if there is none."""
        tree = cls(place)
        if not tree.attrs:
            advice = "; give the store that its run wrote, by default results/NAME.zarr" * place.name.endswith(".toml")
            raise InputError(f"there is no store at {place.name}{advice}")
        return tree

    def _check_version(self, attrs: Mapping[str, Any]) -> None:
        """Refuse a store that a later slsweep wrote in a newer format."""
        version = attrs.get("format_version")
        if "slsweep_version" in attrs and isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.place.name} has format_version {version}, and this slsweep knows only "
                f"{FORMAT_VERSION}; it was written by slsweep {attrs['slsweep_version']}, so upgrade"
            )

    def _read_manifest(self) -> bool:
        """Read the newer of the manifest's two copies, or return False if neither can be read."""
        files = [self.place.read(key) for key in MANIFESTS]
        texts = {data: decode(data, np.dtype(object), (1,)) for data in set(files) if data is not None}
        parsed = {data: json.loads(text[0]) for data, text in texts.items() if text is not None}
        newest = max(parsed.values(), key=lambda manifest: manifest["generation"], default=None)
        for key, data in zip(MANIFESTS, files, strict=True):
            if data not in parsed:
                self.manifest_faults[key] = MISSING if data is None else DAMAGED
            elif parsed[data] is not newest:
                self.manifest_faults[key] = STALE
        if newest is None:
            return False
        self.generation = newest["generation"]
        self.is_changing = newest["is_changing"]
        if files[0] in parsed and parsed[files[0]] is newest and self.manifest_faults:
            second = 0 if files[1] is None else parsed.get(files[1], {}).get("generation")
            # The second copy lags while a writer is between its two writes, and after kills there.
            if second is not None and (second == self.generation - 1 or self.is_changing):
                self.is_changing = True
                self.manifest_faults = {}
        self._load(newest["store"])
        self._check_version(self.attrs)
        if self._listing().get("generation", 0) > self.generation:
            raise FaultyFileError(
                f"{self.place.name}/{MANIFESTS[0]} and {MANIFESTS[1]} are stale: both are older than {ROOT}. "
                f"Restore one from a copy. Or delete {ROOT}, to go back to what the store held earlier"
            )
        return True

    def _read_without_manifest(self) -> None:
        """Read a store of format 1, or a copy that xarray made. In such a copy every array counts as the user's."""
        from slsweep.store import format1  # it builds on this module

        attrs = self.root.get("attributes", {})
        faults = self.manifest_faults
        self.manifest_faults = {}
        is_own = is_own_metadata(self.root_file) or is_own_metadata(self.place.read(f"{MANIFEST_TEXT}/{ROOT}"))
        if attrs.get("format_version") != 1 and (is_own or DAMAGED in faults.values()):
            named = " and ".join(f"{key} {fault}" for key, fault in faults.items())
            raise FaultyFileError(
                f"{self.place.name} has lost its manifest: {named}. Restore either from a copy. "
                "Until then, xarray.open_zarr reads the values without checking them"
            )
        if self.root_file is None:
            return
        if not self.root:
            raise FaultyFileError(f"{self.place.name}/{ROOT} {DAMAGED}. Restore it from a copy")
        if "slsweep_version" not in attrs or "format_version" not in attrs:
            raise self.place.occupied()
        if "metadata" not in self._listing():
            raise InputError(f"{self.place.name} has lost its consolidated metadata; run zarr.consolidate_metadata")
        self.attrs = dict(attrs)
        if attrs["format_version"] == 1:
            format1.read(self, self._listing())

    def _listing(self) -> dict[str, Any]:
        return self.root.get("consolidated_metadata") or {}

    def _load(self, state: Mapping[str, Any]) -> None:
        """Take over what a manifest holds. This is the inverse of `_state`."""
        self.attrs = state["attributes"]
        self.nodes = state["nodes"]
        self.user_digests = state["user_digests"]
        for text, keys in state["copies"].items():
            self.copies |= dict.fromkeys(keys, b64decode(text))
        self.entries = {
            path: {key: Entry(signature and tuple(signature), digest) for key, (signature, digest) in entries.items()}
            for path, entries in state["entries"].items()
        }

    def require_own(self) -> None:
        """Refuse a copy that another program made, in which nothing can be checked or changed."""
        if self.attrs and not self.nodes:
            raise InputError(f"{self.place.name} was rewritten by another program: slsweep can only open it")

    @property
    def model_dims(self) -> tuple[str, ...]:
        return tuple(self.attrs["model_dims"].split())

    @property
    def sections(self) -> list[str]:
        return self.attrs.get("sections", "").split()

    @property
    def settings(self) -> dict[str, Any]:
        """The record of the sweep, against which a later run is checked."""
        return json.loads(self.attrs["settings"])

    def __getitem__(self, path: str) -> Array:
        return Array(self, path)

    def arrays(self, section: str | None = None) -> list[str]:
        """The paths of slsweep's own arrays, or of those of one section."""
        return [
            path
            for path, meta in self.nodes.items()
            if meta["node_type"] == "array" and path != MANIFEST_TEXT
            if section is None or meta["attributes"].get("section") == section
        ]

    def section_axes(self, section: str) -> tuple[str, ...]:
        """The dimensions of a section's cells after those of the model. A section that the store lacks has none."""
        path = layout.status_path(section)
        return self[path].dims[len(self.model_dims) :] if path in self.nodes else ()

    def labels_at(self, dims: Iterable[str], position: Iterable[int]) -> dict[str, Any]:
        """The value of each of these coordinates at its position."""
        return {dim: self[dim].read()[k] for dim, k in zip(dims, position, strict=True)}

    def value_arrays(self, section: str) -> list[Array]:
        """The arrays for which a section's statuses vouch."""
        return [self[path] for path in self.arrays(section) if not layout.is_copied(path, section)]

    def vouched(self, section: str) -> NDArray[np.bool_]:
        """For each cell of a section, whether its status vouches for what the arrays hold there."""
        if section not in self._vouched:
            self._vouched[section] = np.asarray(~layout.has_status(self.statuses(section), layout.EMPTY))
        return self._vouched[section]

    def statuses(self, section: str) -> NDArray[np.int8]:
        return self[layout.status_path(section)].read()

    def add_group(self, path: str, attrs: Mapping[str, Any]) -> None:
        self.nodes[path] = {"zarr_format": 3, "node_type": "group", "attributes": dict(attrs)}

    def set_node(self, path: str, meta: dict[str, Any]) -> None:
        self.nodes[path] = meta
        self._vouched.pop(path.removesuffix("_status"), None)

    def set_copy(self, key: str, data: bytes | None) -> None:
        """Change or remove the manifest's copy of a chunk. The next commit does the same to the chunk's file."""
        if data == self.copies.get(key):
            return
        self._vouched.pop(layout.group_of(key).removesuffix("_status"), None)
        if data is None:
            del self.copies[key]
            self.unwritten.discard(key)
            self.obsolete.add(key)
        else:
            self.copies[key] = data
            self.unwritten.add(key)
            self.obsolete.discard(key)

    def write_chunk(self, key: str, data: bytes) -> None:
        """Write a chunk of values, between `begin` and `commit`."""
        self.obsolete.discard(key)
        self.place.write(key, data)

    def begin(self) -> None:
        """Mark the manifest on disk as changing, and leave the rest of it as it is. Chunks may then be written."""
        if self.is_changing or (self.generation == 0 and self.root_file is not None):
            return
        on_disk = [self.place.read(key) for key in MANIFESTS if key not in self.manifest_faults]
        text = decode(on_disk[0], np.dtype(object), (1,)) if on_disk and on_disk[0] else None
        if text is None and self.generation:
            raise FaultyFileError(f"{self.place.name} lost its manifest during the run. Restore it from a copy")
        empty: dict[str, Any] = {name: {} for name in self._state()}
        self._write_manifest(empty if text is None else json.loads(text[0])["store"], is_changing=True)

    def save(self) -> None:
        """Write the manifest, marked as changing, and then the derived files."""
        self._note_structure()
        self._write_manifest(self._state(), is_changing=True)
        self._write_derived()

    def commit(self) -> None:
        """End a change that `begin` or `save` started, or make one that touches no chunk of values.

        The statuses' files are written after the values, so that they too never vouch for values that a kill cut off.
        """
        self._note_structure()
        if ROOT in self.unwritten or not self.is_changing:
            self.save()
        self.blank_withdrawn()
        self._write_derived()
        self._write_manifest(self._state(), is_changing=False)

    def has_changes(self) -> bool:
        self._note_structure()
        return bool(self.unwritten or self.obsolete or self.is_changing or self.manifest_faults)

    def blank_withdrawn(self) -> None:
        """Rewrite the chunks whose files still hold values at cells that no status vouches for."""

        def rewrite(array: Array) -> None:
            for chunk in array.stored_chunks():
                if array.entries[array.key(chunk)].signature is None:
                    array.save(chunk, array.load(chunk))

        paths = [path for path, entries in self.entries.items() if not all(e.signature for e in entries.values())]
        in_parallel(rewrite, [self[path] for path in paths])

    def _note_structure(self) -> None:
        """Note the metadata files that changes to `attrs` and `nodes` have made out of date."""
        if MANIFEST_TEXT not in self.nodes:
            self.add_group(layout.MANIFEST, {})
            about = {"long_name": "two copies of the store's manifest, as JSON"}
            self.nodes[MANIFEST_TEXT] = array_metadata({"manifest_copy": 2}, [1], object, about)
        if (structure := json.dumps([self.attrs, self.nodes])) != self._structure:
            _, nodes = json.loads(self._structure)
            self.unwritten |= {ROOT, *(f"{path}/{ROOT}" for path in self.nodes if self.nodes[path] != nodes.get(path))}
            self._structure = structure

    def _state(self) -> dict[str, Any]:
        """Return what the manifest must hold, in a form that JSON can take."""
        keys_of: dict[bytes, list[str]] = {}  # every group repeats the coordinates, and one copy serves them all
        for key, data in self.copies.items():
            keys_of.setdefault(data, []).append(key)
        return {
            "attributes": self.attrs,
            "nodes": self.nodes,
            "user_digests": self.user_digests,
            "copies": {b64encode(data).decode(): keys for data, keys in keys_of.items()},
            "entries": {path: entries for path, entries in self.entries.items() if entries},
        }

    def _write_manifest(self, state: Mapping[str, Any], is_changing: bool) -> None:
        """Write each copy of the manifest, as its next generation. `is_changing` marks a change that has only begun."""
        text = json.dumps({"generation": self.generation + 1, "is_changing": is_changing, "store": state})
        data = encode(np.array([text], object))
        for key in MANIFESTS:
            self.place.write(key, data)
        self.generation += 1
        self.is_changing = is_changing
        self.manifest_faults = {}

    def _write_derived(self) -> None:
        """Plain zarr readers go by the root's metadata. It is written after all that it describes."""
        in_parallel(lambda key: self.place.write(key, self.derived_file(key)), sorted(self.unwritten - {ROOT}))
        if ROOT in self.unwritten:
            self.place.write(ROOT, self.derived_file(ROOT))
        in_parallel(self.place.delete, self.obsolete)
        self.unwritten = set()
        self.obsolete = set()

    def derived_file(self, key: str) -> bytes:
        """Return the bytes that a derived file should have."""
        if key in self.copies:
            return self.copies[key]
        if key != ROOT:
            path = layout.group_of(key)
            return json.dumps(self.nodes[path]).encode() if path in self.nodes else _as_users(self.user_nodes[path])
        nodes = self.user_nodes | self.nodes
        return root_file(self.user_attrs() | self.attrs, nodes, self.generation)

    def user_attrs(self) -> dict[str, Any]:
        return {key: value for key, value in self.root.get("attributes", {}).items() if key not in self.attrs}


def stored_settings(store: Store) -> dict[str, Any] | None:
    """Return the record of the sweep that a store holds, or None if there is no store at that path or URL."""
    tree = Tree(locate(store))
    return tree.settings if tree.attrs else None


def root_file(attrs: Mapping[str, Any], nodes: Mapping[str, Any], generation: int = 0) -> bytes:
    """Return the root's `zarr.json`, with consolidated metadata. zarr needs each group's members listed together."""
    members = dict(sorted(nodes.items(), key=lambda node: layout.group_of(node[0])))
    listing = {"kind": "inline", "must_understand": False, "generation": generation, "metadata": members}
    root = {"zarr_format": 3, "node_type": "group", "attributes": attrs, "consolidated_metadata": listing}
    return json.dumps(root).encode()


def parse_metadata(data: bytes | None) -> dict[str, Any]:
    """Return the contents of a `zarr.json`, or nothing if it is missing or damaged."""
    with suppress(ValueError):
        meta = json.loads(data or b"")
        if isinstance(meta, dict) and "node_type" in meta:
            return meta
    return {}


def is_own_metadata(data: bytes | None) -> bool:
    """Say whether slsweep wrote a `zarr.json`. The zarr library indents the file and orders its keys otherwise."""
    return data is not None and data.startswith(b'{"zarr_format": 3, "node_type": ')


def _as_users(meta: Mapping[str, Any]) -> bytes:
    return json.dumps(meta, indent=2).encode()
