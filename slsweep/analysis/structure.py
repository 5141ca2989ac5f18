"""What the form of a model says about its phases: its symmetry, its cutwidth, and whether a phase can be metastable.

Each function takes `mean`, the results averaged over the instances, and answers for each value of the parameters. It
reads the keys of the model, and four stored coordinates that do not depend on how sites or spins are named:

- `field_rms` is the root mean square of the sites' fields h_i.
- `ordering_field` is |Σ g_i h_i|/n on n sites, for the signs g that satisfy every coupling. It is NaN if the couplings
  are frustrated.
- `cutwidth` bounds the total coupling across any cut of the best ordering of the sites in a line. Where it stays
  bounded as n grows, there is no phase transition.
- `neighbour_strength` is the mean total coupling of the site at the end of a bond. Where it diverges as n grows, as on
  a scale-free network, so does the critical temperature.
"""

import numpy as np
import xarray as xr

from slsweep.analysis import layout
from slsweep.analysis.layout import from_function, key, word

# Independent random fields have an ordering field of 0.8 times field_rms/√n on average, and exceed three times that in
# 0.3% of instances. A uniform field has √n times that.
_BIAS = 3
_LEAST_SPAN = 2  # the ratio of sites over which the growth of a coordinate is judged, where the sizes reach so far
# Exponents of the cutwidth in n. It is 0 for a strip and 1/2 for a plane, and log n has the exponent 1/log n, which is
# between these two limits from 55 to 22,000 sites.
BOUNDED_CUTWIDTH = 0.1
LOGARITHMIC_CUTWIDTH = 0.25
_CUTWIDTH_EXPONENTS = {"cycle": 0.0, "path": 0.0, "tree": (BOUNDED_CUTWIDTH + LOGARITHMIC_CUTWIDTH) / 2}
# The slowest divergence of the neighbours' strength is as log n, on a network grown by preferential attachment. Its
# exponent 1/log n stays above this up to 270,000 sites.
_DIVERGING_STRENGTH = 0.08
# On a lattice with open sides the strength approaches its limit as n^(-1/d). So in up to three dimensions its rise for
# each factor of e in n falls to less than this share when n doubles. Under log n that rise does not fall at all.
_CONVERGING_RISE = 0.85


def _at_every_size(holds: xr.DataArray, mean: xr.Dataset) -> xr.DataArray:
    """Return where `holds` is true at all sizes. One that was not requested has no sites, and does not count."""
    holds = holds | ~(mean["n_sites"] > 0)
    return holds.all("size") if "size" in holds.dims else holds


def _has_structure(mean: xr.Dataset) -> bool:
    """Return whether the coordinates are stored. A store from version 0.2 lacks them until it is run again."""
    return "field_rms" in mean.coords and bool(mean["field_rms"].notnull().any())


def has_no_field(mean: xr.Dataset) -> xr.DataArray:
    """Return where there is no field, so that every state is as likely as its opposite.

    That is never so for hardcore models and mixtures. Without the stored `field_rms`, it is read from the keys of a
    generated model, and from the magnetisation of a user's function or file.
    """
    if word(mean, "family") in ("hardcore", "mixture"):
        return xr.DataArray(False)
    if _has_structure(mean):
        return _at_every_size(key(mean, "field_rms") == 0, mean)
    if from_function(mean) or word(mean, "sign"):  # the magnetisation is stored as exactly 0 where there is no field
        if "magnetization" not in mean:
            return xr.DataArray(False)
        return _at_every_size(mean["magnetization"].fillna(0) == 0, mean)
    return (key(mean, "field") == 0) & (key(mean, "random_field") == 0)


def has_symmetry(mean: xr.Dataset) -> xr.DataArray:
    """Return where the order parameter may vanish by symmetry, at least on average, until a transition breaks it.

    That holds without a field. It also holds in fields that favour neither ordered state, such as random fields or a
    uniform field on an antiferromagnet. The overlap of a spin glass is the exception, since any field makes it
    positive.
    """
    if word(mean, "family") == "mixture":
        return xr.DataArray(False)
    kind = key(mean, "order_parameter", "magnetization")
    if _has_structure(mean):
        limit = _BIAS * key(mean, "field_rms") / key(mean, "n_sites").clip(min=1) ** 0.5
        unbiased = _at_every_size(~(key(mean, "ordering_field") > limit), mean)
    elif from_function(mean):
        unbiased = kind != "magnetization"
    else:
        # Most of a tree's sites are leaves, so nothing exchanges its sublattices.
        unequal = (key(mean, "graph", "") == "tree") & (key(mean, "degree") > 2)
        no_uniform_field = (word(mean, "family") != "hardcore") & (key(mean, "field") == 0)
        unbiased = ((kind != "magnetization") & ~unequal) | no_uniform_field
    return has_no_field(mean) | (unbiased & (kind != "overlap"))


def may_be_biased(mean: xr.Dataset) -> xr.DataArray:
    """Return where a user's fields or unequal sublattices may favour one state in a way that is not stored."""
    return ~has_no_field(mean) & from_function(mean)


def cannot_be_metastable(mean: xr.Dataset) -> xr.DataArray:
    """Return where no long-lived phase can hide behind an equilibrium that looks disordered.

    For couplings without frustration and without a field, that is a theorem: a bounded susceptibility implies a
    log-Sobolev inequality (Bauerschmidt and Dagallier). Any other model may have such a phase, and only a bound on its
    mixing tells.

    In a store without `ordering_field`, a user's model counts as unfrustrated if its order parameter is the plain or
    the staggered magnetisation. A generated model then counts if it is known to have only continuous transitions, which
    leave no metastable phase.
    """
    no_field = has_no_field(mean)
    if _has_structure(mean):
        return no_field & _at_every_size(key(mean, "ordering_field").notnull(), mean)
    if from_function(mean) or word(mean, "graph") == "file":
        return no_field & key(mean, "order_parameter", "").isin(["magnetization", "two_sublattice"])
    plain = (key(mean, "random_field") == 0) & (key(mean, "dilution") == 0) & (key(mean, "negative_fraction") == 0)
    repelling = word(mean, "family") == "hardcore" or word(mean, "couplings") == "antiferro"
    regular = word(mean, "graph") in (*layout.LATTICE_DIMENSIONS, "hypercubic", "cycle", "path", "random_bipartite")
    continuous = no_field | (plain & (repelling and regular)) | (word(mean, "family") == "sk")
    return continuous & (key(mean, "next_coupling") == 0)


def graph_is_unknown(mean: xr.Dataset) -> bool:
    """Return whether a user's function made the graphs and the store holds nothing about them, as in version 0.2.

    Such a graph may be a strip, whose short sizes order and cross just as a plane's do. Running the sweep again adds
    the coordinates without computing any point.
    """
    return from_function(mean) and not _has_structure(mean) and (layout.lattice_dimension(mean) or 1) == 1


def _at_spaced_sizes(mean: xr.Dataset, name: str, count: int) -> list[tuple[xr.DataArray, xr.DataArray]]:
    """Return the sites and the coordinate `name` at `count` sizes, the largest first, with NaN where none is left.

    Each is the largest size that has at most 1/`_LEAST_SPAN` of the sites of the one before. If no size is so small,
    it is the smallest.
    """
    stored = [array.transpose("size", ...) for array in xr.broadcast(key(mean, name), key(mean, "n_sites"))]
    dims = stored[0].dims[1:]
    values, sites = (array.values for array in stored)
    left = np.where(values > 0, sites, np.nan)  # the sites of the sizes that can still be chosen
    chosen = np.fmax.reduce(left)
    found = []
    for _ in range(count):
        value = np.fmax.reduce(np.where(left == chosen, values, np.nan))
        found.append((xr.DataArray(chosen, dims=dims), xr.DataArray(value, dims=dims)))
        left = np.where(left < chosen, left, np.nan)
        spaced = np.fmax.reduce(np.where(left * _LEAST_SPAN <= chosen, left, np.nan))
        chosen = np.where(np.isnan(spaced), np.fmin.reduce(left), spaced)
    return found


def _varies_with_size(mean: xr.Dataset, name: str) -> bool:
    """Say whether a user's function made the graphs, and their property `name` is stored for each size."""
    return from_function(mean) and name in mean.coords and "size" in mean[name].dims


def cutwidth_exponent(mean: xr.Dataset) -> xr.DataArray:
    """Return the exponent with which the cutwidth grows with the sites, or NaN where nothing suggests a small one.

    Among generated graphs it is known for trees, and for chains, which include the regular graphs of degree up to 2.
    For a user's function it is the slope of log cutwidth against log n at the largest sizes.
    """
    if not from_function(mean):
        graph = word(mean, "graph")
        regular = graph in ("random_regular", "random_bipartite", "tree")
        chain = (regular & (key(mean, "degree") <= 2)) | ((graph == "hypercubic") & (key(mean, "dimension") == 1))
        return xr.where(chain, 0.0, _CUTWIDTH_EXPONENTS.get(graph, np.nan))
    if not _varies_with_size(mean, "cutwidth"):
        return xr.DataArray(np.nan)
    (most_sites, widest), (fewer_sites, narrower) = _at_spaced_sizes(mean, "cutwidth", count=2)
    return xr.DataArray(np.log(widest / narrower) / np.log(most_sites / fewer_sites))


def _diverges(mean: xr.Dataset, power: int) -> xr.DataArray:
    """Return where this `power` of the `neighbour_strength` of a user's graphs keeps growing with the size.

    It must have more than the exponent `_DIVERGING_STRENGTH` at the largest sizes, and its rise against log n must not
    be seen to slow down there.
    """
    if not _varies_with_size(mean, "neighbour_strength"):
        return xr.DataArray(False)
    sites, strengths = zip(*_at_spaced_sizes(mean, "neighbour_strength", count=3), strict=True)
    largest, second, third = (strength**power for strength in strengths)
    last_span, earlier_span = np.log(sites[0] / sites[1]), np.log(sites[1] / sites[2])
    slows = (largest - second) / last_span < _CONVERGING_RISE * (second - third) / earlier_span
    return xr.DataArray((np.log(largest / second) / last_span > _DIVERGING_STRENGTH) & ~slows)


def strength_diverges(mean: xr.Dataset) -> xr.DataArray:
    """Return where the couplings keep growing with the size, so that every temperature is ordered in the end.

    The apparent critical point then moves, but it may do so too slowly for the curves to show it.
    """
    return _diverges(mean, power=1)


def strength_vanishes(mean: xr.Dataset) -> xr.DataArray:
    """Return where the couplings keep shrinking with the size, so that no order lasts.

    Frustrated couplings are not judged. Their strength is that of the squares, which vanishes in a mean-field model
    that does order.
    """
    return _diverges(mean, power=-1) & _at_every_size(key(mean, "ordering_field").notnull(), mean)
