"""The one way that a kernel is compiled and cached.

numba's cache notices an edit only in the kernel's own file. Here the cache folder is named by a hash of that
file and of every kernel module that it imports, so an edited callee is never served stale.
"""

import hashlib
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import IndexDataCacheFile
from platformdirs import user_cache_path

_IMPORT = re.compile(rb"^from slsweep\.kernels\.([\w.]+) import", re.MULTILINE)
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_CACHE_SETTING = threading.Lock()  # numba takes the folder from a setting that all threads share


@cache
def _digest(module: str) -> str:
    source = Path(str(import_module(module).__file__)).read_bytes()
    imported = "".join(_digest(f"slsweep.kernels.{name.decode()}") for name in _IMPORT.findall(source))
    return hashlib.sha256(source + imported.encode()).hexdigest()[:16]


class _NamedFiles(IndexDataCacheFile):
    """A file for each signature and processor, named by them and written atomically.

    numba numbers its files through an index that takes no lock, so processes that compile at once could be
    served each other's code.
    """

    def _name(self, key: Any) -> str:
        return f"{self._index_name}.{hashlib.sha256(repr((key, self._version)).encode()).hexdigest()[:16]}"

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next compilation
            self._save_data(self._name(key), data)

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a missing, empty or cut file is compiled again and replaced
            return self._load_data(self._name(key))


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    digest = _digest(function.__module__)
    with _CACHE_SETTING:
        users_folder = numba.config.CACHE_DIR
        root = Path(users_folder) if users_folder else user_cache_path("slsweep")
        numba.config.CACHE_DIR = str(root / digest)
        try:
            dispatcher.enable_caching()
            dispatcher._cache._cache_file.__class__ = _NamedFiles
        except RuntimeError:  # nowhere is writable: compile in each process
            pass
        finally:
            numba.config.CACHE_DIR = users_folder
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """A loop that Python calls. It may allocate arrays."""
    return _cached(function)


def reordered_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose floating-point sums may be reordered, so that they vectorise.

    A kernel that calls it gets it inlined. Otherwise the caller would hold a second copy, with another order of the
    sums, and which copy runs would depend on whether the process has compiled it or loaded it from the cache.
    """
    return _cached(function, fastmath={"reassoc", "contract", "nsz"}, forceinline=True)


def hot_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so counts no references in its loops."""
    return _cached(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """A piece of a kernel, which LLVM inlines. It allocates nothing."""
    return numba.njit(**_OPTIONS, _nrt=False, forceinline=True, no_cpython_wrapper=True)(function)
