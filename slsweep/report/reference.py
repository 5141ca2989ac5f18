"""The reference page of stored variables: `python -m slsweep.report.reference > docs/variables.md`."""

from slsweep.measurements import REGISTRY, SECTIONS
from slsweep.measurements.covariance.schema import MATRICES
from slsweep.measurements.equilibrium.schema import POINTS, SPINS, WINDOW_SERIES
from slsweep.schema.variables import Status, Variable, status_of

_HEAD = """# Stored variables

<!-- Generated from slsweep/variables by `python -m slsweep.report.reference > docs/variables.md`. -->

Every variable has the dimensions of the model, then those of its section, then its own. A value that is missing or
cannot be trusted is NaN, and the section's status says why. `X_err` is the standard error of `X`, and 0 where `X` is
exact. A variable with flags holds integers that count its words from 0.

Time is in sweeps: n single-site updates, or one step of a chain that moves the whole system. Gaps are per sweep.
"""
_STATUSES = {
    Status.PENDING: "Not computed yet. Every value is NaN",
    Status.EXACT: "Computed without sampling",
    Status.CONVERGED: "Sampled, and the section's target was met",
    Status.PARTIAL: "What is stored holds, but a bracket is wider than the target or some values are NaN",
    Status.UNCONVERGED: "The chains did not converge within `max_sweeps`, and the estimates that need them are NaN",
    Status.FAILED: "The computation raised an error, which `slsweep status` shows. Every value is NaN",
    Status.NOT_APPLICABLE: "The dynamics or scheme is not defined for this model",
    Status.UNREQUESTED: "No sweep file asked for this combination of values. Every value is NaN, and none is missing",
}


def _table(variables: tuple[Variable, ...]) -> list[str]:
    """Return the lines of a Markdown table of the variables. A standard error is noted in the row of its variable."""
    names = {variable.name for variable in variables}
    rows = ["| variable | meaning | units | own dimensions |", "|---|---|---|---|"]
    for variable in variables:
        if variable.name.endswith("_err") and variable.name.removesuffix("_err") in names:
            continue
        name = f"`{variable.name}`" + (", with `_err`" if f"{variable.name}_err" in names else "")
        meaning = variable.long_name.replace("|", r"\|")
        meaning += f": {_listed(variable.flags)}" if variable.flags else ""
        meaning += f"; only for {_listed(variable.families)}" if variable.families else ""
        rows.append(
            f"| {name} | {meaning} | {variable.units if variable.units != '1' else ''} | {_listed(variable.dims)} |"
        )
    return rows


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def reference() -> str:
    """Return the page that lists the statuses and every stored variable, in Markdown."""
    lines = [_HEAD, "## Statuses", "", "| `<section>_status` | word | meaning |", "|---|---|---|"]
    lines += [*(f"| {status.value} | `{status.name.lower()}` | {_STATUSES[status]} |" for status in Status), ""]
    for section, variables in REGISTRY.items():
        lines += [f"## `[{section}]`", ""]
        if axes := SECTIONS[section]().axis_keys():
            lines += [f"Dimensions of the section: {_listed(axes)}.", ""]
        lines += [*_table((status_of(section), *variables)), ""]
    lines += ["## Time windows", ""]
    lines += ["They come from `[equilibrium]` on tempering ladders, and `slsweep.open_diagnostics` opens them.", ""]
    lines += [*_table(WINDOW_SERIES), ""]
    lines += ["## Matrices", "", "They come from `[covariance]`, and `slsweep.open_matrices` opens them.", ""]
    lines += [*_table(MATRICES), "", "## States", ""]
    lines += ["They come from `samples` in `[equilibrium]`, and `slsweep.open_samples` opens them.", ""]
    lines += [*_table((SPINS, POINTS)), "", "## Witnesses", ""]
    lines += ["They come from `[worst_case]`, and `slsweep.open_witnesses` opens them.", ""]
    return "\n".join([*lines, *_table(SECTIONS["worst_case"]().site_variables())])


if __name__ == "__main__":
    print(reference())
