"""The family of Gaussian mixtures: two modes, or the centres in a file."""

from slsweep.limits import SITES, check_count
from slsweep.models import Mixture
from slsweep.models.continuous import as_variance
from slsweep.models.readers.centres import parse_centres
from slsweep.sweep.recipe import Recipe
from slsweep.sweep.table import ModelTable, Point

_DESCRIPTIONS = {
    "dimension": "dimension d",
    "separation": "separation (modes at ±separation)",
    "variance": "variance of each component",
}


class MixtureRecipe(Recipe):
    keys = ("family", "dimension", "separation", "variance", "file")
    family = "mixture"

    def __init__(self, table: ModelTable) -> None:
        table.words["order_parameter"] = "first_coordinate"
        self._clouds: list[Mixture] = []
        if "file" in table.given:
            table.allow(("family", "file", "variance"), "a file of centres")
            for file in table.files():
                self._clouds.append(cloud := parse_centres(file.data, file.name))
                weights = "unequal" if cloud.weights.max() > cloud.weights.min() else "equal"
                table.notes.append(
                    f"{file.name}: {len(cloud.centres)} centres in {cloud.n} dimensions, {weights} weights"
                )
            self.site_dims, self.hamiltonian = ("instance",), "Σ_k weight_k·N(centre_k, variance·I) on R^d"
        else:
            check_count(table.numbers("dimension", int, default=2, least=1)[-1], SITES, "coordinates", "dimension")
            table.numbers("separation", least=0)
            self.site_dims, self.hamiltonian = ("dimension",), "½N(separation·e_1, variance·I) + ½ its mirror image"
        for variance in table.numbers("variance", default=1.0, least=0):
            as_variance("variance", variance, zero=True)

    def _cloud(self, point: Point) -> Mixture:
        """A store rebuilds one point from its own file alone, whatever its instance."""
        return self._clouds[int(point["instance"]) if len(self._clouds) > 1 else 0]

    def model(self, point: Point) -> Mixture:
        if not self._clouds:
            return Mixture.two_modes(point["dimension"], point["separation"], point["variance"])
        cloud = self._cloud(point)
        return Mixture(cloud.centres, point["variance"], cloud.weights)

    def n_sites(self, point: Point) -> int:
        return self._cloud(point).n if self._clouds else int(point["dimension"])

    def memory(self, point: Point) -> int:
        return 100 * self.n_sites(point)

    def describe(self, key: str) -> tuple[str, str]:
        return (_DESCRIPTIONS[key], "1") if key in _DESCRIPTIONS else super().describe(key)
