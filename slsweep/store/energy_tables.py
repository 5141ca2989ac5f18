"""How a store holds the tables for reweighting, which `stats/energy_tables.py` defines.

A table is two rows of numbers. Its *header* has the conditions, the nodes and each observable's mean, in double
precision. Its *body* has the sums and the histogram, in single precision. That loses nothing that matters, because the
sums are of each observable's deviation from its mean. Tables of one *form* have the same family, observables and
resolution, and share two arrays in the group `reweighting`.
"""

import json
import zlib
from collections.abc import Iterator
from dataclasses import fields
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.stats.energy_tables import Conditions, EnergyTable, EnergyTally, Histogram, Quadrature
from slsweep.store import layout, structure
from slsweep.store.tree import Tree

GROUP = "reweighting"
SECTION = "equilibrium"
_CONDITIONS = tuple(each.name for each in fields(Conditions))


class TableForm(NamedTuple):
    """What is needed to read a table's rows. `single` and `paired` name the observables."""

    family: str
    blocks: int
    nodes: int
    single: tuple[str, ...]
    paired: tuple[str, ...]
    conditions: tuple[str, ...] = _CONDITIONS


class Packed(NamedTuple):
    """A table as it is stored."""

    form: TableForm
    header: NDArray[np.float64]
    body: NDArray[np.float32]


def pack(table: EnergyTable) -> Packed:
    """Flatten a table. A quadrature that has fewer nodes than its resolution allows gets further ones at NaN."""
    tally = table.tally
    histogram = tally.histogram
    nodes = tally.resolution.nodes
    header = [*vars(table.conditions).values(), histogram.first, histogram.spacing]
    body = []
    for quadrature in (tally.single, tally.paired):
        rows, blocks, used = quadrature.sums.shape
        totals = quadrature.sums.reshape(rows, -1).sum(axis=1)
        means = totals / totals[0]
        means[0] = 0  # the weights themselves stay as they are
        sums = np.zeros((rows, blocks, nodes), np.float32)
        sums[..., :used] = (quadrature.sums - means[:, None, None] * quadrature.sums[0]) / totals[0]
        header += [*quadrature.energies.tolist(), *[np.nan] * (nodes - used), *means[1:].tolist()]
        body.append(sums.ravel())
    body.append(histogram.weights / histogram.weights.sum())
    form = TableForm(table.family, blocks, nodes, tally.single.names, tally.paired.names)
    return Packed(form, np.array(header), np.concatenate(body, dtype=np.float32))


def unpack(form: TableForm, header: NDArray[Any], body: NDArray[Any]) -> EnergyTable:
    """Undo `pack`."""
    *conditions, first, spacing = header[: len(form.conditions) + 2].tolist()
    header = header[len(form.conditions) + 2 :]
    quadratures = []
    for names in (form.single, form.paired):
        energies = header[: form.nodes]
        means = header[form.nodes : form.nodes + len(names)]
        length = (1 + len(names)) * form.blocks * form.nodes
        used = np.count_nonzero(np.isfinite(energies))
        sums = body[:length].reshape(-1, form.blocks, form.nodes)[..., :used].astype(np.float64)
        sums[1:] += means[:, None, None] * sums[0]
        quadratures.append(Quadrature(names, energies[:used], sums))
        header = header[form.nodes + len(names) :]
        body = body[length:]
    tally = EnergyTally(quadratures[0], quadratures[1], Histogram(first, spacing, body.astype(np.float64)))
    return EnergyTable(form.family, Conditions(**dict(zip(form.conditions, conditions, strict=True))), tally)


@lru_cache
def _described(form: TableForm) -> tuple[str, str]:
    """Return a form as JSON, and a hash of that, which goes into the names of its arrays."""
    text = json.dumps(form._asdict())
    return text, f"{zlib.crc32(text.encode()):08x}"


def read_form(text: str) -> TableForm:
    """Return the form that an array has as its attribute `form`."""
    entries: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in json.loads(text).items()}
    return TableForm(**entries)


def rows_of(tree: Tree, packed: Packed) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the path of each of a table's two arrays with its row, after declaring the array if it is new."""
    text, tag = _described(packed.form)
    for part, row in (("header", packed.header), ("body", packed.body)):
        path = f"{GROUP}/{part}_{tag}"
        if path not in tree.nodes:
            sizes = tree[layout.status_path(SECTION)].sizes | {f"{part}_{tag}_entry": row.size}
            attrs = {"long_name": f"{part} of the table for reweighting", "section": SECTION, "form": text}
            structure.add_array(tree, path, sizes, row.dtype, attrs)
        yield path, row[None]
