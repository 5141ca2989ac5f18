"""A store in a folder, and the lock that gives it one writer on any file system."""

import os
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from slsweep.store import files
from slsweep.store.files import MANIFESTS, ROOT, Place, Signature, StoreError, is_renewed

_LOCK_NAME = re.compile(r"\.lock\.(\d+)")
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class Folder(Place):
    """A new store is built under a hidden name and then moved, so that it opens from the moment it exists."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._final = self._path = Path(os.path.realpath(os.path.expanduser(path)))
        self._lock: LockFile | None = None

    def read(self, key: str) -> bytes | None:
        with suppress(*_ABSENT), open(f"{self._path}/{key}", "rb", buffering=0) as file:
            return file.readall()
        return None

    def signature(self, key: str) -> Signature | None:
        with suppress(*_ABSENT), open(f"{self._path}/{key}", "rb", buffering=0) as file:
            length = file.seek(0, os.SEEK_END)
            file.seek(max(0, length - 4))
            return length, int.from_bytes(file.read(4), "little")
        return None

    def write(self, key: str, data: bytes | memoryview) -> None:
        self._check_lock()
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
        self._check_lock()
        path = self._path / key
        path.unlink(missing_ok=True)
        with suppress(OSError):  # the folder goes with its last file
            path.parent.rmdir()

    def names(self) -> list[str]:
        with suppress(*_ABSENT):
            return os.listdir(self._path)
        return []

    def files(self, folder: str = "") -> list[str]:
        start = len(str(self._path)) + 1
        paths = (os.path.join(parent, name) for parent, _, names in os.walk(self._path / folder) for name in names)
        return [path[start:].replace(os.sep, "/") for path in paths]

    def zarr_store(self) -> Any:
        from zarr.storage import LocalStore

        return LocalStore(self._path, read_only=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        is_new = not self._final.exists()
        if not is_new and not (self._final.is_dir() and (self.holds_a_store() or self._is_unused())):
            raise self.occupied()
        new_parents = [parent for parent in self._final.parents if not parent.exists()]
        folder = self._final.with_name(f".{self._final.name}.new") if is_new else self._final
        lock = self._lock = self._acquire(folder)
        self._path = folder
        try:
            if is_new and self._final.exists():  # another run has just moved its new store into place
                raise self.busy()
            for key in self.files() if is_new else ():  # what a killed run left under the hidden name
                if key != lock.name:
                    self.delete(key)
            yield
        finally:
            if lock.release(self._path) and self._path != self._final:
                shutil.rmtree(self._path, ignore_errors=True)
                with suppress(OSError):
                    for parent in new_parents:
                        parent.rmdir()
            self._path = self._final
            self._lock = None

    def _is_unused(self) -> bool:
        """Say whether the folder holds no more than a run leaves that dies before its first write is complete."""
        names = [name for name in self.names() if not _LOCK_NAME.fullmatch(name)]
        return not names or (names == ["manifest"] and set(self.files("manifest")) <= {f"{MANIFESTS[0]}.part"})

    def _acquire(self, folder: Path) -> "LockFile":
        """Make the folder and take its lock, or raise the error that says why this run cannot write there."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = None if _has_format_1_writer(folder) else LockFile.acquire(folder)
        except OSError as error:
            raise self._unwritable(error) from error
        if lock is None:
            raise self.busy()
        return lock

    def _check_lock(self) -> None:
        if self._lock and not self._lock.is_held(self._path):
            raise self.lock_lost()

    def _unwritable(self, error: OSError) -> StoreError:
        return StoreError(f"cannot write to {self.name}: {error.strerror}. Mend that and run again to resume")


class LockFile:
    """A file named `.lock.N`, which its holder keeps rewriting.

    `flock` would not do, because on GPFS and on some Lustre and NFS mounts it binds one machine only. Creating a file
    that must not exist yet is atomic on all of them. The writer is the process that created the highest N. A newcomer
    that finds that process dead creates N + 1 and deletes the lower numbers, so a writer that was only frozen sees
    that its file is gone, and stops.
    """

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self._file = os.fstat(self._descriptor)
        self._holder = f"{_this_machine()} {self._file.st_ino} {os.getpid()} {_start_time(os.getpid())}"
        self._renewals = count()
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renew()
        self._thread.start()

    @classmethod
    def acquire(cls, folder: Path) -> "LockFile | None":
        """Return the lock, or None if a live process holds it."""
        highest = max(_lock_numbers(folder), default=-1)
        if highest >= 0 and _is_alive(folder / f".lock.{highest}"):
            return None
        try:
            lock = cls(folder / f".lock.{highest + 1}")
        except (FileExistsError, FileNotFoundError):
            return None
        others = [number for number in _lock_numbers(folder) if number != highest + 1]
        if any(number > highest for number in others):
            lock.release(folder)
            return None
        for number in others:
            (folder / f".lock.{number}").unlink(missing_ok=True)
        return lock

    def is_held(self, folder: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(self._file, os.stat(folder / self.name))
        return False

    def release(self, folder: Path) -> bool:
        """Give the lock up, and say whether it was still held."""
        self._released.set()
        self._thread.join()
        held = self.is_held(folder)
        os.close(self._descriptor)
        if held:
            (folder / self.name).unlink(missing_ok=True)
        return held

    def _renew(self) -> None:
        with suppress(OSError):  # a full disk is reported by the store's next write
            os.lseek(self._descriptor, 0, os.SEEK_SET)
            os.write(self._descriptor, f"{self._holder}\n{next(self._renewals)}\n".encode())

    def _keep_renewing(self) -> None:
        while not self._released.wait(files.LEASE_SECONDS / 40):
            self._renew()
            with suppress(OSError):  # other machines see a write once it is synced
                os.fsync(self._descriptor)


def _lock_numbers(folder: Path) -> list[int]:
    return [int(match[1]) for match in map(_LOCK_NAME.fullmatch, os.listdir(folder)) if match]


def _is_alive(lock: Path) -> bool:
    """Say whether a lock's holder is alive. A process of this machine is looked up, and any other is watched."""

    def read() -> bytes | None:
        with suppress(FileNotFoundError):
            return lock.read_bytes()
        return None

    if (seen := read()) is None:
        return False
    holder = seen.decode(errors="replace").partition("\n")[0].split(" ")
    if len(holder) != 4 or not holder[0] or holder[0] != _this_machine():
        return is_renewed(read, seen)
    _, inode, process, started = holder
    with suppress(FileNotFoundError):  # a lock with another inode was copied along with a live store
        return inode == str(lock.stat().st_ino) and _start_time(process) == started
    return False


def _this_machine() -> str:
    """Return a name that two processes share only if each can look the other up, or "" where Linux's is lacking."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if os.readlink("/proc/self") == str(os.getpid()):
            return f"{boot}/{os.readlink('/proc/self/ns/pid')}/{os.getuid()}"
    return ""


def _start_time(process: int | str) -> str | None:
    """Return when a process started, which tells it from a later one with its number, or None if it has ended."""
    with suppress(OSError):
        state, *fields = Path(f"/proc/{process}/stat").read_text(errors="replace").rpartition(")")[2].split()
        return None if state == "Z" else fields[18]
    return None


def _has_format_1_writer(folder: Path) -> bool:
    """Versions that wrote format 1 hold `flock` on a file named `.lock`. One that nobody holds is deleted."""
    if not (folder / ".lock").is_file():
        return False
    if sys.platform == "win32":  # those versions did not run there
        return False
    import fcntl

    with open(folder / ".lock", "r+b") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if isinstance(error, BlockingIOError):
                return True
    (folder / ".lock").unlink(missing_ok=True)
    return False


def _sync(path: Path) -> None:
    """Wait until a file's contents, or a folder's list of files, are on the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder, and syncs only files open for writing
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move(source: Path, target: Path) -> None:
    _sync(source)
    source.replace(target)
    _sync(target.parent)
