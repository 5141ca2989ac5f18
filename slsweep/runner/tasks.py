"""What the driver asks of a worker, and what comes back.

A unit is one variant of a section at one point, or at a group of points. It is known by its first point's number.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.store.checkpoints import Saved
from slsweep.store.columns import Block

_PROCESS_BYTES = 2**28


class Reservation(NamedTuple):
    """What a worker holds besides its core."""

    memory: int
    gpus: int = 0


def reserved_bytes(memory: float) -> int:
    """The bytes that a worker reserves for work that needs `memory`: few distinct sizes, so that workers are reused."""
    return round(2 ** max(29, math.ceil(2 * math.log2(memory + _PROCESS_BYTES)) / 2))


@dataclass(frozen=True, eq=False)
class Forecasting:
    """Forecast the cost of these units, or of the first ones if that takes long. Nothing is computed."""

    variant: int
    points: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Batch:
    """Run whole units for up to `seconds`, then pause the one at hand."""

    variant: int
    points: NDArray[np.intp]
    seconds: float
    reserved: Reservation


@dataclass(frozen=True, eq=False)
class Piece:
    """Carry one shard of a unit on for up to `seconds`. The shard MERGED, or a unit's only one, goes on to finish."""

    variant: int
    point: int
    shard: int
    states: dict[int, Saved]
    seconds: float
    reserved: Reservation


Task = Forecasting | Batch | Piece


@dataclass
class Paused:
    """An unfinished unit of so many `shards`, with the states of those that the task worked on."""

    point: int
    shards: int
    states: dict[int, Saved]


@dataclass
class Failure:
    """Why a unit failed. It is `final` if trying again cannot help."""

    text: str
    final: bool = False


@dataclass
class Outcome:
    """What a task returns.

    The first `taken` units of a batch were started. Of those, the `finished` ones are in `block`, and the others are
    in `failures` or `paused`. `memory` is what the next unit needs, where that is more than the worker reserved.
    `costs` answers `Forecasting` with the seconds and the bytes of each unit.
    `seconds` sets the pace of later work, and so leaves out the compiling of kernels.
    """

    seconds: float = 0.0
    cpu_seconds: float = 0.0
    taken: int = 0
    finished: int = 0
    block: Block | None = None
    failures: dict[int, Failure] = field(default_factory=dict)
    paused: Paused | None = None
    memory: float = 0.0
    costs: list[tuple[float, float]] = field(default_factory=list)
