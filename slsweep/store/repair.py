"""Finding the files of a store that are missing, damaged or stale, and mending the store."""

import json
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.schema.variables import Status
from slsweep.store import format1, layout, provenance, structure, user_arrays
from slsweep.store.arrays import DAMAGED, MISSING, STALE, Array, Entry, is_intact
from slsweep.store.cells import cells_of, checksums_of, expect, withdraw, write_checksums
from slsweep.store.checkpoints import checkpoints_of
from slsweep.store.files import ROOT, signature_of
from slsweep.store.place import Store, locate
from slsweep.store.tree import FORMAT_VERSION, Tree, is_own_metadata, parse_metadata

_QUICKLY_READ_BYTES = 2**24
_SHOWN_FILES = 5
_LAYOUT_KEYS = ("node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding")

log = logging.getLogger("slsweep")


@dataclass
class Findings:
    """What a check of a store's files found. All are given by their keys."""

    faults: dict[str, str] = field(default_factory=dict)
    """What is wrong with each file that users should hear of. What an unfinished change explains is left out."""
    unusable: set[str] = field(default_factory=set)
    """Chunks of values that cannot give what the statuses vouch for."""
    overfull: set[str] = field(default_factory=set)
    """Chunks of values that give it, and also hold values at other cells."""
    derived: set[str] = field(default_factory=set)
    """Derived files that differ from the manifest."""
    strays: set[str] = field(default_factory=set)
    """Files in the arrays' folders that the manifest does not know."""


def verify(store: Store) -> dict[str, str]:
    """Read every file of a store, and say which are missing, damaged or stale.

    It changes nothing, and is safe during a run.

    Parameters
    ----------
    store : str or path
        The store's path or URL.

    Returns
    -------
    dict
        What is wrong with each faulty file, by its path inside the store. It is empty if the store is sound.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> sweep = {"model": {"family": "ising", "graph": "cycle", "size": 4, "beta": 0.3}}
    >>> with tempfile.TemporaryDirectory() as store:
    ...     results = slsweep.run(sweep, store, workers=0, report=False)
    ...     slsweep.store.verify(store)
    {}
    """
    return check_while_live(Tree.existing(locate(store)), thorough=True)[1].faults


def check_while_live(tree: Tree, thorough: bool) -> tuple[Tree, Findings]:
    """Check a store without its lock, and return the tree against which its files were last checked.

    Unless the check is `thorough`, a chunk of a large store is read only if its signature is not the expected one.
    That finds every fault but a change in the middle of a file.
    """
    tree.require_own()
    signatures = [entry.signature for entries in tree.entries.values() for entry in entries.values()]
    is_small = sum(signature[0] for signature in signatures if signature) <= _QUICKLY_READ_BYTES
    return confirm(tree, check(tree, read_all=thorough or is_small))


def confirm(tree: Tree, findings: Findings) -> tuple[Tree, Findings]:
    """Check the faulty files again until the manifest has stood still, since a run may just have changed them."""
    generation = None
    while findings.faults and generation != (now := Tree.existing(tree.place)).generation:
        tree = now
        generation = now.generation
        findings = check(tree, read_all=True, only=findings.faults)
    return tree, findings


def check(tree: Tree, read_all: bool, only: Collection[str] | None = None) -> Findings:
    """Compare all files of a store, or `only` some, with its manifest."""
    place = tree.place
    findings = check_derived(tree, [ROOT, *(f"{path}/{ROOT}" for path in tree.nodes), *tree.copies], only)
    arrays = {path: tree[path] for path in tree.arrays()}

    def check_chunk(item: tuple[Array, Any]) -> None:
        array, chunk = item
        key = array.key(chunk)
        expected = array.entries[key].signature
        if only is not None and key not in only:
            return
        if read_all or place.signature(key) != expected:
            data = place.read(key)
            if data and expected == signature_of(data) and is_intact(data):
                return
            block, fault = array.check(chunk, data)
            if fault:
                (findings.unusable if block is None else findings.overfull).add(key)
            if fault and (block is None or not tree.is_changing):
                findings.faults[key] = fault

    place.each(check_chunk, [(array, chunk) for array in arrays.values() for chunk in array.stored_chunks()])
    for key in place.files() if only is None else [key for key in only if place.signature(key)]:
        array = arrays.get(layout.group_of(key))
        if array and not key.endswith(ROOT) and key not in array.entries and key not in tree.copies:
            findings.strays.add(key)
            if not tree.is_changing and tree.generation and _would_show_values(array, key):
                findings.faults[key] = STALE
    findings.faults = dict(sorted(findings.faults.items()))
    return findings


def _would_show_values(array: Array, key: str) -> bool:
    """Say whether a plain zarr reader would take a stray file for a chunk that is not blank."""
    if key not in map(array.key, array.all_chunks()):
        return False
    block = array.decode(array.tree.place.read(key))
    return block is None or not layout.is_blank(block).all()


def check_derived(tree: Tree, keys: list[str], only: Collection[str] | None = None) -> Findings:
    """Compare derived files, and the two copies of the manifest, with the manifest."""
    findings = Findings(dict(tree.manifest_faults))
    keys = [key for key in keys if only is None or key in only]
    files = tree.place.each(lambda key: tree.root_file if key == ROOT else tree.place.read(key), keys)
    for key, data in zip(keys, files, strict=True):
        if key == ROOT or data != tree.derived_file(key):
            fault = _fault_of_derived(tree, key, data)
            if fault or key != ROOT:
                findings.derived.add(key)
            if fault and not tree.is_changing:
                findings.faults[key] = fault
    return findings


def _fault_of_derived(tree: Tree, key: str, data: bytes | None) -> str | None:
    """A file that the zarr library rewrote for a user differs in its bytes, and is no fault if it means the same."""
    path = layout.group_of(key)
    if data is None:
        return MISSING
    if key in tree.copies:
        if path not in tree.nodes:
            return STALE
        found, expected = (tree[path].decode(file) for file in (data, tree.copies[key]))
        if found is None or expected is None:
            return STALE if is_intact(data) else DAMAGED
        return None if np.array_equal(found, expected, equal_nan=found.dtype.kind == "f") else STALE
    meta = tree.root if key == ROOT else parse_metadata(data)
    if not meta:
        return DAMAGED
    exactly = is_own_metadata(data)
    if key != ROOT:
        return None if _agrees(meta, tree.nodes[path], exactly) else STALE
    attrs = meta.get("attributes", {})
    members = (meta.get("consolidated_metadata") or {}).get("metadata", {} if exactly else tree.nodes)
    compared = tree.attrs.keys() if exactly else (tree.attrs.keys() & attrs.keys()) - {"coordinates"}
    if any(attrs.get(name) != tree.attrs[name] for name in compared):
        return STALE
    return None if all(_agrees(members.get(path, {}), node, exactly) for path, node in tree.nodes.items()) else STALE


def _agrees(found: Mapping[str, Any], expected: Mapping[str, Any], exactly: bool) -> bool:
    return found == expected if exactly else all(found.get(name) == expected.get(name) for name in _LAYOUT_KEYS)


def described(faults: Mapping[str, str]) -> str:
    """Name the first few faulty files in one line."""
    named = [f"{key} {fault}" for key, fault in list(faults.items())[:_SHOWN_FILES]]
    more = len(faults) - len(named)
    return "; ".join(named) + (f"; and {more:,} more" if more else "")


def lost_cells(tree: Tree, section: str, unusable: Collection[str]) -> NDArray[np.bool_]:
    """Find the cells whose values are gone with the unusable chunks.

    Such a chunk may have been blank at many of its cells, or be an older version that is right at most. A cell is
    spared if what the files hold for it still has the cell's checksum.
    """
    vouched = tree.vouched(section)
    suspect = np.zeros(vouched.shape, bool)
    unchecked = np.full(vouched.shape, layout.checksum_path(section) not in tree.nodes)
    for array in tree.value_arrays(section) if unusable else ():
        for chunk in array.stored_chunks():
            if array.key(chunk) in unusable:
                covered = unchecked if array.path == layout.checksum_path(section) else suspect
                covered[array.region(chunk)[: vouched.ndim]] = True
    lost = np.asarray(suspect & vouched)
    checked = lost & ~unchecked
    if checked.any():
        index = cells_of(checked)
        lost[checked] = checksums_of(tree, section, index) != tree[layout.checksum_path(section)].read_cells(index)
    return lost


class Repair:
    """Makes a store sound and of the current format, as the first step of any change to it.

    Making one reads every file, and changes the tree in memory only: the cells whose values were lost become pending.
    `lost` has a mask of them for each section. `write` then mends the files.
    """

    def __init__(self, tree: Tree) -> None:
        tree.require_own()
        self.tree = tree
        self._findings = check(tree, read_all=True) if tree.attrs else Findings()
        self.lost = {section: lost_cells(tree, section, self._findings.unusable) for section in tree.sections}
        self._without_checksums: set[str] = set()
        metadata = [key for key in tree.place.files() if key.endswith(f"/{ROOT}")] if tree.attrs else []
        tree.user_nodes = user_arrays.find(tree, map(layout.group_of, metadata))
        if tree.attrs.get("format_version") == 1:
            self._migrate()
        faulty = self._findings.unusable | self._findings.overfull
        for section in tree.sections if faulty else ():
            checksums = tree[layout.checksum_path(section)]
            for key in self._findings.unusable & checksums.entries.keys():
                checksums.discard(key)
                self._without_checksums.add(section)
            withdraw(tree, section, cells_of(self.lost[section]), faulty)

    def _migrate(self) -> None:
        """Add, in memory, what format 1 lacks. Its files stay valid, so a kill leaves a store of either format."""
        tree = self.tree
        for array in map(tree.__getitem__, tree.arrays()):
            for chunk in array.stored_chunks():
                if array.key(chunk) not in self._findings.unusable:
                    expect(array, chunk, array.salvage(chunk), rewrite=False)
        for section in tree.sections:
            structure.add_section(tree, section, {})
            self._without_checksums.add(section)
            # Format 1 also calls a cell pending if no file asked for it. One that the latest file does not list is
            # taken for such a cell, unless checkpoints show that the section was left unfinished.
            status = tree.statuses(section)
            listed = format1.listed(tree, section)
            if not checkpoints_of(tree.place, section):
                status[(status == Status.PENDING) & ~listed] = Status.UNREQUESTED
                tree[layout.status_path(section)].write(status)
            provenance.note_listed(tree, section, listed)
        tree.attrs["sweep_files"] = json.dumps(provenance.sweep_files(tree.attrs))
        tree.attrs["format_version"] = FORMAT_VERSION

    def write(self, inputs: Mapping[str, bytes]) -> None:
        """Mend the files. `inputs` are the input files that are at hand, by their hashes."""
        tree, findings = self.tree, self._findings
        if not tree.attrs:
            return
        tree.unwritten |= findings.derived & {ROOT, *tree.copies, *(f"{path}/{ROOT}" for path in tree.nodes)}
        tree.obsolete |= findings.strays - tree.copies.keys()
        if not self._is_root_complete():
            tree.unwritten.add(ROOT)
        restored, gone = self._lost_inputs(inputs)
        adopted = user_arrays.adopt(tree)
        faults = {key: fault for key, fault in findings.faults.items() if key not in gone}
        if gone:
            log.warning(
                "cannot restore the store's copy of an input file, which this sweep does not list: %s. "
                "Run a sweep file that lists it",
                described({key: findings.faults[key] for key in gone}),
            )
        if not (faults or findings.overfull or adopted or tree.has_changes()):
            return
        tree.begin()
        for path, data in restored.items():
            tree[path].entries.update(dict.fromkeys(tree[path].entries, Entry(None, None)))
            tree[path].write(np.frombuffer(data, np.uint8))
        for section in self._without_checksums:
            write_checksums(tree, section)
        tree.save()
        for key in user_arrays.being_reordered(tree):
            del tree.copies[key]
        tree.commit()
        if faults:
            lost = sum(int(cells.sum()) for cells in self.lost.values())
            outcome = f"Results that were lost, and are pending again: {lost:,}" if lost else "No result was lost"
            log.warning("repaired %s: %s. %s", tree.place.name, described(faults), outcome)

    def _is_root_complete(self) -> bool:
        """Say whether the root's metadata is slsweep's own, and lists the user's arrays as they are."""
        tree = self.tree
        members = (tree.root.get("consolidated_metadata") or {}).get("metadata")
        return is_own_metadata(tree.root_file) and members == tree.user_nodes | tree.nodes

    def _lost_inputs(self, inputs: Mapping[str, bytes]) -> tuple[dict[str, bytes], list[str]]:
        """Return the bytes of the lost inputs that are at hand, by their arrays, and the keys of the others."""
        restored, gone = {}, []
        for key in sorted(self._findings.unusable):
            group, name = layout.group_of(key).rpartition("/")[::2]
            if group == layout.INPUTS and name in inputs:
                restored[layout.group_of(key)] = inputs[name]
            elif group == layout.INPUTS:
                gone.append(key)
        return restored, gone
