"""The keys under `[model]`, and the dimensions, words and input files that a family reads from them."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from slsweep.errors import InputError
from slsweep.limits import POINTS, check_count
from slsweep.models.readers import file_bytes
from slsweep.schema.parsing import choice, suggestion
from slsweep.schema.values import is_listed, read_values

Point = Mapping[str, Any]

FILE_RULES = 2
"""The version of the rules by which files are read. A store notes it for each file, so that its models never change."""


@dataclass(frozen=True)
class InputFile:
    name: str
    sha256: str
    data: bytes = field(repr=False)

    @classmethod
    def holding(cls, name: str, data: bytes) -> "InputFile":
        return cls(name, hashlib.sha256(data).hexdigest(), data)


@dataclass
class ModelTable:
    """The `[model]` table of a sweep file, which a family reads key by key.

    Reading a key checks it. A numeric key becomes one of the `dims`, in the order of reading, and any other becomes
    one of the `words`. `listed` are the dimensions that were written as a list or a range, and `notes` are printed
    before the run.
    """

    given: Mapping[str, Any]
    seed: int
    instances: int
    read_file: Callable[[str], bytes]
    dims: dict[str, tuple] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)
    words: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    inputs: list[InputFile] = field(default_factory=list)
    """The file of each instance."""
    released_files: Collection[str] = ()
    """The hashes of the files that a store of version 0.2 holds. They are read as that version read them."""
    counts: dict[int, int] = field(default_factory=dict)
    """The number of instances of each size, where the file gives a table of them. `instances` is then the largest."""

    def rectangles(self) -> list[dict[str, tuple]]:
        """The requested points, as grids: the whole grid, or one for each size where sizes have their own counts."""
        if not self.counts:
            return [self.dims]
        if "size" not in self.dims:
            raise InputError("instances: a count for each size needs the key 'size'; give one number")
        if set(self.counts) != set(self.dims["size"]):
            sizes, counted = (", ".join(map(str, values)) for values in (self.dims["size"], sorted(self.counts)))
            raise InputError(f"instances: it gives counts for the sizes {counted}, and the sizes are {sizes}")
        if "instance" not in self.dims:
            return [self.dims]
        return [
            self.dims | {"size": (size,), "instance": tuple(range(self.counts[size]))} for size in self.dims["size"]
        ]

    def allow(self, keys: Collection[str], where: str) -> None:
        for key in self.given:
            if key not in keys:
                raise InputError(f"the key '{key}' does not apply to {where}; {suggestion(key, keys)}")

    def require(self, key: str, default: Any = None) -> Any:
        if (value := self.given.get(key, default)) is None:
            raise InputError(f"the key '{key}' is missing")
        return value

    def word(self, key: str, known: Collection[str], default: str | None = None) -> str:
        if (value := self.given.get(key, default)) is None:
            raise InputError(f"the key '{key}' is missing; choose from {', '.join(known)}")
        self.words[key] = choice(key, value, known)
        return self.words[key]

    def numbers(
        self,
        key: str,
        kind: type | None = float,
        *,
        default: float | None = None,
        least: float | None = None,
        above: float | None = None,
    ) -> tuple:
        given = self.require(key, default)
        values = read_values(key, given, kind)
        if least is not None and values[0] < least:
            raise InputError(f"{key} = {values[0]:g}: it must be {least:g} or more")
        if above is not None and values[0] <= above:
            raise InputError(f"{key} = {values[0]:g}: it must be above {above:g}")
        self._add_dim(key, values, is_listed(given))
        return values

    def draw_instances(self) -> None:
        """Add the dimension `instance`, which numbers the random draws of the model."""
        check_count(self.instances, POINTS, "points", f"instances = {self.instances}")
        self._add_dim("instance", tuple(range(self.instances)), True)

    def files(self, random: bool = False) -> list[InputFile]:
        """Read the files under the key `file`, and add the dimension `instance`.

        Each file of a list is one instance. On a single file, the instances are the draws if the model is `random`.
        """
        given = self.require("file")
        many = isinstance(given, list | tuple)
        names = list(given) if many else [given]
        if not names:
            raise InputError("file: the list is empty")
        if not all(isinstance(name, str | os.PathLike) for name in names):
            raise InputError(f"file = {given!r}: give a path in quotes, or a list of them")
        if many and self.instances not in (1, len(names)):
            raise InputError(f"instances = {self.instances}: with a list under 'file', each file is one instance")
        if len({Path(name) for name in names}) < len(names):
            raise InputError("file: a file is listed twice")
        files = [InputFile.holding(os.fspath(name), self.read_file(os.fspath(name))) for name in names]
        if random and not many:
            self.draw_instances()
        else:
            self._add_dim("instance", tuple(range(len(files))), many)
        self.inputs = files if many else files * len(self.dims["instance"])
        return files

    def _add_dim(self, key: str, values: tuple, listed: bool) -> None:
        self.dims[key] = values
        self.listed |= {key} if listed else set()
        shape = " × ".join(f"{len(values):,} {name}" for name, values in self.dims.items() if len(values) > 1)
        check_count(prod(map(len, self.dims.values())), POINTS, "points", shape)


def released_files(record: Mapping[str, Any] | None) -> set[str]:
    """Return the hashes of those files in a store's record that were read by version 0.2, which noted no rules."""
    return {file["sha256"] for file in (record or {}).get("inputs", ()) if "rules" not in file}


def reader_in(folder: Path) -> Callable[[str], bytes]:
    return lambda name: file_bytes(folder / os.path.expanduser(name))


def grid_points(dims: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    return (dict(zip(dims, values, strict=True)) for values in product(*dims.values()))
