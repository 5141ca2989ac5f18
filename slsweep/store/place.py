"""Where a store's files lie: a folder, or a bucket named by a URL."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from slsweep.errors import InputError

ROOT = "zarr.json"
LOCK = ".lock"

_LOCK_TEXT = b"slsweep\n"


class StoreError(OSError):
    """The store could not be reached or written. What it held before is intact."""


class Place(ABC):
    """Files by key. A write is atomic, and durable once it returns."""

    name: str

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def write(self, key: str, data: bytes | memoryview) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def files(self, folder: str) -> list[str]:
        """The keys in a folder."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Be the only writer, or raise InputError."""

    @abstractmethod
    def zarr_store(self) -> Any: ...

    def busy(self) -> InputError:
        return InputError(f"another run is writing to {self.name}; wait for it to end, or stop it")

    def occupied(self) -> InputError:
        return InputError(f"{self.name} exists and is not a slsweep store; choose another path")


class Folder(Place):
    """A new store is built under a hidden name and then moved, so that it opens from the moment it exists."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._final = self._path = Path(os.path.realpath(os.path.expanduser(path)))

    def read(self, key: str) -> bytes | None:
        try:
            return (self._path / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, key: str, data: bytes | memoryview) -> None:
        path = self._path / key
        draft = path.with_name(f"{path.name}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(data)
            _move(draft, path)
            if key == ROOT and self._path != self._final:
                _move(self._path, self._final)
                self._path = self._final
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise self._unwritable(error) from error

    def delete(self, key: str) -> None:
        path = self._path / key
        path.unlink(missing_ok=True)
        with suppress(OSError):  # the folder goes with its last file
            path.parent.rmdir()

    def files(self, folder: str) -> list[str]:
        return [f"{folder}/{path.name}" for path in (self._path / folder).glob("*")]

    @contextmanager
    def lock(self) -> Iterator[None]:
        if not self._final.exists():
            self._path = self._final.with_name(f".{self._final.name}.new")
        elif not self._final.is_dir() or _is_foreign(self._final):
            raise self.occupied()
        new_parents = [parent for parent in self._final.parents if not parent.exists()]
        descriptor = self._acquire()
        try:
            if not (self._path / ROOT).exists():
                self._mark(descriptor)
            yield
        finally:
            if self._path != self._final:
                shutil.rmtree(self._path, ignore_errors=True)
                with suppress(OSError):
                    for parent in new_parents:
                        parent.rmdir()
            elif (self._path / ROOT).exists():  # otherwise the lock file marks the half-built folder as ours
                (self._path / LOCK).unlink(missing_ok=True)
            self._path = self._final
            os.close(descriptor)

    def _acquire(self) -> int:
        """The system frees this lock when its holder dies."""
        import fcntl

        try:
            self._path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self._path / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise self._unwritable(error) from error
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), os.stat(self._path / LOCK)):
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            os.close(descriptor)
            raise self.busy() from None
        except OSError as error:
            os.close(descriptor)
            raise StoreError(f"cannot lock {self.name}: {error.strerror}; use a file system with flock") from error
        return descriptor

    def _mark(self, descriptor: int) -> None:
        try:
            os.write(descriptor, _LOCK_TEXT)
        except OSError as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: OSError) -> StoreError:
        return StoreError(f"cannot write to {self.name}: {error.strerror}. Mend that and run again to resume")

    def zarr_store(self) -> Any:
        from zarr.storage import LocalStore

        return LocalStore(self._path, read_only=True)


def _is_foreign(folder: Path) -> bool:
    """Other programs have files named like the lock, so a half-built store is known by the text in its own."""
    names, lock = set(os.listdir(folder)), folder / LOCK
    text = lock.read_bytes() if lock.is_file() else None
    return not (ROOT in names or text == _LOCK_TEXT or not names or (names == {LOCK} and text == b""))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move(source: Path, target: Path) -> None:
    _sync(source)
    source.replace(target)
    _sync(target.parent)


def is_url(store: str | os.PathLike[str]) -> bool:
    return "://" in str(store) and not str(store).startswith("file://")


def locate(store: str | os.PathLike[str]) -> Place:
    if not isinstance(store, str | os.PathLike):
        raise InputError(f"give the store's path or URL, not a {type(store).__name__}")
    if re.match(r"(s3|gs|az):/(?!/)", str(store)):
        raise InputError(f"{store} is neither a path nor a URL; write two slashes, in a str, since a Path drops one")
    if not is_url(store):
        return Folder(Path(str(store).removeprefix("file://")))
    from slsweep.store.bucket import Bucket

    return Bucket(str(store))
