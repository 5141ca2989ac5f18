"""A store in S3 or another object store, and the lease that gives it one writer."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import from_url

from slsweep.errors import InputError
from slsweep.store.place import LOCK, ROOT, Place, StoreError

LEASE_SECONDS = 30.0

log = logging.getLogger("slsweep")


class Bucket(Place):
    """Credentials and the endpoint come from the environment, as obstore reads them."""

    def __init__(self, url: str) -> None:
        self.name = url
        self._lease: Lease | None = None
        try:
            self._objects: Any = from_url(url)
        except (BaseError, ValueError) as error:
            raise InputError(f"{url} is not the URL of an object store: {_first_line(error)}") from error

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, FileNotFoundError) as error:
            raise StoreError(f"cannot use {self.name}: {_first_line(error)}") from error

    def read(self, key: str) -> bytes | None:
        with self._reaching(), suppress(FileNotFoundError):
            return bytes(self._objects.get(key).bytes())
        return None

    def write(self, key: str, data: bytes | memoryview) -> None:
        with self._reaching():
            self._check_lease()
            self._objects.put(key, data)

    def delete(self, key: str) -> None:
        with self._reaching(), suppress(FileNotFoundError):
            self._check_lease()
            self._objects.delete(key)

    def _check_lease(self) -> None:
        if self._lease is None or not self._lease.holds():
            raise StoreError(f"this run no longer holds the lock on {self.name}, and has stopped writing")

    def files(self, folder: str) -> list[str]:
        with self._reaching():
            return [item["path"] for item in self._objects.list(folder).collect()]

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self._reaching():
            top = self._objects.list_with_delimiter()
            names = {*top["common_prefixes"], *(item["path"] for item in top["objects"])}
            if names and not names & {ROOT, LOCK}:
                raise self.occupied()
            self._lease = lease = Lease(self._objects)
            if not lease.acquire():
                raise self.busy()
        try:
            yield
        finally:
            lease.stop()
            with suppress(StoreError):  # a lease that is left behind runs out
                if self.read(ROOT) is not None:
                    self.delete(LOCK)

    def zarr_store(self) -> Any:
        from zarr.storage import ObjectStore

        return ObjectStore(self._objects, read_only=True)


class Lease:
    """A lock object that its holder keeps rewriting, each time on condition that nobody else has.

    No clocks are compared: a newcomer watches the object, and takes it only after a whole term without a change.
    """

    def __init__(self, objects: Any) -> None:
        self._objects = objects
        self._holder = secrets.token_hex(16)
        self._renewed = -float("inf")
        self._guard, self._stopped = threading.Lock(), threading.Event()

    def acquire(self) -> bool:
        try:
            self._put("create")
        except AlreadyExistsError:
            if not self._take_over():
                return False
        threading.Thread(target=self._keep, daemon=True).start()
        return True

    def holds(self) -> bool:
        """Whether a write may start. Half of the term is left for it to land."""
        with self._guard:
            if time.time() - self._renewed > LEASE_SECONDS / 2:
                self._renew()
            return time.time() - self._renewed <= LEASE_SECONDS / 2

    def stop(self) -> None:
        with self._guard:
            self._stopped.set()

    def _put(self, mode: Any) -> None:
        started = time.time()
        self._objects.put(LOCK, f"{self._holder} {secrets.token_hex(8)}".encode(), mode=mode)
        self._renewed = started

    def _look(self) -> tuple[str, dict[str, Any]]:
        found = self._objects.get(LOCK)
        version = {key: found.meta[key] for key in ("e_tag", "version") if found.meta[key] is not None}
        return bytes(found.bytes()).decode(), version

    def _take_over(self) -> bool:
        log.warning("the store is locked; waiting up to %.0f s to see whether its writer is alive", LEASE_SECONDS)
        try:
            seen = self._look()
            for _ in range(60):
                time.sleep(LEASE_SECONDS / 60)
                if self._look() != seen:
                    return False
            self._put(seen[1])
        except (PreconditionError, FileNotFoundError):
            return False
        return True

    def _renew(self) -> None:
        with suppress(BaseError, FileNotFoundError):  # then the lease ages, and `holds` says so
            text, version = self._look()
            if text.startswith(self._holder):
                self._put(version)
            else:
                self._renewed = -float("inf")

    def _keep(self) -> None:
        while not self._stopped.wait(LEASE_SECONDS / 10):
            with self._guard:
                if not self._stopped.is_set():
                    self._renew()


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
