"""The transitions of a sweep as plain text.

A `row` is the result of `transitions` at one value of each parameter other than the one that was searched along. ν is
the exponent of the correlation length, and z is that of the relaxation time.
"""

import math

import numpy as np
import xarray as xr

from slsweep.analysis import layout
from slsweep.analysis.critical import VERDICTS, transitions
from slsweep.dynamics import DYNAMICS

MISSING = "–"
_MOST_ROWS = 12


def with_error(value: float, error: float) -> str:
    """Format a value and its error, both rounded to two digits of the error, as in "0.4407 ± 0.0012".

    A very large or very small error gives a shared power of ten. A value without a positive finite error is shown
    alone, and one that is not finite as a dash.
    """
    if not math.isfinite(value):
        return MISSING
    if not 0 < error < math.inf:
        return f"{value:.6g}"
    digits = 1 - math.floor(math.log10(error))  # the decimal places that show two digits of the error
    if not -4 < digits < 10:  # the error is 10⁵ or more, or below 10⁻⁸
        power = math.floor(math.log10(max(abs(value), error)))
        digits = min(digits + power, 15)  # a double holds no more
        return f"({value / 10.0**power:.{digits}f} ± {error / 10.0**power:.{digits}f})e{power}"
    return f"{value:.{max(digits, 0)}f} ± {error:.{max(digits, 0)}f}"


def can_locate(ds: xr.Dataset) -> bool:
    """Return whether the sweep has what `transitions` needs: a suitable quantity, two sizes and a swept parameter."""
    measured = "binder" in ds or ("chi_sg" in ds and layout.word(ds, "order_parameter") == "overlap")
    return measured and ds.sizes.get("size", 1) > 1 and bool(layout.swept_dims(ds))


def some_transitions(ds: xr.Dataset, most: int, along: str | None = None) -> xr.Dataset:
    """Return `transitions` along one parameter, for at most `most` evenly spread combinations of the others."""
    along = layout.control(ds, along)
    return transitions(layout.thinned(ds, [dim for dim in layout.parameter_dims(ds) if dim != along], most), along)


def part_note(shown: int, total: int, whole: str) -> str:
    """Return a note that only some rows are shown, or nothing if all are. `whole` names what gives them all."""
    return f"{shown:,} of {total:,} are shown; {whole} gives them all." if shown < total else ""


def dynamic_exponents(row: xr.Dataset) -> dict[str, str]:
    """Return the formatted exponent z of each dynamics, keyed by a label such as "z (scan)".

    A label lists those settings of its dynamics that were swept. The settings of other dynamics only repeat a value, so
    each label is kept once. Where Glauber dynamics is the only one, the label is plain "z".
    """
    if "z" not in row:
        return {}
    found: dict[str, str] = {}
    for index in layout.rows(row, [str(dim) for dim in row["z"].dims]):
        variant = row.isel(index)
        dynamics = layout.word(variant, "dynamics")
        keys = DYNAMICS[dynamics].keys if dynamics in DYNAMICS else ()
        varied = [key for key in keys if row.sizes.get(key, 1) > 1]
        name = ", ".join(filter(None, (dynamics, layout.describe(variant, varied))))
        name = "z" if row["z"].size == 1 and name in ("glauber", "") else f"z ({name})"
        found.setdefault(name, with_error(variant["z"].item(), variant["z_err"].item()))
    return found


def length_of(ds: xr.Dataset) -> str:
    """Return the words for the length that the exponents refer to."""
    return "the side" if layout.lattice_dimension(ds) else "the number of sites"


def summary_lines(ds: xr.Dataset) -> list[str]:
    """Describe the transitions of a sweep in words.

    Parameters
    ----------
    ds : xarray.Dataset
        The results of a sweep, from `slsweep.run` or `slsweep.open`, or a selection of them.

    Returns
    -------
    list of str
        The transition is searched for along one parameter, by default β, the temperature or the fugacity. There is a
        line for each combination of the other swept parameters, such as the field. It gives their values, then the
        critical point with any fitted exponents ν and z, or the reason why there is none, and then any values to add
        next. Of more than twelve combinations only some are shown, and a last line says so. The list is empty if the
        sweep has one size, no swept parameter, or neither the Binder cumulant nor a spin glass's `chi_sg`.

    Examples
    --------
    >>> import slsweep
    >>> beta = {"start": 0.8, "stop": 1.2, "num": 9}
    >>> model = {"family": "ising", "graph": "complete", "size": [64, 256, 1024], "beta": beta}
    >>> ds = slsweep.run({"model": model}, "curie_weiss.zarr", workers=0, report=False)
    >>> slsweep.analysis.summary_lines(ds)[0].startswith("critical beta = ")
    True
    """
    layout.check_dataset(ds)
    if not can_locate(ds):
        return []
    found = some_transitions(ds, _MOST_ROWS)
    along = found.attrs["along"]
    dims = [str(dim) for dim in found["critical"].dims]
    lines = []
    for index in layout.rows(found, dims):
        row = found.isel(index)
        text = VERDICTS[row["verdict"].item()]
        if row["critical"].notnull():
            text = f"critical {along} = {with_error(row['critical'].item(), row['critical_err'].item())}"
        if row["verdict"] == "first_order":
            text += ", of first order"
        if row["latent_heat"].notnull():
            jump = "density jumps by" if along == "fugacity" else "latent heat per site ="
            text += f", {jump} {with_error(row['latent_heat'].item(), row['latent_heat_err'].item())}"
        if row["nu"].notnull():
            text += f", ν = {with_error(row['nu'].item(), row['nu_err'].item())}"
            text += "".join(f", {name} = {z}" for name, z in dynamic_exponents(row).items() if z != MISSING)
            text += f" (exponents in {length_of(row)})"
        if (values := suggested(row)) and "refine" not in ds.attrs:  # [refine] chooses its own values
            text += f"; next add {along} = {values}"
        lines.append(f"{layout.describe(row, dims)}: {text}" if dims else text)
    note = part_note(len(lines), math.prod(ds.sizes[dim] for dim in dims), "slsweep.analysis.transitions")
    return [*lines, note] if note else lines


def suggested(row: xr.Dataset) -> str:
    """Return the values of the parameter to add next, separated by commas."""
    return ", ".join(f"{value:.10g}" for value in row["suggested"].values if np.isfinite(value))
