"""The posteriors of a large model, each by the cheapest method that serves it."""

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
from slsweep.measurements.covariance.brackets import known_mode
from slsweep.measurements.covariance.sampled import Sampling
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.localization.found import FAILED, Found, Row
from slsweep.measurements.localization.inner import InnerChains
from slsweep.measurements.localization.pieces import by_pieces
from slsweep.measurements.localization.response import Response, weakly_coupled
from slsweep.models import Ising, Network, SpinModel
from slsweep.sampling.source import ROUND_SECONDS, Run, Source
from slsweep.schema.variables import Status
from slsweep.schemes.spins import QUICK_SITES

FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_NUMBERS = 512, 1 << 15, 1 << 25
# Small weakly coupled posteriors run as one model, whose rounds cost little more than those of one.
_SHARING_SITES, _SHARED_SITES, _MOST_SHARING = 128, 1024, 16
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


def advance_posteriors(
    effort: Effort, models: Iterable[SpinModel], settings: Covariance, seed: SeedSequence
) -> list[Found]:
    """Work for about a round on the first of the `models`, and on those after it that can share its chains.

    The list is empty until they are done, with the bias of ‖Cov‖ near `precision`.
    """
    model = next(models := iter(models))
    largest = 1 if settings.method == "sampled" else QUICK_SITES
    if not (effort.run or effort.inner) and (found := by_pieces(model, largest, bool(settings.matrices))):
        return [found]
    effort.samples = max(effort.samples, min(effort.fewest, _MOST_NUMBERS / model.n))
    if effort.samples <= min(_MOST_SAMPLES, _MOST_NUMBERS / model.n) and _responds(model):
        together = min(_SHARED_SITES // model.n, _MOST_SHARING) if model.n <= _SHARING_SITES else 1
        return _by_response(effort, [model, *takewhile(_responds, islice(models, together - 1))], settings, seed)
    chains = InnerChains(model, settings, effort.looks)
    effort.run, effort.inner = None, (inner := effort.inner or chains.start(seed, 0))
    if not chains.run_round(inner):
        return []
    effort.inner, effort.looks = None, _adapted(inner.looks, inner.width / settings.precision)
    return [chains.found(inner)]


def _responds(model: SpinModel) -> bool:
    """Symmetries, where there are any, serve better still."""
    return model.lattice is None and known_mode(model) is None and weakly_coupled(model)


def _adapted(effort: float, excess: float) -> float:
    return effort * min(max(excess, 0.8), 1.3)


def _side_by_side(models: list[Ising]) -> Ising:
    """Independent models of one β as one."""
    if len(models) == 1:
        return models[0]
    network = Network(sparse.block_diag([model.network.csr for model in models], format="csr"))
    return Ising.unchecked(network, models[0].beta, np.concatenate([model.field for model in models]))


def _by_response(effort: Effort, models: list[Any], settings: Covariance, seed: SeedSequence) -> list[Found]:
    """Samples are so cheap here that they aim at half of the bias allowed."""
    whole = _side_by_side(models)
    source = Source(whole, settings, Glauber(whole).widths[0])
    effort.run = run = effort.run or source.start(seed)
    first = run.moves
    while not source.done(run):
        if abs(run.moves - first) * source.move_seconds(run) > ROUND_SECONDS / 4:
            return []
        source.advance(run)
    looks = math.ceil(effort.samples / run.lanes)
    count = looks + max(looks // 2, FEWEST_SAMPLES // run.lanes)
    if not (run.converged and source.affords(run, count * run.stride)):
        effort.run = None
        return [FAILED]
    parts = zip(models, np.split(source.draw(run, count), np.cumsum([m.n for m in models[:-1]]), axis=1), strict=True)
    try:
        founds, errors = zip(*(Response(m, own[:looks]).found(own[looks:], settings) for m, own in parts), strict=True)
    except LinAlgError:
        effort.samples = math.inf
        return []
    mean, error, status = Row(*np.mean([found.row for found in founds], axis=0)), np.mean(errors), Status.CONVERGED
    bias, allowed = mean.norm_above - mean.norm_below, settings.precision * max(mean.norm_below, _SMALL_NORM)
    if not max(bias - 2 * error / math.sqrt(len(models)), error) <= allowed:
        if source.affords(run, 4 * count * run.stride):
            effort.samples *= 4
            return []
        status = Status.PARTIAL
    effort.run, effort.samples = None, _adapted(effort.samples, max(2 * bias, 1.5 * error) / allowed)
    return [replace(found, status=status, sampler=run.sampler) for found in founds]
