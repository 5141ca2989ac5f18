"""Users' own chains in a sweep. A store knows each by what it does on a few of the sweep's smallest models."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from slsweep.dynamics import Chain, DynamicsSettings
from slsweep.errors import InputError
from slsweep.schema.section import Section
from slsweep.sweep.table import Point

if TYPE_CHECKING:
    from slsweep.sweep.grid import Sweep


def own_chains(sections: Mapping[str, Section]) -> dict[str, Chain]:
    """Return the user's chains by name. All sections share the dimension `dynamics`, so a name must mean one chain."""
    meanings: dict[str, Chain | None] = {}
    for section in sections.values():
        if isinstance(section, DynamicsSettings):
            for name in section.axes()["dynamics"]:
                if meanings.setdefault(name, section.own_chains.get(name)) != section.own_chains.get(name):
                    raise InputError(
                        f"[{section.name}] dynamics: '{name}' is another chain than in an earlier section; "
                        "slsweep.Chain(function, name=...) gives a chain another name"
                    )
    return {name: chain for name, chain in meanings.items() if chain}


def trial_points(sweep: "Sweep") -> list[str]:
    """Return, as JSON, the points with the fewest sites and with the first, middle and last of the other values.

    One point would not do, since different rules can agree at β = 0 or in no field.
    """
    smallest = sweep.site_points()[0] | ({"instance": 0} if "instance" in sweep.dims else {})
    others = {key: values for key, values in sweep.dims.items() if key not in (*sweep.site_dims, "instance")}
    points = (
        smallest | {key: values[round(share * (len(values) - 1))] for key, values in others.items()}
        for share in (0, 0.5, 1)
    )
    return sorted({json.dumps(point, sort_keys=True) for point in points})


def chain_fingerprints(chain: Chain, points: Iterable[str], model_at: Callable[[Point], Any]) -> dict[str, str]:
    """Return a hash of the chain's behaviour at each point where it applies. Raise an InputError if it is faulty."""
    definition = chain.definition
    models = ((point, model_at(json.loads(point))) for point in points)
    return {point: definition.make(model).fingerprint() for point, model in models if definition.applies_to(model)}
