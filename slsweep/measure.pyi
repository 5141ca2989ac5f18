# Written by `python -m slsweep.measure`. Edit the sections' classes, and not this file.

from collections.abc import Callable, Iterable
from typing import Any, Literal

import xarray as xr

from slsweep.models import SpinModel, Target

from slsweep.measurements.comparison import compare as compare

def equilibrium(
    model: SpinModel | Target,
    *,
    seed: int | None = None,
    ess: int = 4000,
    observables: dict[str, Callable[..., Any]] = {},
    order_bins: int = 0,
    distances: int | Iterable[int] | None = None,
    samples: int = 0,
    free_energy: bool = False,
    method: Literal['auto', 'exact', 'sampled'] = 'auto',
    sampler: Literal['auto', 'glauber', 'cluster', 'tempering'] = 'auto',
    confidence: float = 0.95,
    max_sweeps: int = 200000,
) -> xr.Dataset:
    """Measure the energy, the order parameter, their fluctuations and any observables, with standard errors.

    Small models are enumerated, and narrow ones are solved by variable elimination. Others are sampled by chains from
    opposed starts, and their values are NaN unless those chains agree.

    Parameters
    ----------
    model : SpinModel | Target
        The measure to study, such as `slsweep.Ising`, `slsweep.Hardcore` or `slsweep.Mixture`.
    seed : int | None, default None
        With a seed the result can be repeated. Without one, each call draws new samples.
    ess : int, default 4000
        The number of effective samples to reach.
    observables : dict[str, Callable[..., Any]], default {}
        Your own quantities by name: functions from int8 states (state, site), or from those of two
        replicas, to one number or one vector a state.
    order_bins : int, default 0
        The number of equal bins of [0, 1] for `order_histogram`, or 0 for none.
    distances : int | list | None, default None
        The distances, in cells, at which a lattice's `correlation` is measured.
    samples : int, default 0
        The number of equilibrium states to keep, for `slsweep.open_samples`.
    free_energy : bool, default False
        Whether sampled points also measure `log_partition` and `entropy`, by further runs from high
        temperature. These then also check the point, and can settle which of two phases dominates.
    method : Literal['auto', 'exact', 'sampled'], default 'auto'
        How the values are found. `auto` is exact where that is cheap.
    sampler : Literal['auto', 'glauber', 'cluster', 'tempering'], default 'auto'
        The source of equilibrium samples. `cluster` serves hardcore models only on periodic lattices.
    confidence : float, default 0.95
        The confidence level of sampled brackets: at least 0.5 and below 1.
    max_sweeps : int, default 200000
        The budget of one chain, in sweeps. If it runs out, the status is `unconverged` or `partial`.

    Returns
    -------
    xarray.Dataset
        The variables that a sweep stores for ``[equilibrium]``.
        A value that cannot be trusted is NaN, and `equilibrium_status` says why.

    References
    ----------
    Gelman and Rubin, for the comparison of chains. Binder, for his cumulant. Ferrenberg and Swendsen, for the free
    energy from overlapping runs, and Chib, for the weight of one phase.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 12), beta=0.3)
    >>> round(float(slsweep.measure.equilibrium(ring).energy), 4)
    -0.2913
    """

def covariance(
    model: SpinModel | Target,
    *,
    seed: int | None = None,
    precision: float = 0.05,
    matrices: bool | None = None,
    pinned_fraction: float | Iterable[float] | None = None,
    method: Literal['auto', 'exact', 'sampled'] = 'auto',
    sampler: Literal['auto', 'glauber', 'cluster', 'tempering'] = 'auto',
    confidence: float = 0.95,
    max_sweeps: int = 200000,
) -> xr.Dataset:
    """Measure spectral independence η, the norm of the covariance, the matrices, and the bounds that theorems give.

    η is the largest eigenvalue of the influence matrix Ψ, where Ψ_ij = Cov_ij/Cov_ii and Ψ_ii = 0. The largest
    eigenvalue of a sampled matrix is biased, so sampled values come as brackets at the stated `confidence`.

    Parameters
    ----------
    model : SpinModel | Target
        The measure to study, such as `slsweep.Ising`, `slsweep.Hardcore` or `slsweep.Mixture`.
    seed : int | None, default None
        With a seed the result can be repeated. Without one, each call draws new samples.
    precision : float, default 0.05
        The width of the brackets, over 1 + η or over ‖Cov‖.
    matrices : bool | None, default None
        Whether to keep the influence and covariance matrices. By default they are kept up to 1024
        sites, and in a sweep up to 256 sites for instances after the first.
    pinned_fraction : float | list | None, default None
        Shares in [0, 1). For each, η with that share of the sites pinned as in a typical state.
    method : Literal['auto', 'exact', 'sampled'], default 'auto'
        How the values are found. `auto` is exact where that is cheap.
    sampler : Literal['auto', 'glauber', 'cluster', 'tempering'], default 'auto'
        The source of equilibrium samples. `cluster` serves hardcore models only on periodic lattices.
    confidence : float, default 0.95
        The confidence level of sampled brackets: at least 0.5 and below 1.
    max_sweeps : int, default 200000
        The budget of one chain, in sweeps. If it runs out, the status is `unconverged` or `partial`.

    Returns
    -------
    xarray.Dataset
        The variables that a sweep stores for ``[covariance]``.
        A value that cannot be trusted is NaN, and `covariance_status` says why.

    References
    ----------
    Anari, Liu and Oveis Gharan, for spectral independence.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Hardcore(slsweep.generate("cycle", 6), fugacity=1.0)
    >>> round(float(slsweep.measure.covariance(ring).eta), 4)
    1.2154
    """

def mixing(
    model: SpinModel | Target,
    *,
    seed: int | None = None,
    start: Literal['worst', 'plus', 'minus', 'random'] = 'worst',
    times: float | Iterable[float] | None = None,
    epsilon: float = 0.25,
    precision: float = 0.01,
    tau: float | Iterable[float] = 1.0,
    inner_sweeps: int | Literal['exact'] | Iterable[int | Literal['exact']] = 4,
    theta: float | Iterable[float] = 0.5,
    block_size: int | Iterable[int] = 4,
    step: float | Iterable[float] = 1.0,
    dynamics: Literal['glauber', 'metropolis', 'scan', 'gaussian', 'field', 'block', 'swendsen_wang', 'restricted_gaussian'] | Callable[..., Any] | Iterable[Literal['glauber', 'metropolis', 'scan', 'gaussian', 'field', 'block', 'swendsen_wang', 'restricted_gaussian'] | Callable[..., Any]] = 'glauber',
    method: Literal['auto', 'exact', 'sampled'] = 'auto',
    sampler: Literal['auto', 'glauber', 'cluster', 'tempering'] = 'auto',
    confidence: float = 0.95,
    max_sweeps: int = 200000,
) -> xr.Dataset:
    """Bracket the distance from equilibrium against time and the mixing time, and measure the relaxation time.

    The distance is total variation, and time is in sweeps. Small models have exact curves. For others the lower
    curve comes from a statistic that tells the chain from equilibrium, and the upper from a coupling or a theorem.

    Parameters
    ----------
    model : SpinModel | Target
        The measure to study, such as `slsweep.Ising`, `slsweep.Hardcore` or `slsweep.Mixture`.
    seed : int | None, default None
        With a seed the result can be repeated. Without one, each call draws new samples.
    start : Literal['worst', 'plus', 'minus', 'random'], default 'worst'
        Where the chain starts. With `worst`, the distance is the largest over all starts.
    times : float | list | None, default None
        The times of the curves, in sweeps. By default there are 16 to each doubling.
    epsilon : float, default 0.25
        The distance that defines the mixing time.
    precision : float, default 0.01
        The relative statistical error of `t_rel` to reach.
    tau : float | list, default 1.0
        The localization time of one step of the Gaussian dynamics.
    inner_sweeps : int | Literal['exact'] | list, default 4
        The Glauber sweeps that stand in for a draw from the posterior ("exact" is stored as inf).
    theta : float | list, default 0.5
        The tilt of the field dynamics.
    block_size : int | list, default 4
        The sites in a block of the block dynamics.
    step : float | list, default 1.0
        The step size of the restricted Gaussian dynamics.
    dynamics : Literal['glauber', 'metropolis', 'scan', 'gaussian', 'field', 'block', 'swendsen_wang', 'restricted_gaussian'] | Callable[..., Any] | list, default 'glauber'
        The chains to run: names, functions `step(model, states, rng)`, or `slsweep.Chain`s. The default
        for mixtures is `restricted_gaussian`.
    method : Literal['auto', 'exact', 'sampled'], default 'auto'
        How the values are found. `auto` is exact where that is cheap.
    sampler : Literal['auto', 'glauber', 'cluster', 'tempering'], default 'auto'
        The source of equilibrium samples. `cluster` serves hardcore models only on periodic lattices.
    confidence : float, default 0.95
        The confidence level of sampled brackets: at least 0.5 and below 1.
    max_sweeps : int, default 200000
        The budget of one chain, in sweeps. If it runs out, the status is `unconverged` or `partial`.

    Returns
    -------
    xarray.Dataset
        The variables that a sweep stores for ``[mixing]``.
        A value that cannot be trusted is NaN, and `mixing_status` says why.

    References
    ----------
    Levin and Peres, for mixing and relaxation times. Biswas, Jacob and Vanetti, for the lagged coupling.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 6), beta=0.3)
    >>> found = slsweep.measure.mixing(ring).sel(dynamics="glauber")
    >>> bool(1 < found.t_mix_lower == found.t_mix_upper < 4)
    True
    """

def quench(
    model: SpinModel | Target,
    *,
    seed: int | None = None,
    start: Literal['random', 'plus', 'minus'] = 'random',
    times: float | Iterable[float] = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0),
    waiting_times: float | Iterable[float] = (0.0, 4.0, 16.0, 64.0),
    chains: int = 4096,
    tau: float | Iterable[float] = 1.0,
    inner_sweeps: int | Literal['exact'] | Iterable[int | Literal['exact']] = 4,
    theta: float | Iterable[float] = 0.5,
    block_size: int | Iterable[int] = 4,
    step: float | Iterable[float] = 1.0,
    dynamics: Literal['glauber', 'metropolis', 'scan', 'gaussian', 'field', 'block', 'swendsen_wang', 'restricted_gaussian'] | Callable[..., Any] | Iterable[Literal['glauber', 'metropolis', 'scan', 'gaussian', 'field', 'block', 'swendsen_wang', 'restricted_gaussian'] | Callable[..., Any]] = 'glauber',
    method: Literal['auto', 'exact', 'sampled'] = 'auto',
    sampler: Literal['auto', 'glauber', 'cluster', 'tempering'] = 'auto',
    confidence: float = 0.95,
    max_sweeps: int = 200000,
) -> xr.Dataset:
    """Follow the energy, the magnetisation and the order in time from a named start, and the two-time memory.

    The memory is C(t_w + t, t_w), the mean of s_i(t_w + t)·s_i(t_w) over the sites, for each waiting time t_w and each
    time t. Every value is a mean over many chains, with a standard error from independent batches of them.

    Parameters
    ----------
    model : SpinModel | Target
        The measure to study, such as `slsweep.Ising`, `slsweep.Hardcore` or `slsweep.Mixture`.
    seed : int | None, default None
        With a seed the result can be repeated. Without one, each call draws new samples.
    start : Literal['random', 'plus', 'minus'], default 'random'
        Where every chain starts.
    times : float | list, default (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0)
        The times at which the means are taken, in sweeps.
    waiting_times : float | list, default (0.0, 4.0, 16.0, 64.0)
        The waiting times of the memory, in sweeps.
    chains : int, default 4096
        The number of chains, which is rounded up to fill equal batches.
    tau : float | list, default 1.0
        The localization time of one step of the Gaussian dynamics.
    inner_sweeps : int | Literal['exact'] | list, default 4
        The Glauber sweeps that stand in for a draw from the posterior ("exact" is stored as inf).
    theta : float | list, default 0.5
        The tilt of the field dynamics.
    block_size : int | list, default 4
        The sites in a block of the block dynamics.
    step : float | list, default 1.0
        The step size of the restricted Gaussian dynamics.
    dynamics : Literal['glauber', 'metropolis', 'scan', 'gaussian', 'field', 'block', 'swendsen_wang', 'restricted_gaussian'] | Callable[..., Any] | list, default 'glauber'
        The chains to run: names, functions `step(model, states, rng)`, or `slsweep.Chain`s. The default
        for mixtures is `restricted_gaussian`.
    method : Literal['auto', 'exact', 'sampled'], default 'auto'
        How the values are found. `auto` is exact where that is cheap.
    sampler : Literal['auto', 'glauber', 'cluster', 'tempering'], default 'auto'
        The source of equilibrium samples. `cluster` serves hardcore models only on periodic lattices.
    confidence : float, default 0.95
        The confidence level of sampled brackets: at least 0.5 and below 1.
    max_sweeps : int, default 200000
        The budget of one chain, in sweeps. If it runs out, the status is `unconverged` or `partial`.

    Returns
    -------
    xarray.Dataset
        The variables that a sweep stores for ``[quench]``.
        A value that cannot be trusted is NaN, and `quench_status` says why.

    References
    ----------
    Glauber, for the closed form on the ring.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 256), beta=0.3)
    >>> found = slsweep.measure.quench(ring, start="plus", times=[0, 1, 2], seed=1)
    >>> found.quench_magnetization.sel(dynamics="glauber").round(1).values.tolist()
    [1.0, 0.6, 0.4]
    """

def localization(
    model: SpinModel | Target,
    *,
    seed: int | None = None,
    scheme: Literal['gaussian', 'coordinate', 'field', 'isotropic'] | Iterable[Literal['gaussian', 'coordinate', 'field', 'isotropic']] = 'gaussian',
    progress: float | Iterable[float] = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0),
    paths: int | None = None,
    precision: float = 0.06,
    method: Literal['auto', 'exact', 'sampled'] = 'auto',
    sampler: Literal['auto', 'glauber', 'cluster', 'tempering'] = 'auto',
    confidence: float = 0.95,
    max_sweeps: int = 200000,
) -> xr.Dataset:
    """Measure the covariance of the posterior along typical paths of a localization scheme.

    A path draws a state from the model and observes more and more of it. The values are means over such paths, so
    they describe typical tilts and pinnings, and bound no supremum.

    Parameters
    ----------
    model : SpinModel | Target
        The measure to study, such as `slsweep.Ising`, `slsweep.Hardcore` or `slsweep.Mixture`.
    seed : int | None, default None
        With a seed the result can be repeated. Without one, each call draws new samples.
    scheme : Literal['gaussian', 'coordinate', 'field', 'isotropic'] | list, default 'gaussian'
        What is observed. The default is `field` for hardcore models and `isotropic` for mixtures.
    progress : float | list, default (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
        Where along the paths to measure, from 0 (the model itself) to 1.
    paths : int | None, default None
        The number of paths. By default 64, and up to 1024 where posteriors are exact and cheap.
    precision : float, default 0.06
        The relative width of the bracket of `path_cov_norm` that the chains aim for.
    method : Literal['auto', 'exact', 'sampled'], default 'auto'
        How the values are found. `auto` is exact where that is cheap.
    sampler : Literal['auto', 'glauber', 'cluster', 'tempering'], default 'auto'
        The source of equilibrium samples. `cluster` serves hardcore models only on periodic lattices.
    confidence : float, default 0.95
        The confidence level of sampled brackets: at least 0.5 and below 1.
    max_sweeps : int, default 200000
        The budget of one chain, in sweeps. If it runs out, the status is `unconverged` or `partial`.

    Returns
    -------
    xarray.Dataset
        The variables that a sweep stores for ``[localization]``.
        A value that cannot be trusted is NaN, and `localization_status` says why.

    References
    ----------
    Chen and Eldan, for localization schemes.

    Examples
    --------
    >>> import slsweep
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 6), beta=0.3)
    >>> found = slsweep.measure.localization(ring, scheme="coordinate", progress=[0, 1], seed=1)
    >>> found.path_variance.values.round(3)
    array([[1., 0.]])
    """

def worst_case(
    model: SpinModel | Target,
    *,
    seed: int | None = None,
    progress: float | Iterable[float] = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0),
    pinned_fraction: float | Iterable[float] = (0.25, 0.5, 0.75),
    precision: float = 0.04,
    method: Literal['auto', 'exact', 'sampled'] = 'auto',
    sampler: Literal['auto', 'glauber', 'cluster', 'tempering'] = 'auto',
    confidence: float = 0.95,
    max_sweeps: int = 200000,
) -> xr.Dataset:
    """Bracket the suprema over tilts and pinnings that proofs of fast mixing need, and the log-Sobolev constants.

    One end of each bracket is the value of a witness that a search found, and that is kept:
    `slsweep.localization.tilted` rebuilds it as a model. The other end comes from a theorem or an exhaustive search, or
    is trivial. The variables that end in `_source` say which.

    Parameters
    ----------
    model : SpinModel | Target
        The measure to study, such as `slsweep.Ising`, `slsweep.Hardcore` or `slsweep.Mixture`.
    seed : int | None, default None
        With a seed the result can be repeated. Without one, each call draws new samples.
    progress : float | list, default (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
        For `tilted_cov_norm`: the share of the couplings that is removed, or of the fugacity.
    pinned_fraction : float | list, default (0.25, 0.5, 0.75)
        For `pinned_eta`: the share of the sites that is pinned, in [0, 1).
    precision : float, default 0.04
        The relative width of the confidence limits of a sampled witness.
    method : Literal['auto', 'exact', 'sampled'], default 'auto'
        How the values are found. `auto` is exact where that is cheap.
    sampler : Literal['auto', 'glauber', 'cluster', 'tempering'], default 'auto'
        The source of equilibrium samples. `cluster` serves hardcore models only on periodic lattices.
    confidence : float, default 0.95
        The confidence level of sampled brackets: at least 0.5 and below 1.
    max_sweeps : int, default 200000
        The budget of one chain, in sweeps. If it runs out, the status is `unconverged` or `partial`.

    Returns
    -------
    xarray.Dataset
        The variables that a sweep stores for ``[worst_case]``.
        A value that cannot be trusted is NaN, and `worst_case_status` says why.

    References
    ----------
    Chen and Eldan, for the covariance of tilts. Anari, Jain, Koehler, Pham and Vuong, for entropic independence.
    Diaconis and Saloff-Coste, for log-Sobolev inequalities of finite chains.

    Examples
    --------
    >>> import slsweep
    >>> path = slsweep.Hardcore(slsweep.generate("path", 5), fugacity=2.0)
    >>> found = slsweep.measure.worst_case(path, progress=0, seed=1)
    >>> round(float(found.mlsi_upper), 4), round(float(found.lsi_upper), 4)
    (0.3984, 0.0992)
    """
