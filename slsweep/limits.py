"""Stated limits, which are checked before anything is allocated or launched."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from slsweep.errors import InputError

SITES = 100_000_000
EDGES = 1_000_000_000  # both directions of every edge have a 32-bit index
DENSE_SITES = 40_000
STORED_MATRIX_SITES = 20_000
COVARIANCE_SITES = 20_000  # sampled, off periodic lattices
KEY_VALUES = 1_000_000
POINTS = 10_000_000
LARGEST_COORDINATE = 1e12
MIXING_CENTRES = 4096
VARYING_COORDINATES = 4096  # those in which the centres of a mixture differ, for its η

EXACT_MOMENT_SITES = 24
# Variable elimination: log₂ of the feasible states in one table, and the rows of all tables, at about 12 bytes each.
ELIMINATION_WIDTH = 24
ELIMINATION_WORK = 300_000_000
EXACT_GAP_SITES = 20
EXACT_PINNING_SITES = 12
LOG_SOBOLEV_SITES = 16
SEARCHED_SITES = 4096  # for the worst tilt or pinning
BLOCK_SITES = 16
EXACT_WORST_CURVE_SITES = 10
EXACT_NAMED_CURVE_SITES = 20
EXACT_MAGNETIZATION_CURVE_SITES = 4096

_BYTES_A_SITE, _BYTES_AN_EDGE = 40, 100  # at the peak of building a sparse network
_BYTES_A_DENSE_ENTRY = 20


def check_count(count: int, limit: int, what: str, cause: str) -> None:
    if count > limit:
        shown = f"{count:,}" if count < 10**18 else "more than 10^18"
        raise InputError(f"{cause}: {shown} {what}, and the limit is {limit:,}")


def check_size(sites: int, edges: int, cause: str) -> None:
    check_count(sites, SITES, "sites", cause)
    check_count(edges, EDGES, "edges", cause)


def sparse_bytes(sites: int, edges: int) -> int:
    return _BYTES_A_SITE * sites + _BYTES_AN_EDGE * edges


def dense_bytes(sites: int) -> int:
    return _BYTES_A_DENSE_ENTRY * sites**2


def check_sparse(sites: int, edges: int, cause: str) -> None:
    """Refuse a sparse network that is about to be built on this machine."""
    check_size(sites, edges, cause)
    check_memory(sparse_bytes(sites, edges), cause)


def check_dense_size(sites: int, cause: str) -> None:
    check_count(sites, DENSE_SITES, "sites in a dense matrix", cause)


def check_dense(sites: int, cause: str) -> None:
    """Refuse a dense matrix that is about to be built on this machine."""
    check_dense_size(sites, cause)
    check_memory(dense_bytes(sites), cause)


def check_memory(needed: float, cause: str) -> None:
    """Refuse work that needs more bytes than this process may allocate."""
    if needed > machine_memory():
        available = f"this machine has {machine_memory() / 1e9:,.1f} GB"
    elif needed > _address_space_left():
        available = f"`ulimit -v` leaves this process {_address_space_left() / 1e9:,.1f} GB"
    else:
        return
    raise InputError(f"{cause}: about {needed / 1e9:,.1f} GB of memory is needed, and {available}")


@cache
def machine_memory() -> int:
    """Return the bytes of this machine's memory, or the share of it that a container or a Slurm job may use."""
    import psutil

    return min([psutil.virtual_memory().total, *_cgroup_limits(Path("/")), *_slurm_limits()])


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the memory limits of this process's control group and of all that enclose it, in cgroup v1 and v2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # a group without a limit has no file, or one that says "max"
                yield int((mount / folder / name).read_text())


def _slurm_limits() -> Iterator[int]:
    """Yield what Slurm granted on this node, which not every site enforces by a cgroup. `--mem=0` grants all."""
    if cores := int(os.environ.get("SLURM_CPUS_ON_NODE", 0)):
        megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or cores * int(os.environ.get("SLURM_MEM_PER_CPU", 0))
        if megabytes:
            yield megabytes * 2**20


def _address_space_left() -> float:
    """Return what `ulimit -v` still allows. It counts each process alone, with all the libraries that it has mapped."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return math.inf
    import psutil

    return max(limit - psutil.Process().memory_info().vms, 0)
