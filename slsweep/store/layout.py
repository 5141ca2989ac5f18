"""The names in a store, and the shapes of its chunks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slsweep.schema.variables import Status

DIAGNOSTICS = "diagnostics"
"""The group of what explains a result: last estimates, errors, budgets, and where the matrices are."""
INPUTS = "inputs"
CHECKPOINTS = "checkpoints"
SITE_SET = f"{DIAGNOSTICS}/site_set"

MISSING = (Status.PENDING, Status.FAILED, Status.UNREQUESTED)
SHORT = (Status.PARTIAL, Status.UNCONVERGED)
"""The statuses that a larger `max_sweeps` may improve."""

_CHUNK_POINTS, _CHUNK_VALUES = 2**15, 2**18
_STRING_WEIGHT = 2**8


def status_path(section: str) -> str:
    return f"{section}_status"


def version_path(section: str) -> str:
    return f"{section}_version"


def error_path(section: str) -> str:
    return f"{DIAGNOSTICS}/{section}_error"


def budget_path(section: str) -> str:
    return f"{DIAGNOSTICS}/{section}_max_sweeps"


def blank(dtype: DTypeLike) -> Any:
    """What an unwritten cell holds. Strings have the dtype object."""
    return {"f": np.nan, "O": ""}.get(np.dtype(dtype).kind, 0)


def matrix_groups(paths: Iterable[str]) -> list[str]:
    return sorted(path.removesuffix("/influence") for path in paths if path.endswith("/influence"))


def steps(dims: Mapping[str, Sequence[Any]], points: NDArray[np.intp]) -> dict[str, NDArray[np.intp]]:
    """A sweep's points are numbered in C order. This gives their positions along each of its dimensions."""
    return dict(zip(dims, np.unravel_index(points, (1, *map(len, dims.values())))[1:], strict=True))


def points_at(dims: Mapping[str, Sequence[Any]], points: Sequence[int] | NDArray[np.intp]) -> list[dict[str, Any]]:
    along = {dim: positions.tolist() for dim, positions in steps(dims, np.asarray(points, np.intp)).items()}
    return [{dim: values[along[dim][k]] for dim, values in dims.items()} for k in range(len(points))]


def chunk_shape(lengths: Sequence[int], room: Sequence[int], own: Sequence[int], dtype: type) -> list[int]:
    """A chunk spans the `own` dimensions, as much of the grid as fits, and then `room` for the grid to grow into.

    No one shape keeps both a long scan and a wide table to few files, so the first grid has a say.
    """
    values = math.prod(own) * (_STRING_WEIGHT if dtype is object else 1)
    points = min(_CHUNK_POINTS, _CHUNK_VALUES // values)
    chunk = np.ones(len(lengths), int)
    for wanted in (np.array(lengths), np.array(room)):
        while 2 * chunk.prod() <= points and (chunk < wanted).any():
            chunk[np.argmax(wanted / chunk)] *= 2
    return [*chunk.tolist(), *own]
