"""The way back from a store to a point's model, and to the states that it kept."""

from typing import Any

import numpy as np
import xarray as xr

from slsweep.errors import InputError
from slsweep.measurements.equilibrium.schema import POINTS, SPINS
from slsweep.schema.variables import SAMPLE_DIM
from slsweep.store import instances
from slsweep.store.place import Store
from slsweep.store.reading import Reader, open_site_arrays, select


def model_at(store: Store, **point: Any) -> Any:
    """Return the very model of a stored point, with its couplings.

    It is rebuilt from the sweep's seed or from the store's copy of the input file, and checked against the hash that
    the store keeps of each instance.

    Parameters
    ----------
    store : str or path
        The store's path or URL.
    **point
        A value for each of the model's dimensions. One that has a single value may be left out.

    Returns
    -------
    Ising, Hardcore or Mixture
        The model. A sweep over your own function does not store it, and the error says which call gives it.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> sweep = {"instances": 2, "model": {"family": "sk", "size": [4, 6], "beta": 0.3}}
    >>> with tempfile.TemporaryDirectory() as store:
    ...     results = slsweep.run(sweep, store, workers=0, report=False)
    ...     slsweep.model_at(store, size=6, instance=1).n
    6
    """
    reader = Reader(store)
    chosen = select(reader.grid(), point)
    if unchosen := [str(dim) for dim, length in chosen.sizes.items() if length != 1]:
        raise InputError(f"choose one value of {' and of '.join(unchosen)}")
    return instances.checked_model(reader.tree, {dim: chosen[dim].item() for dim in reader.tree.model_dims})


def open_samples(store: Store, **selection: Any) -> xr.DataArray:
    """Open the equilibrium states that `[equilibrium]` kept with its key `samples`, at points that share their sites.

    Parameters
    ----------
    store : str or path
        The store's path or URL.
    **selection
        A value, a list or a slice for some of the model's dimensions, such as `size=32`.

    Returns
    -------
    xarray.DataArray
        The states (..., `sample`, `site`) in the model's own values, read when they are used. They are floats, so that
        they can be NaN where a point did not converge or kept fewer. The sites of a generated lattice have the
        coordinates `x`, `y` and so on. The store's `equilibrium_guarantee` says what stands behind each point's states.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> model = {"family": "hardcore", "graph": "square", "size": 4, "fugacity": [1, 5]}
    >>> with tempfile.TemporaryDirectory() as store:
    ...     results = slsweep.run({"model": model, "equilibrium": {"samples": 10}}, store, workers=0, report=False)
    ...     slsweep.open_samples(store, size=4, fugacity=5).shape
    (10, 16)
    """
    missing = "these points have no stored states; they come from [equilibrium], as its key `samples` says"
    kept = open_site_arrays(store, "equilibrium", selection, missing)
    if SPINS.name in kept:
        spins = kept[SPINS.name]
        states = spins.astype(np.float32).where(spins != 0)
        states = states.clip(min=0) if kept["family"] == "hardcore" else states
    else:
        states = kept[POINTS.name]
    tree = Reader(store).tree
    if SPINS.name in kept and "function" not in tree.settings:
        model = instances.checked_model(tree, {dim: kept[dim].values.flat[0].item() for dim in tree.model_dims})
        if geometry := model.network.geometry:
            states = states.assign_coords(geometry.coordinates("site_i"))
    # A function's own parameter may have taken one of the plain names.
    names = {old: new for old, new in {SAMPLE_DIM: "sample", "site_i": "site"}.items() if new not in states.coords}
    return states.rename(names).rename("state").drop_attrs(deep=False)
