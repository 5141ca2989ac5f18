"""One posterior of a large model, by the cheapest method that serves it."""

import math
from dataclasses import dataclass, replace

from numpy.linalg import LinAlgError
from numpy.random import SeedSequence

from slsweep.chains import Glauber
from slsweep.measure.paths.found import FAILED, Found
from slsweep.measure.paths.inner import InnerChains
from slsweep.measure.paths.pieces import by_pieces
from slsweep.measure.paths.response import Response, weakly_coupled
from slsweep.measure.source import ROUND_SECONDS, Run, Source
from slsweep.measure.spectrum.brackets import known_mode
from slsweep.measure.spectrum.sampled import Sampling
from slsweep.models import Ising, SpinModel
from slsweep.schemes.spins import QUICK_SITES
from slsweep.settings import Covariance
from slsweep.variables import Status

FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_NUMBERS = 512, 1 << 15, 1 << 25
# Against a smaller ‖Cov‖ than this, a bias counts as if it were against this.
_SMALL_NORM = 0.01


@dataclass
class Effort:
    """What the posteriors so far needed, in `samples` of a `Response` (at least `fewest`) or `looks` of `InnerChains`.

    `run` or `inner` holds the chains of the present one.
    """

    fewest: int = FEWEST_SAMPLES
    samples: float = 0
    looks: float = 0
    run: Run | None = None
    inner: Sampling | None = None


def advance_posterior(effort: Effort, model: SpinModel, settings: Covariance, seed: SeedSequence) -> Found | None:
    """Work for about a round. None until the posterior is done, with the bias of ‖Cov‖ near `precision`."""
    largest = 1 if settings.method == "sampled" else QUICK_SITES
    if not (effort.run or effort.inner) and (found := by_pieces(model, largest, bool(settings.matrices))):
        return found
    effort.samples = max(effort.samples, min(effort.fewest, _MOST_NUMBERS / model.n))
    affordable = effort.samples <= min(_MOST_SAMPLES, _MOST_NUMBERS / model.n)
    if affordable and model.lattice is None and known_mode(model) is None and weakly_coupled(model):
        return _by_response(effort, model, settings, seed)
    chains = InnerChains(model, settings, effort.looks)
    effort.run, effort.inner = None, (inner := effort.inner or chains.start(seed, 0))
    if not chains.run_round(inner):
        return None
    effort.inner, effort.looks = None, _adapted(inner.looks, inner.width / settings.precision)
    return chains.found(inner)


def _adapted(effort: float, excess: float) -> float:
    return effort * min(max(excess, 0.8), 1.3)


def _by_response(effort: Effort, model: Ising, settings: Covariance, seed: SeedSequence) -> Found | None:
    """Samples are so cheap here that they aim at half of the bias allowed."""
    source = Source(model, settings, Glauber(model).widths[0])
    effort.run = run = effort.run or source.start(seed)
    first = run.moves
    while not source.done(run):
        if abs(run.moves - first) * source.move_seconds(run) > ROUND_SECONDS / 4:
            return None
        source.advance(run)
    looks = math.ceil(effort.samples / run.lanes)
    scored = max(looks // 2, FEWEST_SAMPLES // run.lanes)
    if not (run.converged and source.affords(run, (looks + scored) * run.stride)):
        effort.run = None
        return FAILED
    try:
        found, error = Response(model, source.draw(run, looks)).found(source.draw(run, scored), settings)
    except LinAlgError:
        effort.samples = math.inf
        return None
    bias, allowed = (
        found.row.norm_above - found.row.norm_below,
        settings.precision * max(found.row.norm_below, _SMALL_NORM),
    )
    status = Status.CONVERGED
    if not max(bias - 2 * error, error) <= allowed:
        if source.affords(run, 4 * (looks + scored) * run.stride):
            effort.samples *= 4
            return None
        status = Status.PARTIAL
    effort.run, effort.samples = None, _adapted(effort.samples, max(2 * bias, 1.5 * error) / allowed)
    return replace(found, status=status, sampler=run.sampler)
