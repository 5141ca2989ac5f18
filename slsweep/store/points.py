"""The way back from a store to a point's model."""

from typing import Any

from slsweep.errors import InputError
from slsweep.store import instances
from slsweep.store.place import Store
from slsweep.store.reading import Reader, select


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
