"""The zarr store: its layout, its one writer, its readers, and the tools that check, repair and merge stores.

The names load on first use, so that workers and `slsweep status` import neither xarray nor dask.
"""

from slsweep.lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)
