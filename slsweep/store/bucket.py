"""A store in S3 or another object store, and the lease that gives it one writer."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError, GenericError, PreconditionError
from obstore.store import from_url

from slsweep.errors import InputError
from slsweep.store import files
from slsweep.store.files import Place, Signature, StoreError, in_parallel, is_renewed, signature_of

LOCK = ".lock"

# A write must not land after another run has taken the lease over, which takes 40 s without a renewal. So a write
# starts within 5 s of a renewal, and obstore begins no retry after 3 s more, waits at most 1 s before one, and gives a
# request up after 30 s. By default it would retry for three minutes.
_FRESH_FRACTION = 1 / 8
_RETRIES: Any = {"retry_timeout": timedelta(seconds=3), "backoff": {"max_backoff": timedelta(seconds=1)}}
_ATTEMPTS = 10
"""A longer outage is met by making the whole write again, each time after a check of the lease."""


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

    def signature(self, key: str) -> Signature | None:
        with self._reaching(), suppress(FileNotFoundError):
            length = self._objects.head(key)["size"]
            tail = bytes(self._objects.get_range(key, start=max(0, length - 4), end=length)) if length else b""
            return length, signature_of(tail)[1]
        return None

    def write(self, key: str, data: bytes | memoryview) -> None:
        self._change(lambda objects: objects.put(key, data))

    def delete(self, key: str) -> None:
        def delete(objects: Any) -> None:
            with suppress(FileNotFoundError):
                objects.delete(key)

        self._change(delete)

    def _change(self, request: Callable[[Any], Any]) -> None:
        """Make a request that changes the bucket, and repeat it if it fails, but only while this run holds the lock."""
        with self._reaching():
            for attempt in range(1, _ATTEMPTS + 1):
                if self._lease is None:
                    raise self.lock_lost()
                try:
                    if not self._lease.is_held():
                        raise self.lock_lost()
                    request(self._lease.objects)
                    return
                except GenericError:
                    if attempt == _ATTEMPTS:
                        raise

    def names(self) -> list[str]:
        with self._reaching():
            top = self._objects.list_with_delimiter()
        # The S3 console makes a folder as an empty object with the folder's own name.
        return [*top["common_prefixes"], *(item["path"] for item in top["objects"] if item["path"])]

    def files(self, folder: str = "") -> list[str]:
        with self._reaching():
            return [item["path"] for item in self._objects.list(folder or None).collect() if item["path"] != folder]

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return in_parallel(function, items)

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self._reaching():
            if set(self.names()) - {LOCK} and not self.holds_a_store():
                raise self.occupied()
            lease = Lease(from_url(self.name, retry_config=_RETRIES))
            if not lease.acquire():
                raise self.busy()
        self._lease = lease
        try:
            yield
        finally:
            lease.stop()
            with suppress(StoreError):  # a lease that is left behind runs out
                self.delete(LOCK)
            self._lease = None

    def zarr_store(self) -> Any:
        from zarr.storage import ObjectStore

        return ObjectStore(self._objects, read_only=True)


class Lease:
    """A lock object that its holder keeps rewriting, each time on condition that nobody else has."""

    def __init__(self, objects: Any) -> None:
        self.objects = objects
        self._holder = secrets.token_hex(16)
        self._renewed = -float("inf")
        self._guard = threading.Lock()
        self._stopped = threading.Event()

    def acquire(self) -> bool:
        """Create the lock, or take it from a holder that has died, and keep renewing it. Say whether that succeeded."""
        try:
            self._put("create")
        except AlreadyExistsError:
            if not self._take_over():
                return False
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return True

    def is_held(self) -> bool:
        """Say whether a write may start. A lease that is not fresh is renewed first."""
        with self._guard:
            return time.time() - self._renewed <= files.LEASE_SECONDS * _FRESH_FRACTION or self._renew()

    def stop(self) -> None:
        with self._guard:
            self._stopped.set()

    def _put(self, mode: Any) -> None:
        started = time.time()
        self.objects.put(LOCK, f"{self._holder} {secrets.token_hex(8)}".encode(), mode=mode)
        self._renewed = started

    def _read(self) -> tuple[str, dict[str, Any]]:
        """Return the lock's text, and the version on which a write can be made conditional."""
        found = self.objects.get(LOCK)
        version = {key: found.meta[key] for key in ("e_tag", "version") if found.meta[key] is not None}
        return bytes(found.bytes()).decode(), version

    def _take_over(self) -> bool:
        """Take the lock if its holder has stopped renewing it, unless someone else writes it first."""
        with suppress(PreconditionError, FileNotFoundError):
            seen = self._read()
            if not is_renewed(self._read, seen):
                self._put(seen[1])
                return True
        return False

    def _renew(self) -> bool:
        """Renew the lease, or return False if it has passed to another run."""
        with suppress(PreconditionError, FileNotFoundError):
            text, version = self._read()
            if text.startswith(self._holder):
                self._put(version)
                return True
        self._renewed = -float("inf")
        return False

    def _keep_renewing(self) -> None:
        while not self._stopped.wait(files.LEASE_SECONDS / 16):
            with self._guard, suppress(BaseError):  # the lease then ages, and `is_held` tries again
                if not self._stopped.is_set():
                    self._renew()


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
