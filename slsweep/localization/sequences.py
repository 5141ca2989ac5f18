"""Several schemes in sequence, as in the proofs that anneal: each goes on from where the one before has stopped."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from pydantic import BaseModel

from slsweep.errors import InputError
from slsweep.localization.arguments import family_of, scheme_on
from slsweep.measurements.localization.schema import ProgressValues, SchemeName
from slsweep.models import SpinModel
from slsweep.schema.parsing import parse
from slsweep.schemes import Observation
from slsweep.schemes.spins import Outcomes, SpinScheme

Schemes = Sequence[tuple[str, float | Sequence[float]]]


class _SchemeKeys(BaseModel):
    scheme: SchemeName
    progress: ProgressValues


class _Part(NamedTuple):
    name: str
    scheme: Any
    progress: list[float]


def is_sequence(scheme: Any) -> bool:
    """Whether a user's `scheme` is a list of pairs, and not of names."""
    return isinstance(scheme, list | tuple) and any(isinstance(item, list | tuple) for item in scheme)


class SchemeSequence(SpinScheme):
    """All the parts observe one state, independently. Each is a scheme on the model that those before it leave.

    So their tilts add up, and their pins join. Every value of every part's progress is one step. To code that expects
    one scheme, the steps are the ascending numbers `positions`, which serve as both its progress and its time.
    """

    def __init__(self, model: Any, pairs: Schemes, progress: Any) -> None:
        if not isinstance(model, SpinModel):
            raise InputError(f"schemes in sequence need a spin model, not the {family_of(model)} family")
        if progress is not None:
            raise InputError("in a sequence each scheme has its own progress, so leave out the key progress")
        self._parts: list[_Part] = []
        left: SpinModel | None = model
        for pair in pairs:
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise InputError(f'each scheme of a sequence is a pair such as ("field", 0.5), not {pair!r}')
            keys = parse(_SchemeKeys, {"scheme": pair[0], "progress": pair[1]}, "scheme")
            if left is None:
                raise InputError(f"{self._parts[-1].name} has revealed the whole state, so {keys.scheme} cannot follow")
            scheme: Any = scheme_on(left, keys.scheme)
            self._parts.append(_Part(keys.scheme, scheme, sorted(keys.progress)))
            left = None if scheme.reveals_all(max(keys.progress)) else scheme.remaining_at(max(keys.progress))
        steps = [(k, share) for k, part in enumerate(self._parts) for share in part.progress]
        self._steps = {(number + 1) / (len(steps) + 1): step for number, step in enumerate(steps)}
        self.positions = tuple(self._steps)
        super().__init__(model)

    def labelled(self, found: xr.Dataset) -> xr.Dataset:
        """Results along `positions` as results along `step`, with each step's scheme and progress."""
        names = [self._parts[k].name for k, _ in self._steps.values()]
        shares = [share for _, share in self._steps.values()]
        found = found.drop_vars(["scheme", "progress"]).rename_dims(progress="step")
        return found.assign_coords(scheme=("step", names), progress=("step", shares))

    def _so_far(self, position: float) -> list[tuple[Any, float]]:
        """Each scheme that has begun, with its progress."""
        k, share = self._steps[position]
        return [*((part.scheme, part.progress[-1]) for part in self._parts[:k]), (self._parts[k].scheme, share)]

    @property
    def keeps_curie_weiss(self) -> bool:
        return all(part.scheme.keeps_curie_weiss for part in self._parts)

    def time(self, progress: float) -> float:
        scheme, share = self._so_far(progress)[-1]
        return math.inf if scheme.reveals_all(share) else progress

    def remaining(self, time: float) -> SpinModel:
        scheme, share = self._so_far(time)[-1]
        return scheme.remaining_at(share)

    def common_tilt(self, progress: float) -> float:
        return sum(scheme.common_tilt(share) for scheme, share in self._so_far(progress))

    def observe(self, states: Any, progress: Sequence[float], rng: np.random.Generator) -> Iterator[Observation]:
        before, positions = Observation(0.0, states), iter(self.positions)
        for part in self._parts:
            for seen in part.scheme.observe(states, part.progress, rng):
                tilts = [tilt for tilt in (before.tilt, seen.tilt) if tilt is not None]
                pins = [pinned for pinned in (before.pins, seen.pins) if pinned is not None]
                tilt = np.sum(tilts, axis=0) if tilts else None
                now = Observation(next(positions), states, tilt, np.any(pins, axis=0) if pins else None)
                if now.progress in progress:
                    yield now
            before = now

    def outcome_rows(self, time: float) -> float:
        return math.inf

    def outcomes(self, time: float) -> Iterator[Outcomes]:
        raise NotImplementedError("a sequence has too many observations to list")

    def kept_variance(self, time: float) -> float:
        return self._kept("kept_variance", time)

    def kept_entropy(self, time: float) -> float:
        return self._kept("kept_entropy", time)

    def _kept(self, method: str, time: float) -> float:
        """The product of the parts' bounds. A later part starts from a posterior, so its bound must hold in any field.

        The bounds of the schemes that tilt do. That of `coordinate` holds only in the model's own field.
        """
        if time == math.inf:
            return 0.0
        begun = self._so_far(time)
        if any(scheme.gives != "tilts" for scheme, _ in begun[1:]):
            return math.nan
        return math.prod(getattr(scheme, method)(scheme.time(share)) for scheme, share in begun)
