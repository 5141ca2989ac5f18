"""The mean of spectral independence η over typical pinnings.

A pinning fixes the values of some sites. In a typical one the sites are chosen at random, and their values are those of
an equilibrium state. Its η is the top eigenvalue of the free sites' correlation matrix, less 1. A bracket is a value
with its two confidence limits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray

from slsweep import exact
from slsweep.chains import Glauber
from slsweep.chains.packed import unpack
from slsweep.exact.covariance import quick_eta
from slsweep.exact.sparse_moments import covariance_work, eliminated_moments, tree_for_moments
from slsweep.limits import EXACT_PINNING_SITES
from slsweep.measurements.covariance.brackets import known_mode
from slsweep.measurements.covariance.sampled import SampledCovariance, Sampling
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.posterior_means import Average, too_wide, without_field
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.models import SpinModel
from slsweep.sampling.source import Run, Source
from slsweep.schema.variables import Status

PINNINGS = 64  # for each fraction: one from each chain of the smallest batch of chains
MOST_PINNINGS = 4096  # where each pinning is solved exactly, more are drawn until the bracket is narrow
_EXACT_SITES = 20  # pinned models up to this size are enumerated

Ends = tuple[float, float, float]
"""A lower confidence limit, a value and an upper confidence limit."""
_UNKNOWN = (math.nan,) * 3


@dataclass
class Pinnings:
    """The work on one pinned fraction. `etas` holds the result for each finished pinning.

    `zero_field_eta`, the η of the model without its field, is measured first: it limits what a pinning too rare to be
    drawn could add. `states` holds an equilibrium state for each pinning, and `pins` and `inner` belong to the one in
    hand. `fell_short` says that the budget cut some measurement short, so that a larger one would change the result.
    """

    fraction: float
    run: Run
    seed: SeedSequence
    zero_field_eta: float | None = None
    etas: list[Ends] = field(default_factory=list)
    states: NDArray[np.int8] | None = None
    pins: NDArray[np.bool_] | None = None
    inner: Sampling | None = None
    fell_short: bool = False


def mean_bracket(
    etas: Sequence[Ends], zero_field_eta: float, share: float, settings: Covariance, one_mode: bool = False
) -> Ends:
    """Bracket the mean η over independent pinnings of a `share` of the sites, from each one's bracket in `etas`.

    The upper limit allows for pinnings too rare to have been drawn, whose η may be as large as `zero_field_eta`. The
    value is NaN if the spread between pinnings alone makes the bracket far wider than `precision`. `one_mode` says that
    the model can order in only one pattern.
    """
    lows, values, highs = np.transpose(etas)
    average = Average(len(etas), settings.confidence, share, one_mode=one_mode)
    ceiling = average.ceiling(highs.max(), zero_field_eta)
    wide = too_wide(*average.limits(values, values, ceiling), settings.precision)
    lower, upper = average.limits(lows, highs, ceiling)
    return lower, math.nan if wide else values.mean(), upper


def reported(brackets: Sequence[Ends]) -> Result:
    """Return the stored variables for a bracket at each fraction. The status is `partial` if a value is missing."""
    lower, value, upper = np.transpose(brackets)
    values: dict[str, Any] = {"eta_pinned": value, "eta_pinned_lower": lower, "eta_pinned_upper": upper}
    return Result(Status.PARTIAL if np.isnan(value).any() else Status.CONVERGED, values)


def _share(model: SpinModel, fraction: float) -> float:
    """Return the share of the sites that are pinned. A lone free site has no η, and so counts as pinned."""
    pinned = round(fraction * model.n)
    return pinned / model.n if pinned < model.n - 1 else 1.0


def _spin_bracket(
    model: SpinModel, fraction: float, etas: Sequence[Ends], zero_field_eta: float, settings: Covariance
) -> Ends:
    """Bracket the mean η over pinnings of a spin model. With at most one free site, no pinning has an η above 0."""
    share = _share(model, fraction)
    return mean_bracket(etas, zero_field_eta * (share < 1), share, settings, one_mode=known_mode(model) is not None)


def solved_pinnings(
    model: SpinModel, settings: Covariance, rng: np.random.Generator, most: int = MOST_PINNINGS
) -> Result:
    """Compute the mean η at each pinned fraction, for a model whose pinnings can each be solved exactly.

    A small model averages over all its pinnings. A larger one draws them until `precision` is met, or until it has
    `most` of them.
    """
    fractions = settings.coords()["pinned_fraction"]
    if model.n <= EXACT_PINNING_SITES:
        return Result(Status.EXACT, reported([(eta,) * 3 for eta in exact.eta_pinned(model, fractions)]).values)
    zero_field_eta = float(np.fmin(quick_eta(without_field(model)), model.n - 1))
    return reported([_drawn(model, fraction, zero_field_eta, settings, rng, most) for fraction in fractions])


def _drawn(
    model: SpinModel, fraction: float, zero_field_eta: float, settings: Covariance, rng: np.random.Generator, most: int
) -> Ends:
    """Bracket the mean η at one fraction, doubling the number of drawn pinnings until the bracket is narrow.

    Nothing is drawn if no site is pinned, which leaves the model's own η, or if all are, which gives 0.
    """
    if (share := _share(model, fraction)) in (0, 1):
        return (0.0 if share else quick_eta(model),) * 3
    etas: list[Ends] = []
    while True:
        for state in exact.draws(model, rng, max(len(etas), PINNINGS)):
            rest, _ = model.pinned(rng.permutation(model.n) < round(fraction * model.n), state)
            etas.append((quick_eta(rest),) * 3)
        lower, _, upper = bracket = _spin_bracket(model, fraction, etas, zero_field_eta, settings)
        if not upper - lower > settings.precision * (1 + lower) or len(etas) >= most:
            return bracket


class TypicalPinnings(Measurement[list[Pinnings]]):
    """The mean η over typical pinnings of a model whose equilibrium states need Markov chains.

    Each fraction is a shard, which can run in a process of its own. Each pinning takes its values from the state of a
    different chain, and its η is then measured as that of a new model.
    """

    def __init__(self, model: SpinModel, settings: Covariance) -> None:
        self.model, self.settings = model, settings
        self.fractions = settings.coords()["pinned_fraction"]
        self.shards = len(self.fractions)
        self.source = Source(model, settings, Glauber(model).widths[0])
        self._inner_settings = settings.model_copy(update={"matrices": False})

    @property
    def cost(self) -> Cost:
        free = self.model.n * (1 - np.array(self.fractions))
        seconds = PINNINGS * (0.05 + free**2 * (2e-12 * free + 1e-9) / self.settings.precision**2).sum()
        return Cost(seconds, self.source.typical_memory + 12 * free.max() ** 2)

    def start(self, seed: SeedSequence, shard: int) -> list[Pinnings]:
        """Start the chains for this shard's fraction."""
        fraction = self.fractions[shard]
        # The stream is keyed on the fraction's value, so that asking for other fractions too leaves it unchanged.
        own = stream(seed, round(fraction * 10**9))
        return [Pinnings(fraction, self.source.start(own), own)]

    def advance(self, state: list[Pinnings]) -> list[Pinnings]:
        """Run one round of the first unfinished step: the burn-in, the η in zero field, or the next pinning."""
        (work,) = state
        if not work.run.converged:
            self.source.advance(work.run)
        elif work.zero_field_eta is not None:
            self._advance_pinning(work)
        elif ends := self._eta(work, without_field(self.model), number=PINNINGS):  # a number that no pinning has
            work.zero_field_eta = ends[2]  # the upper limit
        return state

    def _advance_pinning(self, work: Pinnings) -> None:
        """Work for one round on the next pinning, choosing its sites if it is new, and record its η once known."""
        model, number = self.model, len(work.etas)
        if work.pins is None:
            work.pins = work.run.state.rng.permutation(model.n) < round(work.fraction * model.n)
        if work.states is None:
            work.states = unpack(self.source.draw(work.run, 1)[0], model.values, PINNINGS).copy()
        state = work.states[number]
        rest = model.pinned(work.pins, state)[0] if np.count_nonzero(~work.pins) > 1 else None
        if ends := self._eta(work, rest, number):
            work.etas.append(ends)
            work.pins = None

    def _eta(self, work: Pinnings, model: SpinModel | None, number: int) -> Ends | None:
        """Work for one round on the η of a pinned model, and return its bracket, or None while its chains still run.

        It is enumerated, solved by variable elimination or sampled, whichever first serves. A `model` of None has at
        most one free site, and so has η = 0. `number` selects the random stream.
        """
        if model is None or model.n <= _EXACT_SITES:
            return (0.0 if model is None else quick_eta(model),) * 3
        if work.inner is None and self.settings.method == self.settings.sampler == "auto":
            tree = tree_for_moments(model, covariance_work(model, self.settings.precision))
            if tree and not math.isnan(eta := eliminated_moments(exact.Elimination(model, tree)).eta):
                return (eta,) * 3
        inner = SampledCovariance(model, self._inner_settings, sharded=False)
        work.inner = inner.advance(work.inner or inner.start(stream(work.seed, number), shard=0))
        if not inner.done(work.inner):
            return None
        result, work.inner = inner.finish(work.inner), None
        work.fell_short |= result.status != Status.CONVERGED
        found = result.values
        return found.get("eta_lower", 0), found.get("eta", math.nan), found.get("eta_upper", model.n - 1)

    def done(self, state: list[Pinnings]) -> bool:
        return all(len(w.etas) == PINNINGS or (not w.run.converged and self.source.done(w.run)) for w in state)

    def merge(self, states: Sequence[list[Pinnings]]) -> list[Pinnings]:
        return [work for state in states for work in state]

    def finish(self, state: list[Pinnings]) -> Result:
        """Report the brackets. The result is final unless the budget of sweeps cut some part of it short."""
        result = reported([self._bracket(work) for work in state])
        if any(work.fell_short or work.zero_field_eta is None for work in state):
            return Result(Status.PARTIAL, result.values)
        return replace(result, final=True)

    def _bracket(self, work: Pinnings) -> Ends:
        if work.zero_field_eta is None:
            return _UNKNOWN
        return _spin_bracket(self.model, work.fraction, work.etas, work.zero_field_eta, self.settings)
