"""The names in a store, and the shapes of its chunks."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slsweep.errors import InputError
from slsweep.schema.variables import Status

DIAGNOSTICS = "diagnostics"
"""The group of what explains a result: last estimates, errors, budgets, and where the matrices are."""
MANIFEST = "manifest"
"""The group of what only slsweep reads: the manifest itself, and the records by which it checks and repairs cells."""
INPUTS = "inputs"
CHECKPOINTS = "checkpoints"
SITE_SET = f"{DIAGNOSTICS}/site_set"
INSTANCE_HASH = f"{MANIFEST}/instance_hash"
SITE_DIMS = ("site_i", "site_j")

EMPTY = (Status.PENDING, Status.UNREQUESTED)
"""The statuses of cells for which nothing is stored."""
MISSING = (*EMPTY, Status.FAILED)
"""The statuses of cells that have no result."""
SHORT = (Status.PARTIAL, Status.UNCONVERGED)
"""The statuses that a larger `max_sweeps` may improve."""

_CHUNK_POINTS = 2**15
_CHUNK_VALUES = 2**18
_VALUES_A_STRING = 2**8


def status_path(section: str) -> str:
    return f"{section}_status"


def version_path(section: str) -> str:
    return f"{section}_version"


def error_path(section: str) -> str:
    return f"{DIAGNOSTICS}/{section}_error"


def budget_path(section: str) -> str:
    return f"{DIAGNOSTICS}/{section}_max_sweeps"


def checksum_path(section: str) -> str:
    """The checksum of all values of each cell. It tells which cells of a faulty chunk are still right."""
    return f"{MANIFEST}/{section}_checksum"


def target_path(section: str) -> str:
    """The `ess`, `precision` and so on with which each cell was computed. It exists once these have changed."""
    return f"{MANIFEST}/{section}_target"


def group_path(section: str) -> str:
    """The number of the group of points that shared a run with each cell, or 0 for a point that ran alone."""
    return f"{MANIFEST}/{section}_group"


def unlisted_path(section: str) -> str:
    """1 at the cells that an earlier sweep file asked for and the latest one does not."""
    return f"{MANIFEST}/{section}_unlisted"


def refine_outcomes(attrs: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return why `[refine]` stopped in each row, from a store's attributes. The list is empty until it has ended."""
    return json.loads(attrs.get("refine", "[]"))


def is_copied(path: str, section: str | None) -> bool:
    """Say whether the manifest holds a copy of an array.

    It does for the small arrays that cannot be computed again: all that belong to no section, apart from the input
    files, and each section's statuses and other records.
    """
    if section is None:
        return not path.startswith(f"{INPUTS}/")
    return path in (status_path(section), error_path(section), group_path(section), unlisted_path(section))


def has_status(codes: NDArray[Any], statuses: Iterable[Status]) -> NDArray[np.bool_]:
    """Return `np.isin(codes, statuses)`, several times faster."""
    found = np.zeros(codes.shape, bool)
    for status in statuses:
        found |= codes == int(status)
    return found


def blank(dtype: DTypeLike) -> Any:
    """What an unwritten cell holds. Strings have the dtype object."""
    return {"f": np.nan, "O": ""}.get(np.dtype(dtype).kind, 0)


def is_blank(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(np.isnan(values) if values.dtype.kind == "f" else values == blank(values.dtype))


def group_of(path: str) -> str:
    return path.rpartition("/")[0]


def site_groups(paths: Iterable[str]) -> list[str]:
    """The groups that hold matrices and other arrays along the sites, one for each set of sites."""
    return sorted(group_of(path) for path in paths if path.endswith(f"/{SITE_DIMS[0]}"))


def steps(dims: Mapping[str, Sequence[Any]], points: NDArray[np.intp]) -> dict[str, NDArray[np.intp]]:
    """A sweep's points are numbered in C order. This gives their positions along each of its dimensions."""
    return dict(zip(dims, np.unravel_index(points, (1, *map(len, dims.values())))[1:], strict=True))


def points_at(dims: Mapping[str, Sequence[Any]], points: Sequence[int] | NDArray[np.intp]) -> list[dict[str, Any]]:
    """The parameter values of a sweep's points, from their numbers."""
    along = {dim: positions.tolist() for dim, positions in steps(dims, np.asarray(points, np.intp)).items()}
    return [{dim: values[along[dim][k]] for dim, values in dims.items()} for k in range(len(points))]


def point_text(point: Mapping[str, Any]) -> str:
    """Name a point by its values, as in "size = 8, beta = 0.4"."""
    return ", ".join(f"{dim} = {value}" for dim, value in point.items())


def no_such_value(key: str, value: str, stored: Sequence[Any]) -> InputError:
    """Return the error for a value that the store lacks. It lists the first of the `stored` ones."""
    shown = ", ".join(map(str, stored[:12])) + (", ..." if len(stored) > 12 else "")
    return InputError(f"the store has no {key} = {value}; it has {shown}")


def split_by(labels: NDArray[np.intp], order: NDArray[np.intp] | None = None) -> list[NDArray[np.intp]]:
    """Return the positions of each distinct label in turn. A given `order` of the positions must sort the labels."""
    order = np.argsort(labels, kind="stable") if order is None else order
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if order.size else []


def chunk_shape(lengths: Sequence[int], room: Sequence[int], own: Sequence[int], dtype: DTypeLike) -> list[int]:
    """A chunk spans the `own` dimensions, as much of the grid as fits, and then `room` for the grid to grow into.

    No one shape keeps both a long scan and a wide table to few files, so the shape follows the grid's `lengths`.
    """
    values = math.prod(own) * (_VALUES_A_STRING if np.dtype(dtype).kind == "O" else 1)
    points = min(_CHUNK_POINTS, _CHUNK_VALUES // values)
    chunk = [1] * len(lengths)
    for wanted in (lengths, room):
        while 2 * math.prod(chunk) <= points:
            shortfalls = [length / size for length, size in zip(wanted, chunk, strict=True)]
            if max(shortfalls, default=0) <= 1:
                break
            chunk[shortfalls.index(max(shortfalls))] *= 2
    return [*chunk, *own]


def count_chunks(shape: Sequence[int], chunks: Sequence[int]) -> int:
    return math.prod(math.ceil(length / size) for length, size in zip(shape, chunks, strict=True))
