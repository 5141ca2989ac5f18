"""The states of unfinished shards, kept in the store until their point is written."""

import dataclasses
import hashlib
import io
import logging
import pickle
import re
import struct
from collections import defaultdict
from enum import EnumMeta
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import slsweep
from slsweep.store.arrays import is_intact, sealed
from slsweep.store.files import Place, in_parallel
from slsweep.store.layout import CHECKPOINTS

MERGED = -1
"""The shard number of a state after the merge."""

log = logging.getLogger("slsweep")

_HEADER = struct.Struct("<q?")
_NAME = re.compile(rf"{CHECKPOINTS}/([a-z]+[-\d]*)_-?\d+_[0-9a-f]{{12}}_\d+(\.part)?")
_PLAIN = {
    "builtins": {"bytearray", "complex", "frozenset", "range", "set", "slice"},
    "numpy": {"dtype"},
    "numpy._core.multiarray": {"scalar"},
    "numpy.random._pickle": {"__bit_generator_ctor", "__generator_ctor"},
    "numpy.random._pcg64": {"PCG64", "PCG64DXSM"},
    "numpy.random._philox": {"Philox"},
    "numpy.random._sfc64": {"SFC64"},
    "numpy.random.bit_generator": {"SeedSequence", "__pyx_unpickle_SeedSequence"},
}


@dataclasses.dataclass(frozen=True)
class Saved:
    """One state of a measurement that has `shards` shards.

    The worker makes the whole `file`, as an array, so that the driver writes it and sends it on without a copy.
    """

    shards: int
    done: bool
    file: NDArray[np.uint8]

    @classmethod
    def of(cls, shards: int, done: bool, state: Any) -> "Saved":
        return cls(shards, done, sealed(_HEADER.pack(shards, done) + pack(state)))

    def state(self) -> Any:
        return pickle.loads(self.file[_HEADER.size :].data)


def pack(state: Any) -> bytes:
    return pickle.dumps(state, protocol=4)


class _StateUnpickler(pickle.Unpickler):
    """Builds numpy's arrays and generators and this package's dataclasses, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        """Allow only plain types and this package's dataclasses and enumerations, so that a file cannot run code."""
        if (module, name) == ("numpy", "ndarray"):
            return None
        if (module, name) == ("numpy._core.multiarray", "_reconstruct"):
            return lambda *_: np.empty(0)
        if name in _PLAIN.get(module, ()):
            return super().find_class(module, name)
        if module.startswith("slsweep.") and name.isidentifier():
            found = super().find_class(module, name)
            is_data = isinstance(found, EnumMeta) or (isinstance(found, type) and dataclasses.is_dataclass(found))
            if is_data and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"a state cannot hold {module}.{name}")


def unpack_untrusted(data: bytes) -> Any:
    return _StateUnpickler(io.BytesIO(data)).load()


@cache
def code_digest() -> str:
    """Names the code, which the version alone does not between releases."""
    digest, package = hashlib.sha256(slsweep.__version__.encode()), Path(slsweep.__file__).parent
    for path in sorted(package.rglob("*.py")):
        parts = path.relative_to(package).with_suffix("").parts
        if all(map(str.isidentifier, parts)):  # editors leave other files
            digest.update(repr(parts).encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def unit_prefix(section: str) -> str:
    """How the names of a section's units begin. An underscore would be taken for the end of the name."""
    return section.replace("_", "")


def checkpoints_of(place: Place, section: str) -> list[str]:
    """The keys of a section's checkpoints, whichever code wrote them."""
    names = filter(None, map(_NAME.fullmatch, place.files(CHECKPOINTS)))
    return [name[0] for name in names if name[1].partition("-")[0] == unit_prefix(section)]


class Checkpoints:
    """A file a shard, named `unit_shard_code_budget`. A unit is one variant of a section at one point."""

    def __init__(self, place: Place) -> None:
        self._place, self._code = place, code_digest()
        self._files: dict[str, set[str]] = defaultdict(set)
        self._foreign: dict[str, str] = {}
        for name in filter(None, map(_NAME.fullmatch, place.files(CHECKPOINTS))):
            if f"_{self._code}_" in name[0]:
                self._files[name[1]].add(name[0])
            else:
                self._foreign[name[0]] = name[1]

    def discard_foreign(self) -> None:
        """Delete what other code wrote, whose states and random streams may mean something else."""
        if units := len(set(self._foreign.values())):
            log.warning("unfinished runs that start again, because another version of slsweep began them: %d", units)
        in_parallel(self._place.delete, self._foreign)

    def units(self) -> list[str]:
        return list(self._files)

    def load(self, unit: str, budget: int) -> dict[int, Saved]:
        """The unit's states by shard. Those of another budget, and damaged ones, are deleted."""
        states = {}
        for key in sorted(self._files[unit]):
            if key.endswith(self._ending(budget)) and (saved := self._read(key)):
                states[int(key.split("_")[1])] = saved
            else:
                self._place.delete(key)
                self._files[unit].remove(key)
        return states

    def _read(self, key: str) -> Saved | None:
        """Return a saved shard, or warn and return None if its file is damaged or cannot be unpacked."""
        data = self._place.read(key) or b""
        try:
            if not is_intact(data):
                raise ValueError("its checksum does not match")
            unpack_untrusted(data[_HEADER.size : -4])
        except Exception as error:
            log.warning("discarded the checkpoint %s, whose shard starts again: %s", key, error)
            return None
        shards, done = _HEADER.unpack_from(data)
        return Saved(shards, done, np.frombuffer(data, np.uint8))

    def save(self, states: dict[tuple[str, int, int], Saved]) -> None:
        """Write states by (unit, shard, budget)."""
        files = {}
        for (unit, shard, budget), saved in states.items():
            key = f"{CHECKPOINTS}/{unit}_{shard}{self._ending(budget)}"
            self._files[unit].add(key)
            files[key] = saved.file.data
        in_parallel(lambda key: self._place.write(key, files[key]), files)

    def discard(self, units: list[str]) -> None:
        in_parallel(self._place.delete, [key for unit in units for key in self._files.pop(unit, ())])

    def _ending(self, budget: int) -> str:
        return f"_{self._code}_{budget}"
