"""How often the verdicts of `transitions` and `regimes` are wrong, on the models of benchmarks/verdict_models.py.

    python -m benchmarks.verdicts solved [--first 0] [--models 64] [--runs 16]
    python -m benchmarks.verdicts sampled [--first 0] [--seeds 6] [--folder results/verdicts] [NAME ...]

`solved` takes exact moments, adds the noise of a finite sample, and draws the sizes, the range, the grid and the number
of samples at random. The coordinates that describe the graph come from a copy whose sites are permuted and whose spins
are renamed at random. The models from `--first 1000` on lie near a tricritical point.

`sampled` runs real sweeps with several seeds, and renames every second one. Their stores stay in the folder, so that
after a change to the analysis the command computes no point again.
"""

import argparse
import itertools
import math
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr

import slsweep
from benchmarks.verdict_models import SAMPLED, SOLVED, TRICRITICAL
from benchmarks.zoo_models import relabelled
from slsweep import analysis
from slsweep.models.structure import Structure, structure_of

WRONG_MISS = 4
"""A critical point that is more errors than this from the truth counts as a wrong verdict."""
CRITICAL_WINDOW = 2
"""`critical` is right where |log β/β_c|·√n is below this. Both mean-field and planar transitions have that variable."""
FIRST_TRICRITICAL = 1000
"""The solved models from this number on lie near a tricritical point."""
RENAMINGS = 2
"""The copies of each solved model that are renamed, to give the coordinates of its runs."""


@cache
def specimen(number):
    """Return the name of a solved model's family, and the model."""
    families = SOLVED if number < FIRST_TRICRITICAL else TRICRITICAL
    family = families[number % len(families)]
    return family.__name__, family(np.random.default_rng(number))


@cache
def solution(number, size, beta):
    moments, eta, specific_heat = specimen(number)[1].solve(size, beta)
    return *moments[2::2], eta, specific_heat


@cache
def described(number, size, renaming):
    """Return the sites of a model and its `Structure`, after a random renaming."""
    model = specimen(number)[1].model(size, 1.0)
    model = relabelled(model, {}, np.random.default_rng([number, size, renaming]))[0]
    return model.n, *structure_of(model)


def noisy_moments(m2, m4, m6, m8, samples, rng):
    """Return the stored functions of the moments and their errors, as so many independent samples would give them."""
    # The relative errors of the second and fourth moments, as loadings on two independent normal variables.
    second = np.sqrt((m4 / m2**2 - 1) / samples)
    shared = (m6 / (m2 * m4) - 1) / samples / second
    own = np.sqrt(np.maximum((m8 / m4**2 - 1) / samples - shared**2, 0))
    normal = rng.standard_normal((2, *m2.shape))
    values = {}
    powers = {"order2": (1, 0), "order4": (0, 1), "order_ratio": (-1, 1), "binder": (-2, 1)}
    for name, (power2, power4) in powers.items():
        loadings = np.array([power2 * second + power4 * shared, power4 * own])
        values[name] = m2**power2 * m4**power4 * np.exp((loadings * normal).sum(axis=0))
        values[f"{name}_err"] = values[name] * np.hypot(*loadings)
    return values | {"binder": 1 - values["binder"] / 3, "binder_err": values["binder_err"] / 3}


def solved_sweep(number, sizes, betas, samples, rng, with_eta=False):
    """Return a Dataset like that of a sweep over a function, with the noise of so many independent `samples`."""
    *moments, eta, heat = np.moveaxis([[solution(number, size, beta) for beta in betas] for size in sizes], -1, 0)
    values = noisy_moments(*moments, samples, rng)
    error = math.sqrt(2 / samples)  # relative, as for the variance of a normal variable
    norm, heat = np.array([1 + eta, heat]) * np.exp(error * rng.standard_normal((2, *eta.shape)))
    if np.isfinite(heat).all():
        values |= {"specific_heat": heat, "specific_heat_err": heat * error}
    if with_eta and np.isfinite(eta).all():
        values |= {"eta": norm - 1, "eta_lower": norm * (1 - 2 * error) - 1, "eta_upper": norm * (1 + 2 * error) - 1}
        values["gap_upper"] = 1 / norm  # the Rayleigh quotient of η's mode is at most this
    renaming = rng.integers(RENAMINGS)
    facts = np.transpose([described(number, size, renaming) for size in sizes])
    coords = {name: ("size", fact) for name, fact in zip(("n_sites", *Structure._fields), facts, strict=True)}
    coords |= {"size": list(sizes), "beta": betas, "family": "ising", "order_parameter": "two_sublattice"}
    values = {name: (("size", "beta"), array) for name, array in values.items()}
    return xr.Dataset(values, coords, attrs={"settings": '{"function": "zoo"}'})


def random_sweep(number, run):
    """Draw three or more sizes, a range, a grid and a number of samples. Half of the sweeps measure η too."""
    model, rng = specimen(number)[1], np.random.default_rng([number, run])
    first = rng.integers(len(model.sizes) - 2)
    sizes = model.sizes[first : rng.integers(first + 3, len(model.sizes) + 1)]
    steps = np.arange(rng.integers(-24, 4), 25, rng.choice([1, 2, 4, 8]))[: rng.integers(6, 20)]
    betas = model.centre * np.exp(0.025 * (steps + 0.3))
    return solved_sweep(number, sizes, betas, rng.choice([1e3, 4e3, 1e5]), rng, with_eta=rng.random() < 0.5)


def judged(ds, truth):
    """Return what `transitions` and `regimes` say of a sweep, and what of that is wrong.

    `miss` is the distance from the critical point to the nearest true transition, in errors.
    """
    found = analysis.transitions(ds)
    levels, verdict = ds[found.attrs["along"]].values, found.verdict.item()
    distances = abs(found.critical.item() - np.array([*truth.transitions, math.inf]))
    miss = distances.min() / found.critical_err.item()
    is_wrong = {
        "disordered": truth.ordered_from < levels.max(),
        "ordered": min(truth.ordered_from, *truth.transitions, math.inf) > levels.min(),
        "outside": all(levels.min() < point < levels.max() for point in truth.transitions),
        "drifting": bool(truth.transitions),
        "first_order": not truth.first_order,
        "found": truth.first_order,
        "no_symmetry": bool(truth.transitions),
    }
    regime = analysis.regimes(ds).regime.values
    with np.errstate(divide="ignore"):
        distance = abs(np.log(levels / np.float64(truth.slow_from))) * math.sqrt(ds.n_sites.max())
    wrong_regimes = np.isin(regime, ("fast", "proved_fast")) & (levels > truth.slow_from)
    wrong_regimes |= (regime == "slow") & (levels < truth.slow_from)
    wrong_regimes |= (regime == "critical") & (distance > CRITICAL_WINDOW)
    return {
        "verdict": verdict,
        "wrong": bool(is_wrong.get(verdict, False) or miss > WRONG_MISS),
        "miss": miss,
        "regime": regime,
        "points": len(regime),
        "decided": (regime != "unresolved").sum(),
        "wrong_regimes": wrong_regimes.sum(),
    }


def solved_runs(numbers, runs):
    """Return a row for each noisy sweep of each solved model."""
    rows = []
    for number in numbers:
        family, model = specimen(number)
        for run in range(runs):
            rows.append(
                {"family": family, "number": number, "run": run} | judged(random_sweep(number, run), model.truth)
            )
    return pd.DataFrame(rows)


def sampled_sweep(case, store, seed, renamed, count=9):
    """Run a `Sampled` model at `count` values of its parameter, or read those that the `store` already has."""

    def model(size, **level):
        built = case.model(size, *level.values())
        return relabelled(built, {}, np.random.default_rng([seed, size]))[0] if renamed else built

    key = "fugacity" if case.model(case.sizes[0], 1.0).family == "hardcore" else "beta"
    levels = np.geomspace(*case.levels, count).round(4).tolist()
    sweep = {"seed": seed, "model": {"function": model, "size": case.sizes, key: levels}}
    sweep["equilibrium"] = {"max_sweeps": 4000}
    sweep["covariance"] = {"max_sweeps": 4000, "matrices": False}
    return slsweep.run(sweep, store, workers=0, report=False)


def sampled_runs(names, seeds, folder):
    """Return a row for each real sweep. Those with an odd seed are renamed."""
    rows = []
    for name, seed in itertools.product(names, seeds):
        case, renamed = SAMPLED[name], seed % 2 == 1
        ds = sampled_sweep(case, f"{folder}/{name} {renamed} {seed}.zarr", seed, renamed)
        row = {"family": name, "seed": seed, "renamed": renamed} | judged(ds, case.truth)
        row["verdicts"] = np.append(row["regime"], row["verdict"])
        row["statuses"] = np.ravel([ds.equilibrium_status, ds.covariance_status])
        rows.append(row)
    return pd.DataFrame(rows)


def renaming_test(table, column, shuffles=10_000):
    """Test whether renaming changes the entries of a `column` more often than a new seed does.

    Return the mean number of entries, over all the models, in which two runs differ if neither is renamed, and if one
    is. The third result is the p-value of a permutation test, which deals the label "renamed" afresh among the runs of
    each model. Its statistic is the excess of the differences between the two kinds over those within them.
    """
    rng = np.random.default_rng(0)
    new_seed = renaming = excess = 0
    for _, runs in table.groupby("family"):
        entries, renamed = np.array(runs[column].tolist()), runs.renamed.to_numpy()
        first, second = np.triu_indices(len(runs), 1)
        differences = (entries[first] != entries[second]).sum(axis=1)
        labels = np.vstack([renamed, rng.permuted(np.tile(renamed, (shuffles, 1)), axis=1)])
        between = labels[:, first] != labels[:, second]
        new_seed += differences[~renamed[first] & ~renamed[second]].mean()
        renaming += differences[between[0]].mean()
        excess += between @ differences / between[0].sum() - ~between @ differences / (~between[0]).sum()
    return new_seed, renaming, np.mean(excess >= excess[0] - 1e-9)


def report(table):
    """Print the verdicts and the mistakes of each family, the coverage of the critical points, and each mistake."""
    counts = table.groupby("family")[["wrong", "points", "decided", "wrong_regimes"]].sum()
    counts = pd.crosstab(table.family, table.verdict).join(counts)
    print(pd.concat([counts, counts.sum().to_frame("all").T]).to_string(), end="\n\n")
    for verdict, misses in table.dropna(subset="miss").groupby("verdict").miss:
        covered = f"{(misses < 1).mean():.1%} within one error, {(misses < 2).mean():.1%} within two"
        print(f"{verdict}: {misses.size} runs, {covered}, the worst {misses.max():.1f}")
    lists = table.columns.intersection(["verdicts", "statuses"])
    for column in lists:
        print(
            "{}: a new seed changes {:.1f}, renaming {:.1f}, p = {:.2f}".format(column, *renaming_test(table, column))
        )
    print(table[table.wrong | (table.wrong_regimes > 0)].drop(columns=["regime", *lists]).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["solved", "sampled"])
    parser.add_argument("names", nargs="*")
    for option, default in {"first": 0, "models": 64, "runs": 16, "seeds": 6, "folder": "results/verdicts"}.items():
        parser.add_argument(f"--{option}", type=type(default), default=default)
    asked = parser.parse_intermixed_args()
    if asked.part == "solved":
        report(solved_runs(range(asked.first, asked.first + asked.models), asked.runs))
    else:
        report(sampled_runs(asked.names or SAMPLED, range(asked.first, asked.first + asked.seeds), asked.folder))
