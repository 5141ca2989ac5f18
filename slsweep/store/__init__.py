"""The zarr store: its layout, its one writer, and its readers.

The readers load on first use, so that workers and `slsweep status` import neither xarray nor dask.
"""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slsweep.store.reading import open, open_all_matrices, open_diagnostics, open_matrices

__all__ = ["open", "open_all_matrices", "open_diagnostics", "open_matrices"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # importing makes many objects and no garbage
    try:
        return getattr(import_module("slsweep.store.reading"), name)
    finally:
        gc.set_threshold(*thresholds)
