"""The two peaks that coexisting phases give the distribution of the energy, after Lee and Kosterlitz.

n is the number of sites, e is the energy per site, and P(e) is its density. For the hardcore model e is minus the
density, and β is log λ. A change of β only adds a straight line to log P. So two peaks show at any β near the
transition, as a dip of log P below its concave hull, and the slope of the hull says at which β they are equally high.
"""

from typing import NamedTuple

import numpy as np

from slsweep.aliases import Reals
from slsweep.sampling.multihistogram import MultiHistogram

_SEEN = 5  # P must exceed so many of its errors at a peak
_POINTS_BETWEEN_RUNS = 8  # the energy's variance is compared at so many values of β from one run to the next
# The peaks of some continuous transitions, such as that of the four-state Potts model, have a shallow dip between them.
# So at the largest size P must fall to less than half of their height.
_LEAST_DEPTH = np.log(2)
# Such peaks also approach each other, as n^(-1/4) or faster. At first order their distance tends to the latent heat.
_FASTEST_APPROACH = 0.15


class TwoPeaks(NamedTuple):
    """The distribution of the energy on so many `sites`, at the `beta` at which its two peaks are equally high.

    `distance` is that between the peaks in e. `depth` is the fall of log P between them, which is the free energy of
    the interfaces between the phases, in units of the temperature.
    """

    sites: int
    beta: float
    beta_err: float
    distance: float
    distance_err: float
    depth: float
    depth_err: float


def two_peaks(runs: MultiHistogram) -> TwoPeaks | None:
    """Find the two peaks of one size, or return None if there are none at a β that its runs cover.

    The search starts where the energy varies most, and is repeated at the β that it gives.
    """
    steps = np.arange((len(runs.betas) - 1) * _POINTS_BETWEEN_RUNS + 1) / _POINTS_BETWEEN_RUNS
    betas = np.interp(steps, np.arange(len(runs.betas)), runs.betas)
    variances = runs.thermal(betas).variance("energy")[:, 0]
    first = _deepest_dip(runs, betas[np.nan_to_num(variances).argmax()])
    return _deepest_dip(runs, first.beta) if first else None


def _deepest_dip(runs: MultiHistogram, beta: float) -> TwoPeaks | None:
    """Return the peaks on either side of the deepest dip that P has at `beta`, or None if no dip exceeds its error."""
    energies, density, error = runs.energy_density(beta)
    seen = np.flatnonzero(density > _SEEN * error)
    if len(seen) < 3:
        return None
    # Between well separated peaks there may be almost no samples. P is then taken as at least that which was not seen.
    least = min(density[seen])
    error = np.where(density > least, error / np.maximum(density, least), 1 / _SEEN)
    logs = np.log(np.maximum(density, least))
    corners = seen[_concave_hull(energies[seen], logs[seen])]
    below_hull = np.interp(energies, energies[corners], logs[corners], left=-np.inf, right=-np.inf) - logs
    dip = below_hull.argmax()
    if below_hull[dip] <= error[dip]:
        return None
    left, right = corners[corners < dip][-1], corners[corners > dip][0]
    distance = energies[right] - energies[left]
    slope = (logs[right] - logs[left]) / distance
    # A peak could lie anywhere within one error of its height.
    near_top = logs[left] + slope * (energies - energies[left]) - logs < max(error[left], error[right])
    points_near_top = near_top[seen[0] : dip].sum(), near_top[dip : seen[-1]].sum()
    height_err = np.hypot(error[left], error[right])
    return TwoPeaks(
        sites=runs.n,
        beta=beta + slope / runs.n,
        beta_err=height_err / (distance * runs.n),
        distance=distance,
        distance_err=np.hypot(*points_near_top) * (energies[1] - energies[0]) / 4,
        depth=below_hull[dip],
        depth_err=np.hypot(error[dip], height_err / 2),
    )


def _concave_hull(x: Reals, y: Reals) -> list[int]:
    """Return the indices of the corners of the least concave function that lies above the points, in the order of x."""
    from scipy.optimize import isotonic_regression

    steps = np.diff(x)
    return isotonic_regression(np.diff(y) / steps, weights=steps, increasing=False).blocks.tolist()


def show_coexistence(smaller: TwoPeaks, larger: TwoPeaks) -> bool:
    """Return whether the dip deepens from one size to the next by three errors, while the peaks stay apart."""
    deepens = larger.depth - smaller.depth > 3 * np.hypot(larger.depth_err, smaller.depth_err)
    approach = np.log(smaller.distance / larger.distance) / np.log(larger.sites / smaller.sites)
    return bool(deepens and larger.depth > _LEAST_DEPTH and approach < _FASTEST_APPROACH)
