"""The table of model families."""

from slsweep.errors import InputError
from slsweep.schema.parsing import suggestion
from slsweep.sweep.functions import FunctionRecipe
from slsweep.sweep.mixtures import MixtureRecipe
from slsweep.sweep.recipe import Recipe
from slsweep.sweep.spin_families import HardcoreRecipe, IsingRecipe, SherringtonKirkpatrickRecipe
from slsweep.sweep.table import ModelTable

FAMILIES: dict[str, type[Recipe]] = {
    "ising": IsingRecipe,
    "sk": SherringtonKirkpatrickRecipe,
    "hardcore": HardcoreRecipe,
    "mixture": MixtureRecipe,
}
MODEL_KEYS = frozenset(key for family in FAMILIES.values() for key in family.keys)


def read_recipe(table: ModelTable) -> Recipe:
    if "function" in table.given:
        return FunctionRecipe(table)
    for key in table.given:
        if key not in MODEL_KEYS:
            raise InputError(f"unknown key '{key}'; {suggestion(str(key), MODEL_KEYS)}")
    family = table.word("family", FAMILIES)
    table.allow(FAMILIES[family].keys, f'family = "{family}"')
    return FAMILIES[family](table)
