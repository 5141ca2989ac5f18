"""Adding samples near a fitted critical point, at the sizes where they shrink its error most.

x is the logarithm of the refined key. A sample is an effective sample of a fixed model, or an instance of a random one.
Each size's noise makes up a `share` of the critical point's variance, and the rest is the drift with size. If a size
gets f times its samples, its share falls to share/f. For a given cost the sum is least where f is proportional to
√(share/cost so far), which is Neyman's allocation.
"""

import math
from dataclasses import replace

import numpy as np

from slsweep.aliases import Reals
from slsweep.refine.locating import SURVEY_VALUES, SURVEYED_SHARE
from slsweep.refine.row import Row
from slsweep.refine.values import spaced_values
from slsweep.sweep.refinement import Request

_AIM = 0.97  # a round aims at this share of the precision, so that it seldom just misses
# A round multiplies the cost so far by a factor between these. Less would not be worth a fit. More would rest on shares
# and a critical point that the new samples will change.
_LEAST_GROWTH, _MOST_GROWTH = 1.15, 4
_LEAST_FACTOR, _MOST_FACTOR = 1.1, 30  # the same for the samples of one size
# New runs lie within this share of the fitted window from the critical point. That is about half a standard deviation
# of the energy, so every run can be reweighted to the critical point with little loss.
_CENTRAL_SHARE = 0.07
# Besides its updates, a sample takes about as long to measure and record as so many sweeps and so many further updates.
# Without them a small size would look almost free.
_SWEEPS_TO_MEASURE, _UPDATES_TO_RECORD = 20, 20_000
# The new samples of a size are divided among several values, which workers can share. They also share a long run.
_USUAL_RUNS, _MOST_RUNS = 4, 64
_CHAINS = 512  # in the widest batch, whose updates take about half the time of a narrow one's
_FULL_RUN = 40 * _CHAINS  # effective samples; a much shorter run would not fill that batch, and is not divided
_USED_SWEEPS = 0.5  # a run is planned to use at most this share of `max_sweeps`, since its length is not known exactly


def noise_shares(row: Row) -> Reals:
    """Return each size's share of the critical point's variance. It is 0 where more samples cannot be had."""
    noise = row.found["critical_noise"].sel(size=list(row.sizes)).fillna(0)
    shares = (noise / row.found["critical_err"]).values ** 2
    samples = _central_samples(row)
    return np.where((samples > 0) & np.isfinite(samples), shares, 0)


def _central_samples(row: Row) -> Reals:
    """Return the samples that each size has near the critical point.

    The runs of a fixed model are independent, and are summed with a weight that falls with their distance. The values
    of a random model share their instances, which count once.
    """
    distances = abs(row.x - row.centre) / (SURVEYED_SHARE * row.windows[:, None])
    near = np.where(distances < 1, row.samples, 0)
    return near.max(axis=1) if row.is_random else (near * np.exp(-(np.minimum(distances, 1) ** 2))).sum(axis=1)


def _forecast_errors(error: float, shares: Reals, factors: Reals) -> Reals:
    """Return the error that is expected once each size has `factors` (candidate, size) times its samples.

    The drift is not fixed, because more precise curves also pin down the corrections to scaling. So the variance is
    taken to fall as a power of the noise's variance. For a small step the exponent is the noise's share, and it is 1
    if the drift keeps pace. The mean of the two is used, since a round too many costs less than a round too large.
    """
    noise = shares.sum()
    exponent = (noise + 1) / 2
    return error * ((shares / factors).sum(axis=-1) / noise) ** (exponent / 2)


def sharpen(row: Row, precision: float, allowance: float) -> list[Request]:
    """Return the requests of the cheapest round that should reach the precision, or else of the largest allowed.

    The list is empty if the `allowance` of site updates pays for nothing.
    """
    shares = noise_shares(row)
    sizes = np.flatnonzero(shares).tolist()
    shares = shares[sizes]
    samples = _central_samples(row)[sizes]
    counted = samples * (SURVEY_VALUES if row.is_random else 1)  # an instance runs at each of the values
    updates = counted * np.array([row.sample_cost(size, row.centre) for size in sizes])
    costs = updates + counted * (_SWEEPS_TO_MEASURE * row.sites[sizes] + _UPDATES_TO_RECORD)

    candidates = _candidate_factors(np.sqrt(shares / costs))
    growth = candidates @ costs / costs.sum()
    allowed = np.flatnonzero(((candidates - 1) @ updates <= allowance) & (growth <= _MOST_GROWTH))
    if not allowed.size:
        return []
    enough = (_forecast_errors(row.error, shares, candidates) <= _AIM * precision) & (growth >= _LEAST_GROWTH)
    factors = candidates[min([allowed[-1], *np.flatnonzero(enough)[:1]])]

    return [_multiplied(row, size, factor) for size, factor in zip(sizes, factors, strict=True) if factor > 1]


def double(row: Row) -> list[Request]:
    """Return requests that double the samples of every size whose noise enters the critical point."""
    sizes = np.flatnonzero(noise_shares(row)).tolist()
    return [replace(_multiplied(row, size, 2), purpose="confirm") for size in sizes]


def _multiplied(row: Row, size: int, factor: float) -> Request:
    """Return a request that multiplies the samples that a size has near the critical point by `factor`."""
    add = _more_instances if row.is_random else _longer_runs
    return add(row, size, _central_samples(row)[size], factor)


def _candidate_factors(worth: Reals) -> Reals:
    """Return factors (candidate, size) in proportion to each size's `worth`. The candidates ascend in cost."""
    scales = np.geomspace(_LEAST_FACTOR / worth.max(), _MOST_FACTOR / worth.min(), num=1000)
    factors = np.minimum(scales[:, None] * worth, _MOST_FACTOR)
    return np.where(factors.round(6) < _LEAST_FACTOR, 1, factors)


def _longer_runs(row: Row, size: int, had: float, factor: float) -> Request:
    """Return a request that multiplies a fixed model's samples by `factor`, with new runs near the transition.

    Each run is long, since it must burn in, but not so long that `max_sweeps` would cut it short.
    """
    wanted = (factor - 1) * had
    sweeps_a_sample = max(row.sample_cost(size, row.centre) / row.sites[size], 1)
    longest = _USED_SWEEPS * row.sweep.sections["equilibrium"].max_sweeps * _CHAINS / sweeps_a_sample
    count = int(np.clip(wanted // _FULL_RUN, 1, _USUAL_RUNS))
    count = min(max(count, math.ceil(wanted / longest)), _MOST_RUNS)
    ess = max(min(wanted / count, longest), row.file_ess)
    reach = max(_CENTRAL_SHARE * row.windows[size], row.error)
    values = spaced_values(row, size, row.centre - reach, row.centre + reach, count, reuse=False)
    return row.request(size, values, ess=int(float(f"{ess:.2g}")), purpose="sharpen")


def _more_instances(row: Row, size: int, had: float, factor: float) -> Request:
    """Return a request that multiplies a random model's instances by `factor`, at values across the critical window.

    A new value needs all the old instances again. So the size keeps the values that last gained instances, for as long
    as the critical point lies between the second and the last but one of them.
    """
    own = (request for request in row.requests if request.at["size"] == row.sizes[size])
    earlier = [request.values for request in own if request.purpose in ("sharpen", "confirm")]
    inner = np.log(earlier[-1][1:-1] if earlier else [])
    if inner.size and inner[0] <= row.centre <= inner[-1]:
        values = list(earlier[-1])
    else:
        reach = SURVEYED_SHARE * row.windows[size]
        values = spaced_values(row, size, row.centre - reach, row.centre + reach, SURVEY_VALUES, reuse=True)
    instances = max(math.ceil(factor * had), row.least_instances(size))
    return row.request(size, values, instances=instances, purpose="sharpen")
