"""How often the sampled errors and brackets cover the exact values of the models in `zoo_models.py`.

python -m benchmarks.zoo [equilibrium] [covariance] [ladder] [--first 2800] [--models 56] [--seeds 18]
    [--sampler auto] [--max-sweeps 200000]

Odd seeds permute the sites and rename the spins. The first 140 models served in developing the errors.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import time

import numpy as np
import pandas as pd

from benchmarks.zoo_models import relabelled, specimen
from slsweep.analysis.matrices import eigenvalues_with_limits
from slsweep.measurements import SECTIONS, plan
from slsweep.measurements.protocol import Line, complete, settle
from slsweep.schema.section import Study


def on_ladder(model, settings, seed):
    """The result that a model would get as one of thousands of instances."""
    group = settings.plan_group([Line([model], seed)], Study(4096, 1, "cpu"))
    return group.results(settle(group, group.start(seed, 0)))[0]


def runs(section, numbers, seeds, **keys):
    """Return a row for each run and variable: its distance from the truth in errors, or whether its bracket held."""
    shared, section = section == "ladder", section.replace("ladder", "equilibrium")
    rows = []
    for number in numbers:
        for seed in range(seeds):
            name, model, truth = specimen(number)
            if seed % 2:
                model, truth = relabelled(model, truth, np.random.default_rng([number, seed]))
            if "site_means" in truth and model.family != "hardcore" and model.field.any():
                truth = truth | {"magnetization": truth["site_means"].mean()}
            start = time.process_time()
            settings = SECTIONS[section](method="sampled", **keys)
            stream = np.random.SeedSequence([number, seed])
            result = on_ladder(model, settings, stream) if shared else complete(plan(model, settings), stream)
            run = {"model": name, "seed": seed, "status": result.status.name, "seconds": time.process_time() - start}
            run["sampler"] = result.values[f"{section}_sampler"]
            rows.append(run | {"variable": "run"})
            rows += [run | row for row in compared(result.values | spectra(result, model), truth)]
    return pd.DataFrame(rows)


def spectra(result, model):
    """Return what `analysis.spectra` would give for a result that has a sampled covariance matrix."""
    if "covariance" not in result.matrices:
        return {}
    found = {}
    for name in ("covariance", "influence"):
        matrix, samples = result.matrices["covariance"], result.values["covariance_ess"]
        rows = eigenvalues_with_limits(matrix, samples, name == "influence", np.ptp(model.values) / 2, model.n)
        found |= {f"{name}_spectrum{end}": row for end, row in zip(("", "_lower", "_upper"), rows, strict=True)}
    return found


def compared(values, truth):
    for name, exact in truth.items():
        if f"{name}_err" in values:
            yield {"variable": name, "errors": (values[name] - exact) / values[f"{name}_err"]}
        elif f"{name}_lower" in values:
            slack = 1e-9 * (1 + abs(exact))
            held = np.all((values[f"{name}_lower"] - slack <= exact) & (exact <= values[f"{name}_upper"] + slack))
            yield {"variable": name, "held": float(held), "withheld": float(np.isnan(values[name]).any())}


def summary(table, by):
    table = table.reindex(columns=[*table.columns.union(["errors", "held", "withheld"])])
    sizes, whole = table.errors.abs(), table.variable == "run"
    columns = table.assign(
        runs=whole,
        unconverged=(table.status == "UNCONVERGED").where(whole).astype(float),
        within_two=(sizes < 2).where(sizes.notna()).astype(float),
        worst=sizes,
        seconds=table.seconds.where(whole),
    )
    means = dict.fromkeys(("unconverged", "within_two", "held", "withheld", "seconds"), "mean")
    return columns.groupby(by, sort=False).agg({"runs": "sum", "worst": "max"} | means).dropna(axis=1, how="all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["equilibrium", "covariance"])
    parser.add_argument("--first", type=int, default=2800)
    parser.add_argument("--models", type=int, default=56)
    parser.add_argument("--seeds", type=int, default=18)
    parser.add_argument("--sampler", default="auto")
    parser.add_argument("--max-sweeps", type=int, default=200_000)
    options = parser.parse_args()
    keys = {"sampler": options.sampler, "max_sweeps": options.max_sweeps}
    for section in options.sections:
        table = runs(section, range(options.first, options.first + options.models), options.seeds, **keys)
        table = table.assign(section=section, relabelled=table.seed % 2 == 1)
        for by in ("model", "variable", "relabelled", "section"):
            print(summary(table, by).to_string(float_format="%.3f", na_rep=""), end="\n\n")
