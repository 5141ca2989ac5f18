"""`slsweep redo`: marking points pending, so that the next run computes them again."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.measurements import SECTIONS
from slsweep.schema.dynamics import coordinate
from slsweep.schema.parsing import suggestion
from slsweep.schema.values import spelling
from slsweep.store import layout, provenance
from slsweep.store.cells import cells_of, withdraw
from slsweep.store.grid import stored_variant_cells
from slsweep.store.place import Store, locate
from slsweep.store.repair import Repair
from slsweep.store.tree import Tree


def redo(store: Store, where: Mapping[str, Any] | None = None, sections: Iterable[str] | str = ()) -> dict[str, int]:
    """Discard results and mark their points pending, so that the next run of a file that lists them computes them.

    With neither `where` nor `sections`, it marks only the results that lack a variable which this version computes.

    Parameters
    ----------
    store : str or path
        The store's path or URL.
    where : dict, optional
        A value or a list of values for some dimensions, such as `{"size": 8}` or `{"dynamics": "glauber"}`.
    sections : str or list of str, optional
        The sections to mark. By default, all that have the dimensions in `where`.

    Returns
    -------
    dict
        The number of results that were discarded, by section.

    Examples
    --------
    >>> import slsweep, tempfile
    >>> sweep = {"model": {"family": "ising", "graph": "cycle", "size": [4, 8], "beta": 0.3}}
    >>> with tempfile.TemporaryDirectory() as store:
    ...     results = slsweep.run(sweep, store, workers=0, report=False)
    ...     slsweep.store.redo(store, {"size": 8})
    {'equilibrium': 1}
    """
    place = locate(store)
    Tree.existing(place)
    sections = [sections] if isinstance(sections, str) else list(sections)
    with place.lock():
        tree = Tree.existing(place)
        repair = Repair(tree)
        for name in sections:
            if name not in tree.sections:
                raise InputError(f"the store has no section '{name}'; {suggestion(name, tree.sections)}")
        if where or sections:
            chosen = _selected(tree, sections or tree.sections, where or {})
        else:
            chosen = {name: _outdated(tree, name) for name in tree.sections if name in SECTIONS}
        counts = {name: int((cells & tree.vouched(name)).sum()) for name, cells in chosen.items()}
        if any(cells.any() for cells in chosen.values()):
            repair.write({})
            for name, cells in chosen.items():
                index = cells_of(cells)
                withdraw(tree, name, index)
                if layout.group_path(name) in tree.nodes:
                    tree[layout.group_path(name)].write_cells(index, np.zeros(index.shape[1], np.int64))
            tree.commit()
    return counts


def _selected(tree: Tree, sections: list[str], where: Mapping[str, Any]) -> dict[str, NDArray[np.bool_]]:
    """Return a mask of the cells that `where` selects, for each section that has all the dimensions it names.

    Cells that shared a run with a selected one are selected too.
    """
    dims = {name: tree[layout.status_path(name)].dims for name in sections}
    known = {dim for names in dims.values() for dim in names}
    for key in where:
        if key not in known:
            raise InputError(f"the store has no dimension '{key}'; {suggestion(key, known)}")
    along = {key: _matching(key, tree[key].read().tolist(), values) for key, values in where.items()}
    chosen = {}
    for name in (name for name in sections if along.keys() <= set(dims[name])):
        mask = np.array(True)
        for dim, length in tree[layout.status_path(name)].sizes.items():
            mask = mask[..., None] & along.get(dim, np.ones(length, bool))
        chosen[name] = _with_shared_runs(tree, name, mask)
    return chosen


def _matching(key: str, labels: list[Any], values: Any) -> NDArray[np.bool_]:
    """Say which labels are among the values, which may be numbers as they were typed."""
    names = [label if isinstance(label, str) else spelling(label) for label in labels]
    wanted = set()
    for value in np.atleast_1d(values).tolist():
        try:
            name = value if isinstance(labels[0], str) else spelling(float(coordinate(key, [value])[0]))
        except ValueError:
            name = None
        if name not in names:
            raise layout.no_such_value(key, str(value), names)
        wanted.add(name)
    return np.array([name in wanted for name in names])


def _with_shared_runs(tree: Tree, section: str, mask: Any) -> NDArray[np.bool_]:
    """Add the cells that hold the same run as a chosen one. The next run would otherwise copy it back from them."""
    for cells in stored_variant_cells(tree, SECTIONS[section].model_construct()).values():
        chosen = np.any([mask[(..., *cell)] for cell in cells], axis=0)
        for cell in cells:
            mask[(..., *cell)] = chosen
    return mask


def _outdated(tree: Tree, section: str) -> NDArray[np.bool_]:
    """The results that lack a variable which this version computes, whether or not the store has an array for it."""
    settings = SECTIONS[section].model_construct(**tree.settings["sections"][section])
    wanted = {variable.name for variable in settings.variables(tree.settings["words"]["family"])}
    return provenance.lacking(tree, section, wanted)[0]
