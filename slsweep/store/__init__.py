"""The zarr store: its layout, its one writer, and its readers.

The readers load on first use, so that workers and `slsweep status` import neither xarray nor dask.
"""

from typing import TYPE_CHECKING

from slsweep.lazy import on_demand

if TYPE_CHECKING:
    from slsweep.store.reading import open, open_all_matrices, open_diagnostics, open_matrices

__all__ = ["open", "open_all_matrices", "open_diagnostics", "open_matrices"]
__getattr__, __dir__ = on_demand(__name__, dict.fromkeys(__all__, "reading"))
