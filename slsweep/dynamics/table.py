"""The table of the dynamics, and the keys that choose among them. Every other list of them is made from this one."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, create_model

from slsweep.dynamics import localization, restricted_gaussian, single_site, swendsen_wang
from slsweep.dynamics.own import Chain
from slsweep.schema.dynamics import Definition
from slsweep.schema.values import Many, Word, items_of

_TABLE = (
    single_site.GLAUBER,
    single_site.METROPOLIS,
    single_site.SCAN,
    localization.GAUSSIAN,
    localization.FIELD,
    localization.BLOCK,
    swendsen_wang.SWENDSEN_WANG,
    restricted_gaussian.RESTRICTED_GAUSSIAN,
)

DYNAMICS = {definition.name: definition for definition in _TABLE}
SETTINGS = {setting.name: setting for definition in _TABLE for setting in definition.settings}
# Metropolis names a rule that many chains follow, and no analysis selects it, so a user's chain may be called that.
_RESERVED_NAMES = DYNAMICS.keys() - {single_site.METROPOLIS.name}


def default_dynamics(family: str) -> str:
    """Return the first dynamics of the table that serves a family."""
    return next(definition.name for definition in _TABLE if family in definition.families)


def _definition(choice: Any) -> Definition:
    """A name that the table lacks is a user's chain that a store holds, and that this run does not list."""
    if isinstance(choice, Chain):
        return choice.definition
    return DYNAMICS.get(choice) or Definition(choice, lambda model: None, families=())


def _names(choices: tuple) -> list[str]:
    return [_definition(choice).name for choice in choices]


def _listed(given: Any) -> tuple:
    """Make a tuple of one choice or several, in which each plain function has become a `Chain`."""
    choices = items_of("the list", given)
    return tuple(Chain(one) if callable(one) and not isinstance(one, Chain) else one for one in choices)


def _with_own_names(choices: tuple) -> tuple:
    """Refuse a user's chain that has a built-in's name, since `regimes` and reports know a dynamics by its name."""
    for choice in choices:
        if isinstance(choice, Chain) and choice.name in _RESERVED_NAMES:
            raise ValueError(
                f"your chain is named '{choice.name}', so its results would pass for those of the built-in dynamics; "
                "rename the function, or use slsweep.Chain(function, name=...)"
            )
    return choices


def _named_apart(choices: tuple) -> tuple:
    if not choices:
        raise ValueError("the list is empty")
    [(name, count)] = Counter(_names(choices)).most_common(1)
    if count > 1:
        own = any(isinstance(choice, Chain) for choice in choices)
        advice = "; slsweep.Chain(function, name=...) gives a chain another name" if own else ""
        raise ValueError(f"'{name}' is listed twice{advice}")
    return choices


# These types are made from the table, so a type checker cannot read them.
_Many: Any = Many
_Word: Any = Word
_Literal: Any = Literal
_Name: Any = _Word[_Literal[tuple(DYNAMICS)]]
_Choices = Annotated[
    tuple[_Name | Callable[..., Any], ...],
    BeforeValidator(_listed),
    AfterValidator(_with_own_names),
    AfterValidator(_named_apart),
    PlainSerializer(_names),
]
_KEYS: dict[str, Any] = {
    name: (_Many[setting.kind], Field((setting.default,), description=f"The {setting.description}."))
    for name, setting in SETTINGS.items()
}
_EverySetting: Any = create_model("_EverySetting", **_KEYS)


class DynamicsSettings(_EverySetting, BaseModel):
    """The key `dynamics`, and a key for each setting of each dynamics. Each may list several values.

    A section that runs chains lists this class before `Section` among its bases. Each of its variants is then one
    dynamics, with one value for each setting of that dynamics.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    dynamics: _Choices = Field(
        ("glauber",),
        description="The chains to run: names, functions `step(model, states, rng)`, or `slsweep.Chain`s. "
        "The default for mixtures is `restricted_gaussian`.",
    )

    @property
    def definition(self) -> Definition:
        """The first dynamics that is listed, which in a variant is the only one."""
        return _definition(self.dynamics[0])

    @property
    def own_chains(self) -> dict[str, Chain]:
        """The user's chains among the listed ones, by name."""
        return {choice.definition.name: choice for choice in self.dynamics if isinstance(choice, Chain)}

    def for_family(self, family: str) -> Self:
        if "dynamics" in self.model_fields_set or family in self.definition.families:
            return self
        return self.model_copy(update={"dynamics": (default_dynamics(family),)})

    def axes(self) -> dict[str, tuple]:
        """The dynamics, their settings, and any other setting that was given a value."""
        owned = [key for choice in self.dynamics for key in _definition(choice).keys]
        given = [key for key, setting in SETTINGS.items() if getattr(self, key) != (setting.default,)]
        values = {key: getattr(self, key) for key in (*owned, *given)}
        return {"dynamics": tuple(_names(self.dynamics)), **values}

    def axis_keys(self) -> tuple[str, ...]:
        return "dynamics", *SETTINGS

    def identity(self) -> dict[str, tuple]:
        definition = self.definition
        return {"dynamics": (definition.name,), **{key: getattr(self, key) for key in definition.keys}}

    def variant(self, **chosen: Any) -> Self:
        """One dynamics with one value for each of its settings. The settings of other dynamics get their defaults."""
        name = chosen["dynamics"]
        choice = self.own_chains.get(name, name)
        values = {key: (setting.default,) for key, setting in SETTINGS.items()}
        for key in _definition(choice).keys:
            values[key] = (chosen.get(key, getattr(self, key)[0]),)
        return self.model_copy(update={"dynamics": (choice,), **values})


def make_dynamics(model: Any, settings: DynamicsSettings) -> Any:
    """Return the chain of a variant on a model, or None where it does not apply to the model's family.

    On spins the chain is a `slsweep.chains.Dynamics`.
    """
    definition = settings.definition
    if not definition.applies_to(model):
        return None
    dynamics = definition.make(model, **{key: getattr(settings, key)[0] for key in definition.keys})
    dynamics.name = definition.name
    return dynamics
