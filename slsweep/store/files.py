"""What a store needs of the place where its files lie, be it a folder or an object store."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from slsweep.errors import InputError

ROOT = "zarr.json"
MANIFESTS = ("manifest/text/c.0", "manifest/text/c.1")
"""The two copies of the manifest, in the order in which they are written."""

LEASE_SECONDS = 40.0
"""A writer that has not renewed its lock for this long is taken to be dead."""

Signature = tuple[int, int]
"""A file's length, and its last four bytes as a number. In a chunk those bytes are the checksum of the rest."""

log = logging.getLogger("slsweep")


class StoreError(OSError):
    """The store could not be reached or written. What it held before is intact."""


class Place(ABC):
    """Files by their keys, which are paths inside the store. A write is atomic, and durable once it returns."""

    name: str

    @abstractmethod
    def read(self, key: str) -> bytes | None:
        """Return a file's bytes, or None if there is no such file."""

    @abstractmethod
    def signature(self, key: str) -> Signature | None:
        """Return a file's signature without reading all of it, or None if there is no such file."""

    @abstractmethod
    def write(self, key: str, data: bytes | memoryview) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def names(self) -> list[str]:
        """Return the names of the files and folders at the top of the store."""

    @abstractmethod
    def files(self, folder: str = "") -> list[str]:
        """Return the keys of all files in a folder and in the folders inside it."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Be the only writer, or raise InputError."""

    @abstractmethod
    def zarr_store(self) -> Any:
        """Return this place as a read-only store of the zarr library."""

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Apply a function that reads a little from this place to many items, in whichever way is faster here."""
        return list(map(function, items))

    def holds_a_store(self) -> bool:
        """Say whether there is a zarr store here, or at least the manifest of one."""
        return any(self.signature(key) for key in (ROOT, *MANIFESTS))

    def busy(self) -> InputError:
        return InputError(f"another run is writing to {self.name}; wait for it to end, or stop it")

    def occupied(self) -> InputError:
        return InputError(f"{self.name} exists and is not a slsweep store; choose another path")

    def lock_lost(self) -> StoreError:
        return StoreError(f"this run no longer holds the lock on {self.name}, and has stopped writing")


def signature_of(data: bytes) -> Signature:
    return len(data), int.from_bytes(data[-4:], "little")


def is_renewed(read_lock: Callable[[], Any], seen: Any) -> bool:
    """Watch a lock for one term of the lease, and say whether it changes from what was `seen`.

    No clocks are compared, so the writers' machines need not agree on the time.
    """
    log.warning("the store is locked; waiting up to %.0f s to see whether its writer is alive", LEASE_SECONDS)
    for _ in range(60):
        time.sleep(LEASE_SECONDS / 60)
        if read_lock() != seen:
            return True
    return False


def in_parallel(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Apply a function to items in several threads. Syncs and requests spend most of their time waiting."""
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(function, items))
