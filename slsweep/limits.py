"""Stated limits, which are checked before anything is allocated or launched."""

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


def check_dense(sites: int, cause: str) -> None:
    """Refuse a dense matrix that is about to be built on this machine."""
    check_count(sites, DENSE_SITES, "sites in a dense matrix", cause)
    check_memory(dense_bytes(sites), cause)


def check_memory(needed: float, cause: str) -> None:
    if needed > machine_memory():
        raise InputError(
            f"{cause}: about {needed / 1e9:,.1f} GB of memory is needed, "
            f"and this machine has {machine_memory() / 1e9:,.1f} GB"
        )


@cache
def machine_memory() -> int:
    """Bytes of memory, or the container's share of it."""
    import psutil

    quota = Path("/sys/fs/cgroup/memory.max")
    text = quota.read_text().strip() if quota.exists() else ""
    return min(psutil.virtual_memory().total, int(text)) if text.isdigit() else psutil.virtual_memory().total
