"""The mean of spectral independence η over typical pinnings.

A pinning fixes the values of some sites. In a typical one the sites are chosen at random, and their values are those of
an equilibrium state. Its η is the top eigenvalue of the free sites' correlation matrix, less 1. A bracket is a value
with its two confidence limits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray

from slsweep import exact
from slsweep.chains import Glauber
from slsweep.chains.packed import unpack
from slsweep.exact.costs import covariance_work, tree_for_moments
from slsweep.exact.covariance import quick_eta
from slsweep.exact.samples import draws_up_to_symmetry
from slsweep.exact.sparse_moments import eliminated_moments
from slsweep.limits import EXACT_PINNING_SITES
from slsweep.measurements.covariance.brackets import known_mode
from slsweep.measurements.covariance.sampled import SampledCovariance, Sampling
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.posterior_means import Average, too_wide, without_field
from slsweep.measurements.protocol import Cost, Measurement, Result, stream, with_exact_limits
from slsweep.models import SpinModel
from slsweep.sampling.source import Run, Source
from slsweep.schema.variables import Status

PINNINGS = 64  # for each fraction: one from each chain of the smallest batch of chains
MOST_PINNINGS = 4096  # where each pinning is solved exactly, more are drawn until the bracket is narrow
_EXACT_SITES = 20  # pinned models up to this size are enumerated


class Bracket(NamedTuple):
    """A value between its confidence limits."""

    lower: float
    value: float
    upper: float

    @classmethod
    def exact(cls, value: float) -> "Bracket":
        """Return the bracket of a value that has no error."""
        return cls(value, value, value)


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
    etas: list[Bracket] = field(default_factory=list)
    states: NDArray[np.int8] | None = None
    pins: NDArray[np.bool_] | None = None
    inner: Sampling | None = None
    fell_short: bool = False


def mean_bracket(
    etas: Sequence[Bracket], zero_field_eta: float, share: float, settings: Covariance, one_mode: bool = False
) -> Bracket:
    """Bracket the mean η over independent pinnings of a `share` of the sites, from each one's bracket in `etas`.

    The upper limit allows for pinnings too rare to have been drawn, whose η may be as large as `zero_field_eta`. The
    value is NaN if the spread between pinnings alone makes the bracket far wider than `precision`. `one_mode` says that
    the model can order in only one pattern.
    """
    lows, values, highs = np.transpose(etas)
    average = Average(len(etas), settings.confidence, progress=share, one_mode=one_mode)
    largest_unseen_eta = average.ceiling(highs.max(), zero_field_eta)
    limits_from_spread_alone = average.limits(values, values, largest_unseen_eta)
    value = math.nan if too_wide(*limits_from_spread_alone, settings.precision) else values.mean()
    lower, upper = average.limits(lows, highs, largest_unseen_eta)
    return Bracket(lower, value, upper)


def reported(brackets: Sequence[Bracket]) -> Result:
    """Return `eta_pinned` and its limits at each pinned fraction. The status is `partial` if a value is NaN."""
    lower, value, upper = np.transpose(brackets)
    values: dict[str, Any] = {"eta_pinned": value, "eta_pinned_lower": lower, "eta_pinned_upper": upper}
    return Result(Status.PARTIAL if np.isnan(value).any() else Status.CONVERGED, values)


def _share(model: SpinModel, fraction: float) -> float:
    """Return the share of the sites that are pinned. A lone free site has no η, and so counts as pinned."""
    pinned = round(fraction * model.n)
    return pinned / model.n if pinned < model.n - 1 else 1.0


def _spin_bracket(
    model: SpinModel, fraction: float, etas: Sequence[Bracket], zero_field_eta: float, settings: Covariance
) -> Bracket:
    """Return the mean of the `etas` of random pinnings of a `fraction` of the spins, with its confidence limits.

    A pinning too rare to have been drawn is taken to have at most the η of the model in zero field. If at most one site
    is left free, every pinning has η = 0.
    """
    share = _share(model, fraction)
    largest_eta = zero_field_eta if share < 1 else 0.0
    return mean_bracket(etas, largest_eta, share, settings, one_mode=known_mode(model) is not None)


def solved_pinnings(
    model: SpinModel, settings: Covariance, rng: np.random.Generator, most: int = MOST_PINNINGS
) -> Result:
    """Compute the mean η at each pinned fraction, for a model whose pinnings can each be solved exactly.

    A small model averages over all its pinnings. A larger one draws them until `precision` is met, or until it has
    `most` of them.
    """
    fractions = settings.coords()["pinned_fraction"]
    if model.n <= EXACT_PINNING_SITES:
        return Result(Status.EXACT, with_exact_limits(eta_pinned=np.array(exact.eta_pinned(model, fractions))))
    # No η exceeds n - 1, which also stands in where the computation gives NaN.
    zero_field_eta = float(np.fmin(quick_eta(without_field(model)), model.n - 1))
    return reported([_drawn(model, fraction, zero_field_eta, settings, rng, most) for fraction in fractions])


def _drawn(
    model: SpinModel, fraction: float, zero_field_eta: float, settings: Covariance, rng: np.random.Generator, most: int
) -> Bracket:
    """Return the mean η over random pinnings of a `fraction` of the sites, with its confidence limits.

    Each pinning takes its values from a perfect sample, and its η is computed exactly. Their number doubles until the
    limits meet `precision`, or until there are `most` of them.
    """
    share = _share(model, fraction)
    if share == 0:
        return Bracket.exact(quick_eta(model))
    if share == 1:
        return Bracket.exact(0.0)
    etas: list[Bracket] = []
    while True:
        for state in draws_up_to_symmetry(model, rng, max(len(etas), PINNINGS)):
            is_pinned = rng.permutation(model.n) < round(fraction * model.n)
            free_part, _ = model.pinned(is_pinned, state)
            etas.append(Bracket.exact(quick_eta(free_part)))
        bracket = _spin_bracket(model, fraction, etas, zero_field_eta, settings)
        needs_more = bracket.upper - bracket.lower > settings.precision * (1 + bracket.lower)
        if not needs_more or len(etas) >= most:
            return bracket


class TypicalPinnings(Measurement[list[Pinnings]]):
    """The mean η over typical pinnings of a model whose equilibrium states need Markov chains.

    Each fraction is a shard, which can run in a process of its own. Each pinning takes its values from the state of a
    different chain, and its η is then measured as that of a new model.
    """

    def __init__(self, model: SpinModel, settings: Covariance) -> None:
        """Prepare a small batch of equilibrium chains, whose states will give the pinned values."""
        self.model = model
        self.settings = settings
        self.fractions = settings.coords()["pinned_fraction"]
        self.shards = len(self.fractions)
        self.source = Source(model, settings, Glauber(model).widths[0])
        self._inner_settings = settings.model_copy(update={"matrices": False})

    @property
    def cost(self) -> Cost:
        """A rough forecast of seconds and bytes, on which no result depends.

        A pinning with m free sites takes a fixed time to set up, and then about m/precision² samples of m² pairs each.
        """
        free_sites = self.model.n * (1 - np.array(self.fractions))
        seconds_a_pinning = 0.05 + free_sites**2 * (2e-12 * free_sites + 1e-9) / self.settings.precision**2
        matrix_bytes = 12 * free_sites.max() ** 2
        return Cost(PINNINGS * seconds_a_pinning.sum(), self.source.typical_memory + matrix_bytes)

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
        elif bracket := self._eta(work, without_field(self.model), number=PINNINGS):  # a number that no pinning has
            work.zero_field_eta = bracket.upper
        return state

    def _advance_pinning(self, work: Pinnings) -> None:
        """Work for one round on the next pinning, choosing its sites if it is new, and record its η once known."""
        model = self.model
        number = len(work.etas)
        if work.pins is None:
            work.pins = work.run.state.rng.permutation(model.n) < round(work.fraction * model.n)
        if work.states is None:  # one state from each chain serves all the pinnings
            (packed,) = self.source.draw(work.run, 1)
            work.states = unpack(packed, model.values, PINNINGS).copy()
        free_part = None
        if np.count_nonzero(~work.pins) > 1:
            free_part, _ = model.pinned(work.pins, work.states[number])
        if bracket := self._eta(work, free_part, number):
            work.etas.append(bracket)
            work.pins = None

    def _eta(self, work: Pinnings, model: SpinModel | None, number: int) -> Bracket | None:
        """Work for one round on the η of a pinned model, and return its bracket, or None while its chains still run.

        It is enumerated, solved by variable elimination or sampled, whichever first serves. A `model` of None has at
        most one free site, and so has η = 0. `number` selects the random stream.
        """
        if model is None:
            return Bracket.exact(0.0)
        if model.n <= _EXACT_SITES:
            return Bracket.exact(quick_eta(model))
        if work.inner is None and self.settings.is_automatic:
            tree = tree_for_moments(model, covariance_work(model, self.settings.precision))
            eta = eliminated_moments(exact.Elimination(model, tree)).eta if tree else math.nan
            if not math.isnan(eta):
                return Bracket.exact(eta)

        sampling = SampledCovariance(model, self._inner_settings, sharded=False)
        if work.inner is None:
            work.inner = sampling.start(stream(work.seed, number), shard=0)
        work.inner = sampling.advance(work.inner)
        if not sampling.done(work.inner):
            return None
        result = sampling.finish(work.inner)
        work.inner = None
        work.fell_short |= result.status != Status.CONVERGED
        found = result.values  # if the chains did not converge, only the trivial limits are known
        return Bracket(found.get("eta_lower", 0), found.get("eta", math.nan), found.get("eta_upper", model.n - 1))

    def done(self, state: list[Pinnings]) -> bool:
        """Say whether every fraction has all its pinnings, or has chains that used up their budget unconverged."""
        return all(
            len(work.etas) == PINNINGS or (not work.run.converged and self.source.done(work.run)) for work in state
        )

    def merge(self, states: Sequence[list[Pinnings]]) -> list[Pinnings]:
        """Join the shards, each of which holds the work on one pinned fraction, into one list."""
        return [work for state in states for work in state]

    def finish(self, state: list[Pinnings]) -> Result:
        """Report the brackets. The result is final unless the budget of sweeps cut some part of it short."""
        result = reported([self._bracket(work) for work in state])
        if any(work.fell_short or work.zero_field_eta is None for work in state):
            return Result(Status.PARTIAL, result.values)
        return replace(result, final=True)

    def _bracket(self, work: Pinnings) -> Bracket:
        """Return one fraction's mean η with its confidence limits, all NaN if its chains never converged."""
        if work.zero_field_eta is None:
            return Bracket(math.nan, math.nan, math.nan)
        return _spin_bracket(self.model, work.fraction, work.etas, work.zero_field_eta, self.settings)
