"""Score a tilted model: find its ‖Cov‖ or η exactly where that is cheap, and otherwise confidence limits.

A tilt v multiplies the measure μ by exp(v·x), and an infinite entry pins its site. ‖Cov‖ is the top eigenvalue of the
covariance, and η is that of the correlation matrix, less 1. To screen a tilt is to score it roughly, only so as to
compare it with others. States are drawn with their sites coded as z = 0 or 1.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from slsweep import exact
from slsweep.aliases import Reals
from slsweep.chains.packed import unpack
from slsweep.exact.orders import elimination_tree
from slsweep.exact.sparse_moments import eliminated_moments
from slsweep.limits import COVARIANCE_SITES
from slsweep.measurements.covariance.sampled import SampledCovariance
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.protocol import complete
from slsweep.measurements.worst_case.exact_search import Quantity
from slsweep.measurements.worst_case.schema import WorstCase
from slsweep.measurements.worst_case.tilting import tilted_model, with_tilt
from slsweep.models import SpinModel
from slsweep.sampling.source import Run, Source
from slsweep.schema.variables import Status

# A model is solved exactly if it has at most so many sites, or if its eliminations have so many rows in all.
_ENUMERATED_SITES = 16
_MOST_WORK = 1e7
# Candidates are compared at this precision, within so many sweeps. One that mixes more slowly is passed over.
_SCREENING_PRECISION = 0.12
_SCREENING_SWEEPS = 4096
# A gradient's entries are of order 1/n, so a step needs samples in proportion to n. They hold at most so many sites.
_SAMPLES_A_SITE = 128
_MOST_NUMBERS = 1 << 24


class Limits(NamedTuple):
    """Confidence limits on a value, which are equal if it is exact, and NaN if the chains did not converge."""

    lower: float
    upper: float
    is_exact: bool = False

    @property
    def middle(self) -> float:
        """The point estimate, halfway between the two limits."""
        return (self.lower + self.upper) / 2


class Scorer:
    """Scores models for one search. Each call has a random stream of its own.

    Each limit fails with a chance of at most `risk`. Three flags record what the search has needed so far:

    - `sampled`: some Markov chain ran.
    - `fell_short`: a larger `max_sweeps` could change something.
    - `unproved`: a final score rests on chains that were not proved to have mixed.
    """

    def __init__(self, settings: WorstCase, risk: float, seed: SeedSequence) -> None:
        """Begin with no chain run. `risk` is the chance allowed to each confidence limit of being wrong."""
        self.settings = settings
        self.risk = risk
        self.rng = np.random.default_rng(seed)
        self.fell_short = self.sampled = self.unproved = False

    def _seed(self) -> SeedSequence:
        """Draw the seed of one more run."""
        return SeedSequence(self.rng.integers(1 << 62, size=2).tolist())

    def _covariance_settings(self, screening: bool) -> Covariance:
        """Return the `[covariance]` settings for a rough screening, or for a final score."""
        settings = self.settings
        return Covariance(
            sampler=settings.sampler,
            max_sweeps=min(settings.max_sweeps, _SCREENING_SWEEPS) if screening else settings.max_sweeps,
            confidence=0.5 if screening else 1 - self.risk,
            precision=max(settings.precision, _SCREENING_PRECISION) if screening else settings.precision,
            matrices=False,
        )

    def _note(self, reached: bool, screening: bool) -> None:
        """Record that chains ran, and whether a larger `max_sweeps` might have let them do better.

        `reached` says that they met their target. A rough `screening` run has a smaller limit of its own, so it counts
        as cut short only if `max_sweeps` was below even that.
        """
        self.sampled = True
        has_own_budget = screening and self.settings.max_sweeps >= _SCREENING_SWEEPS
        if not reached and not has_own_budget:
            self.fell_short = True

    def _solved(self, model: SpinModel) -> exact.Moments | None:
        """Return the model's exact moments, or None if it is to be sampled."""
        method = self.settings.method
        if method == "sampled" and model.network.n_edges:
            return None
        if model.n <= _ENUMERATED_SITES or exact.by_magnetization(model):
            return exact.moments(model)
        passes = 1 + min(model.n, 1024) / 8  # a pass over the tables gives eight columns of the covariance
        tree = elimination_tree(model, _MOST_WORK / passes)
        if tree is not None:
            return eliminated_moments(exact.Elimination(model, tree))
        return exact.moments(model) if method == "exact" else None

    def can_score(self, model: SpinModel, tilt: Reals) -> bool:
        """Say whether the model under a finite tilt is one that `[covariance]` serves: small, or highly symmetric."""
        if model.n <= COVARIANCE_SITES or exact.by_magnetization(model):
            return True
        return with_tilt(model, tilt).lattice is not None

    def score(self, model: SpinModel, tilt: Reals, quantity: Quantity, screening: bool = False) -> Limits:
        """Return limits on ‖Cov‖ or η of the tilted model. With no free site, both quantities are 0."""
        tilted, _ = tilted_model(model, tilt)
        if tilted is None:
            return Limits(0.0, 0.0, is_exact=True)
        if moments := self._solved(tilted):
            value = getattr(moments, quantity)
            return Limits(value, value, is_exact=True)
        measurement = SampledCovariance(tilted, self._covariance_settings(screening), sharded=False)
        found = complete(measurement, self._seed())
        self._note(found.status in (Status.EXACT, Status.CONVERGED), screening)
        if not screening and found.values.get("covariance_guarantee") != "proved":
            self.unproved = True
        return Limits(found.values.get(f"{quantity}_lower", math.nan), found.values.get(f"{quantity}_upper", math.nan))

    def _run(self, model: SpinModel, screening: bool) -> tuple[Source, Run]:
        """Run new chains on the model until they converge or their budget is spent."""
        source = Source(model, self._covariance_settings(screening))
        run = source.start(self._seed())
        while not source.done(run):
            source.advance(run)
        return source, run

    def samples(self, model: SpinModel, draws: int, screening: bool) -> np.ndarray | None:
        """Draw equilibrium states z as (draw, chain, site), or return None if the budget does not reach that far."""
        source, run = self._run(model, screening)
        reached = run.converged and source.affords(run, draws * run.stride)
        self._note(reached, screening)
        if not screening and run.guarantee != "proved":
            self.unproved = True
        return unpack(source.draw(run, draws), (0, 1)) if reached else None

    def rough_samples(self, model: SpinModel) -> np.ndarray:
        """Draw states z as (sample, site) for a gradient, which is of use even if the chains have not converged."""
        source, run = self._run(model, screening=True)
        wanted = min(_SAMPLES_A_SITE * model.n, _MOST_NUMBERS / model.n)
        draws = math.ceil(wanted / run.lanes)  # a draw takes one state from each of `run.lanes` chains
        self._note(run.converged, screening=True)
        # Draws are `run.stride` moves apart to be independent, but all together take no longer than the burn-in did.
        stride = max(1, min(run.stride, run.moves // draws))
        return unpack(source.draw(run, draws, stride), (0, 1)).reshape(-1, model.n)
