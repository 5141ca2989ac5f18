"""The covariance of a large model's posteriors, each by the cheapest of three methods that applies to it.

A posterior is the model conditioned on an observation of one of its states, and each path of `[localization]` has its
own. One whose graph has a small enough treewidth, or has fallen into such components, is solved exactly by variable
elimination (see `pieces`). A weakly coupled one needs few samples, since its linear response is known (see `response`).
Any other gets the sample covariance matrix of its own chains.

‖Cov‖ is the top eigenvalue of the covariance, and η is the top eigenvalue of the correlation matrix minus 1. The top
eigenvalue of the estimated matrix overestimates ‖Cov‖. Its eigenvector is called a test vector, and the variance along
it on later samples, its "score", underestimates ‖Cov‖. The "bias" here is the difference between the two estimates.

A draw takes one state from each of a run's chains, its `lanes`, and draws are `stride` moves apart. A stretch is the
draws between two checks of the bias. A round is the work between two checkpoints. Successive posteriors are alike, so
the number of samples that the earlier ones needed is the "plan" for the next.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.random import SeedSequence
from scipy import sparse

from slsweep.chains import Glauber
from slsweep.chains.packed import Bits
from slsweep.measurements.covariance.brackets import known_mode
from slsweep.measurements.covariance.sampled import SampledCovariance, Sampling
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.localization.pieces import by_pieces
from slsweep.measurements.localization.response import Response, weakly_coupled
from slsweep.measurements.localization.summary import NO_ESTIMATE, PosteriorEstimate, PosteriorValues
from slsweep.models import Ising, Network, SpinModel
from slsweep.sampling.source import ROUND_WORK, Run, Source
from slsweep.schema.variables import Status
from slsweep.schemes.spins import QUICK_SITES, SpinScheme

# The linear response starts from one batch of samples. It holds them all in memory, so the sample matrix is used
# instead if it would need more than `_MOST_SAMPLES` samples, or more than `_MOST_NUMBERS` samples times sites.
FEWEST_SAMPLES = 512
_MOST_SAMPLES = 1 << 15
_MOST_NUMBERS = 1 << 25
# A round of a small model is mostly overhead. So posteriors of up to _SMALL_SITES run side by side as one model,
# which has at most _JOINT_SITES sites and _JOINT_POSTERIORS parts.
_SMALL_SITES = 128
_JOINT_SITES = 1024
_JOINT_POSTERIORS = 16
# The bias is divided by the larger of ‖Cov‖ and this, since a nearly frozen posterior adds little to the mean.
_SMALL_NORM = 0.01
# This share of a posterior's planned samples chooses the test vectors, and the rest scores them without bias.
_CHOOSING_SHARE = 0.75
# One posterior's bias is a noisy figure, and only the mean over paths must meet the precision. So a posterior that
# has had the planned number of samples may miss by this factor, and the plan for the next one is adjusted.
_SINGLE_POSTERIOR_SLACK = 1.5
# The plan changes by a factor within these limits from one posterior to the next, so that no outlier swings it.
_ADJUSTMENT_LIMITS = (0.8, 1.3)
# Where the linear response's bias is too large, it starts again with this many times the samples.
_RETRY_FACTOR = 4
# The fewest draws in a stretch whose length comes from the plan.
_SHORTEST_STRETCH = 8


@dataclass
class Effort:
    """How much sampling the posteriors so far have needed, which is the plan for the next one.

    `samples` is for the linear response, and is at least `fewest`. It is only a guess until `samples_are_tested`, which
    means that some posterior was finished with it. `draws` is the number of times that `InnerChains` read their states.
    `run` or `inner` holds the chains of the posterior that is under way.
    """

    fewest: int = FEWEST_SAMPLES
    samples: float = 0
    samples_are_tested: bool = False
    draws: float = 0
    run: Run | None = None
    inner: Sampling | None = None


def advance_posteriors(
    effort: Effort, models: Iterable[SpinModel], settings: Covariance, seed: SeedSequence
) -> list[PosteriorEstimate]:
    """Work for about a round on the first of the `models`, and on those after it that can share its chains.

    Returns an estimate for each model that was finished, in order, or an empty list if more rounds are needed. A model
    is finished once the bias of ‖Cov‖ is within about `precision`. `effort` is changed in place: it holds the chains
    between calls, and the number of samples to plan for the next posterior.
    """
    models = iter(models)
    model = next(models)
    if not (effort.run or effort.inner) and (estimate := by_pieces(model, settings)):
        return [estimate]
    samples_in_memory = _MOST_NUMBERS / model.n
    effort.samples = max(effort.samples, min(effort.fewest, samples_in_memory))
    if effort.samples <= min(_MOST_SAMPLES, samples_in_memory) and _suits_response(model):
        together = min(_JOINT_SITES // model.n, _JOINT_POSTERIORS) if model.n <= _SMALL_SITES else 1
        others = takewhile(_suits_response, islice(models, together - 1))
        return _by_response(effort, [model, *others], settings, seed)
    return _by_sample_matrix(effort, model, settings, seed)


def _by_sample_matrix(
    effort: Effort, model: SpinModel, settings: Covariance, seed: SeedSequence
) -> list[PosteriorEstimate]:
    """Run one posterior's own chains for a round, and return its estimate, or an empty list if they must go on."""
    chains = InnerChains(model, settings, planned_draws=effort.draws)
    effort.run = None  # the linear response may have given up on this posterior
    sampling = effort.inner or chains.start(seed, shard=0)
    if not chains.run_round(sampling):
        effort.inner = sampling
        return []
    effort.inner = None
    effort.draws = _adjusted(sampling.draws, excess=sampling.width / settings.precision)
    return [chains.estimate(sampling)]


def _adjusted(effort: float, excess: float) -> float:
    """Return the effort to plan for the next posterior, after one whose bias was `excess` times that allowed."""
    least, most = _ADJUSTMENT_LIMITS
    return effort * min(max(excess, least), most)


def _suits_response(model: SpinModel) -> bool:
    """Say whether to use the linear response. Lattices and models with a known top eigenvector do not need it."""
    return model.lattice is None and known_mode(model) is None and weakly_coupled(model)


def _side_by_side(models: list[Ising]) -> Ising:
    """Return one model whose independent parts are the given ones, which share their β."""
    if len(models) == 1:
        return models[0]
    network = Network(sparse.block_diag([model.network.csr for model in models], format="csr"))
    field = np.concatenate([model.field for model in models])
    return Ising.unchecked(network, models[0].beta, field, np.hstack([model.known_states for model in models]))


def _run_is_long(source: Source, run: Run, first_move: int) -> bool:
    """Say whether the moves since `first_move` were so much work that the caller should get a chance to save them."""
    return abs(run.moves - first_move) * source.move_work(run) > ROUND_WORK / 4


def _by_response(
    effort: Effort, models: list[Any], settings: Covariance, seed: SeedSequence
) -> list[PosteriorEstimate]:
    """Estimate weakly coupled posteriors by their linear response, running their chains as one model.

    The earlier samples fit each estimate, and the later ones score it. Returns an empty list if it must be called
    again: the burn-in is unfinished, the response was unstable, or more samples are needed.
    """
    whole = _side_by_side(models)
    source = Source(whole, settings, Glauber(whole).widths[0])
    effort.run = run = effort.run or source.start(seed)
    first_move = run.moves
    while not source.done(run):
        if _run_is_long(source, run, first_move):
            return []
        source.advance(run)
    fitting = math.ceil(effort.samples / run.lanes)  # draws that fit the estimate; the later ones score it
    count = fitting + max(fitting // 2, FEWEST_SAMPLES // run.lanes)
    if not (run.converged and source.affords(run, count * run.stride)):
        effort.run = None
        return [replace(NO_ESTIMATE, sampler=run.sampler)]
    try:
        estimates, errors = _responses(models, source.draw(run, count), fitting, settings)
    except LinAlgError:
        effort.samples = math.inf  # from now on the sample matrix is used
        return []

    mean = PosteriorValues(*np.mean([estimate.values for estimate in estimates], axis=0))
    error = np.mean(errors)
    bias = mean.norm_above - mean.norm_below
    allowed = settings.precision * max(mean.norm_below, _SMALL_NORM)
    status = Status.CONVERGED
    # Start again with more samples if the bias is too large, or cannot be judged. A tested plan is trusted within two
    # standard errors. The first guess is not: the plan grows slowly, so a low one would bias several posteriors.
    leeway = 2 * error / math.sqrt(len(models)) if effort.samples_are_tested else 0
    if not max(bias - leeway, error) <= allowed:
        if source.affords(run, _RETRY_FACTOR * count * run.stride):
            effort.samples *= _RETRY_FACTOR
            return []
        status = Status.PARTIAL
    effort.run = None
    effort.samples_are_tested = True
    # The next plan aims at a bias of half of what is allowed, and at an error of two thirds of it.
    effort.samples = _adjusted(effort.samples, excess=max(2 * bias, 1.5 * error) / allowed)
    return [replace(estimate, status=status, sampler=run.sampler, guarantee=run.guarantee) for estimate in estimates]


def _responses(
    models: list[Ising], states: Bits, fitting: int, settings: Covariance
) -> tuple[list[PosteriorEstimate], list[float]]:
    """Return each model's estimate and the error of its ‖Cov‖, from the `states` of all the models side by side.

    The first `fitting` draws fit the linear response, and the later ones score it.
    """
    estimates, errors = [], []
    first_site = 0
    for model in models:
        own = states[:, first_site : first_site + model.n]
        estimate, error = Response(model, own[:fitting]).estimate(own[fitting:], settings)
        estimates.append(estimate)
        errors.append(error)
        first_site += model.n
    return estimates, errors


class InnerChains(SampledCovariance):
    """The covariance of any posterior, from the sample matrix of its own chains.

    It samples only until the bias of ‖Cov‖ is within `precision`, since sampling errors average out over the paths.
    `planned_draws` is what the posteriors before this one needed, so that most choose their test vectors only once.
    """

    def __init__(self, model: SpinModel, settings: Covariance, planned_draws: float) -> None:
        """Set up as `[covariance]` does, but in one process, and with no more chains than one batch holds."""
        super().__init__(model, settings, sharded=False)
        self._planned_draws = planned_draws
        self.source = Source(model, settings, Glauber(model).widths[-1])

    def _target(self, state: Sampling) -> float:
        """Return the relative bias at which to stop. It is looser once earlier posteriors have set a plan."""
        return self.settings.precision * (_SINGLE_POSTERIOR_SLACK if self._planned_draws else 1)

    def _stretch(self, state: Sampling) -> int:
        """Return the number of states to draw from each chain before the bias of ‖Cov‖ is next checked.

        If earlier posteriors have shown how many draws are needed, that number is split in two, as far as `max_sweeps`
        allows. The first part, `_CHOOSING_SHARE` of it, estimates the top eigenvectors. The second measures the
        variance along them on new samples. For the first posterior, or if those draws were not enough, the parent class
        chooses the number from how far the bias still is from its target.
        """
        run = state.runs[0]
        moves_left = self.settings.max_sweeps // self.source.sweeps(run, moves=1) - run.moves
        affordable_draws = moves_left // self._stride(run)
        planned = min(self._planned_draws - state.draws, affordable_draws)
        if state.draws == 0:
            planned *= _CHOOSING_SHARE
        # `scores` stays empty until the second stretch has begun to measure the variance along the eigenvectors.
        is_in_planned_draws = self._planned_draws and not state.tally.scores
        shortest = _SHORTEST_STRETCH if is_in_planned_draws else super()._stretch(state)
        return max(shortest, math.ceil(planned))

    def _update_width(self, state: Sampling) -> None:
        """Choose new test vectors, and record the relative bias of ‖Cov‖ as the width that decides when to stop."""
        self.estimator.refresh(state.tally)
        if state.tally.scores:
            norm, _ = self.estimator.brackets(state.tally)
            state.width = max(norm.above - norm.below, 0) / max(norm.below, _SMALL_NORM)

    def run_round(self, state: Sampling) -> bool:
        """Advance the chains until they are done or a checkpoint is due, and say whether they are done."""
        run = state.runs[0]
        first_move = run.moves
        while not self.done(state):
            if _run_is_long(self.source, run, first_move):
                return False
            self.advance(state)
        return True

    def estimate(self, state: Sampling) -> PosteriorEstimate:
        """Convert the finished tally into the posterior's estimate, in the model's own site values.

        The status is `partial` if the budget ended before the bias was small enough, or before the planned draws.
        """
        tally = state.tally
        estimator = self.estimator
        if not (tally.scores and state.runs[0].converged):
            return replace(NO_ESTIMATE, sampler=state.runs[0].sampler)
        lower, upper = self.model.values
        scale = (upper - lower) ** 2 / 4  # the estimator codes every site as ±1
        mean = estimator.mean(tally)
        norm, correlation = estimator.brackets(tally)  # the top eigenvalue of the correlation matrix is 1 + η
        covariance = self._sample_matrices(tally, scale)["covariance"] if self.settings.matrices else None
        values = PosteriorValues(
            variance=scale * (1 - mean**2).sum(),
            norm_lower=scale * norm.lower,
            norm_upper=scale * norm.upper,
            norm_below=scale * norm.below,
            norm_above=scale * norm.above,
            norm_most=scale * (norm.above + norm.unseen),
            eta_below=correlation.below - 1,
            eta_above=correlation.above - 1,
            eta_most=min(correlation.above + correlation.unseen, self.model.n) - 1,
        )
        fell_short = state.width > self._target(state) or state.draws < self._planned_draws
        status = Status.PARTIAL if fell_short else Status.CONVERGED
        site_mean = lower + (upper - lower) * (1 + mean) / 2
        return PosteriorEstimate(values, site_mean, covariance, status, state.runs[0].sampler, state.runs[0].guarantee)


def posterior_seconds(scheme: SpinScheme, progress: float, precision: float) -> float:
    """Forecast the seconds for one posterior, by the method that a typical one will get.

    The three formulas are rough timings of solving small pieces, of the linear response, and of the sample matrix. None
    foresees slow mixing.
    """
    if scheme.reveals_all(progress):
        return 2e-4
    model = scheme.remaining_at(progress)
    network = model.network
    share = scheme.free_share(progress)
    n = share * model.n  # the free sites of a typical posterior, and their mean degree
    degree = share * network.mean_degree
    if n <= QUICK_SITES or degree < 1.1:  # a random graph of so low a degree falls into small pieces
        return 1.5e-3 + 4e-6 * n * (degree > 0)
    glauber = Glauber(model, given="tilts" if scheme.gives == "tilts" else None)
    sweep = share * glauber.sweep_seconds(64) / 64  # the seconds of one sweep of one chain, among 64
    if weakly_coupled(model, share):
        return 2e-3 + n * (2e-5 + 3e-7 * degree) + 6000 * sweep + 6e-11 * n**3 * network.is_dense
    samples = 2e4 + 0.3 * n / precision**2
    seconds_a_sample = 1e-12 * n * n + 3 * sweep  # to count its pairs, and to decorrelate it from the last
    return 0.02 + samples * seconds_a_sample
