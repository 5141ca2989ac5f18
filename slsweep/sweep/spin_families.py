"""The families of spin models: a network, and the keys that weigh its states."""

import math
from typing import Any, ClassVar

from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.models import Hardcore, Ising, SherringtonKirkpatrick
from slsweep.models.readers import FILE_KEYS
from slsweep.schema.parsing import plain_word
from slsweep.sweep.networks import Networks, SherringtonKirkpatrickEnsemble, graph_networks
from slsweep.sweep.recipe import Recipe
from slsweep.sweep.table import ModelTable, Point

_GRAPH_KEYS = ("graph", "size", "degree", "dimension", "boundary", "aspect", "file", *FILE_KEYS)
_ISING_KEYS = ("family", "beta", "temperature", "field", "couplings", "random_field", "order_parameter")
_GRAPH_DISORDER = ("negative_fraction", "dilution")
_HARDCORE_KEYS = ("family", "fugacity", "dilution", "order_parameter")


class SpinRecipe(Recipe):
    networks: Networks

    def _use(self, networks: Networks) -> None:
        self.networks = networks
        self.site_dims = networks.site_dims

    def n_sites(self, point: Point) -> int:
        return self.networks.n_sites(point)

    def memory(self, point: Point) -> int:
        return self.networks.memory(point)

    def forget(self) -> None:
        self.networks.kept.clear()

    def labels(self, point: Point) -> NDArray[Any]:
        return self.networks.labels(point)

    def sites_key(self, point: Point) -> str:
        return self.networks.sites_key(point)

    def describe(self, key: str) -> tuple[str, str]:
        return (f"size ({self.networks.size_means})", "1") if key == "size" else super().describe(key)


class IsingRecipe(SpinRecipe):
    keys: ClassVar[tuple[str, ...]] = (*_ISING_KEYS, *_GRAPH_KEYS, *_GRAPH_DISORDER, "next_coupling", "sign")
    family = "ising"
    hamiltonian = "exp(-βH) on x_i = ±1, with H = -Σ_edges J_ij x_i x_j - Σ field_i x_i"

    def __init__(self, table: ModelTable) -> None:
        self._use(graph_networks(table, (*_ISING_KEYS, *_GRAPH_DISORDER), hardcore=False))
        temperature = table.given.get("temperature")
        self._on_nishimori_line = isinstance(temperature, str) and plain_word(temperature) == "nishimori"
        if self._on_nishimori_line:
            _read_nishimori_line(table)
            self.site_dims = (*self.site_dims, "negative_fraction")  # the stored β changes along it
        else:
            _read_temperature_and_field(table)
        if self.networks.has_binary_files:
            self.hamiltonian += "; a file's 0/1 variables are (1 + x_i)/2, and H includes the constant that this adds"
        elif table.words.get("sign") == "energy":
            self.hamiltonian += "; J and the sites' own fields are minus the numbers in the file"
        if self.networks.mean_field:
            self.hamiltonian += "; |J_ij| = 1/n"

    def structure(self, point: Point) -> dict[str, float]:
        return {"beta": _nishimori_beta(point)} if self._on_nishimori_line else {}

    def model(self, point: Point) -> Ising:
        beta = _nishimori_beta(point) if self._on_nishimori_line else _beta(point)
        model = Ising(self.networks.network(point), beta, float(point["field"]))
        model.offset = self.networks.offset(point)
        return model


class SherringtonKirkpatrickRecipe(SpinRecipe):
    keys = (*_ISING_KEYS, "size")
    family = "sk"
    hamiltonian = f"{IsingRecipe.hamiltonian}; every pair is an edge, and J_ij has variance 1/n"

    def __init__(self, table: ModelTable) -> None:
        self._use(SherringtonKirkpatrickEnsemble(table))
        _read_temperature_and_field(table)

    def model(self, point: Point) -> Ising:
        return SherringtonKirkpatrick.on(self.networks.network(point), _beta(point), float(point["field"]))


class HardcoreRecipe(SpinRecipe):
    keys = (*_HARDCORE_KEYS, *_GRAPH_KEYS)
    family = "hardcore"
    hamiltonian = "λ^(Σ x_i) on independent sets, with x_i = 1 where site i is occupied and 0 elsewhere"

    def __init__(self, table: ModelTable) -> None:
        self._use(graph_networks(table, _HARDCORE_KEYS, hardcore=True))
        table.numbers("fugacity", least=0)

    def model(self, point: Point) -> Hardcore:
        return Hardcore(self.networks.network(point), point["fugacity"])


def _read_temperature_and_field(table: ModelTable) -> None:
    if ("beta" in table.given) == ("temperature" in table.given):
        raise InputError("give one of the keys 'beta' and 'temperature'" + (", not both" * ("beta" in table.given)))
    table.numbers("field", default=0.0)
    if "beta" in table.given:
        table.numbers("beta", least=0)
    else:
        table.numbers("temperature", above=0)


def _beta(point: Point) -> float:
    return point["beta"] if "beta" in point else 1 / point["temperature"]


def _read_nishimori_line(table: ModelTable) -> None:
    """Read the keys of a ±J model whose temperature follows from its `negative_fraction`."""
    if "beta" in table.given:
        raise InputError("give one of the keys 'beta' and 'temperature', not both")
    fractions = table.dims.get("negative_fraction")
    if fractions is None or fractions[0] <= 0 or fractions[-1] > 0.5:
        raise InputError('temperature = "nishimori" needs the key negative_fraction, above 0 and at most 0.5')
    table.words["temperature"] = "nishimori"
    table.numbers("field", default=0.0)


def _nishimori_beta(point: Point) -> float:
    """Return the β of Nishimori's line, on which exp(-2β) = p/(1 - p) for a share p of negative couplings."""
    fraction = point["negative_fraction"]
    return math.log((1 - fraction) / fraction) / 2
