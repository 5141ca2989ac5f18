"""The SK model at β = 1: do ‖Cov‖ and the relaxation time grow as n^(2/3)?

Instances differ widely in both quantities, but less in their ratio. So the costly relaxation time is measured on a
few instances only, and its mean is estimated as that ratio times the mean ‖Cov‖ of many.
"""

import numpy as np
import xarray as xr
from matplotlib.ticker import LogLocator, NullLocator, ScalarFormatter
from study import panels, results, save

from slsweep import analysis
from slsweep.analysis.summary import with_error

CLAIMED = 2 / 3

many = results("sk_critical_covariance").squeeze().compute()
few = results("sk_critical").squeeze().compute()
mean = analysis.average_instances(many)
mean_of_few = analysis.average_instances(few)  # NaN at a size where any instance lacks its relaxation time

norms, times = xr.align(many["cov_norm"], few["t_rel"], join="left")
norms_of_few = norms.where(times.notnull())
ratio = mean_of_few["t_rel"] / norms_of_few.mean("instance")
time = ratio * mean["cov_norm"]

# The errors follow from each instance's relative effect on the two factors, to first order (the delta method).
effect_on_norm = (norms / mean["cov_norm"] - 1) / norms.count("instance")
effect_on_ratio = (times - ratio * norms) / mean_of_few["t_rel"] / (times.count("instance") - 1)
time_err = time * np.sqrt(((effect_on_norm + effect_on_ratio.fillna(0)) ** 2).sum("instance"))
ratio_err = ratio * np.sqrt((effect_on_ratio**2).sum("instance"))
mean = mean.assign(t_rel=time, t_rel_err=time_err, ratio=ratio, ratio_err=ratio_err)
mean = mean.assign(excess=mean["cov_norm"] - 1, excess_err=mean["cov_norm_err"])  # independent spins have ‖Cov‖ = 1

# Rare slow instances weigh heavily in the mean of t_rel. Its geometric mean describes a typical instance.
logs = np.log(norms), np.log(times / norms)
typical = np.exp(sum(log.mean("instance") for log in logs))
effects = sum(((log - log.mean("instance")) / (log.count("instance") - 1)).fillna(0) for log in logs)
mean = mean.assign(typical=typical, typical_err=typical * np.sqrt((effects**2).sum("instance")))

columns = ["cov_norm", "cov_norm_err", "t_rel", "t_rel_err", "typical", "typical_err", "ratio", "ratio_err"]
print(mean[columns].reset_coords(drop=True).to_pandas().round(2).to_string())
fits = {
    "‖Cov‖": (many, "cov_norm"),
    "‖Cov‖ - 1": (mean, "excess"),
    "t_rel": (mean, "t_rel"),
    "typical t_rel": (mean, "typical"),
    "t_rel, from its own instances alone": (few, "t_rel"),
    "t_rel/‖Cov‖": (mean, "ratio"),
}
for label, (ds, variable) in fits.items():
    for smallest in 64, 256:
        fit = analysis.growth(ds.sel(size=slice(smallest, None)), variable)
        exponent, bend = (with_error(fit[name].item(), fit[f"{name}_err"].item()) for name in ("exponent", "bend"))
        print(f"{label}, from n = {smallest}: exponent {exponent}, bend {bend}")
print(f"the slowest of the smallest instances: t_rel = {times.isel(size=0).max().item():.0f}")

sizes = mean["size"].values
for ax, instances, label in zip(panels(), (norms, times), ("‖Cov‖", "relaxation time (sweeps)"), strict=True):
    values, errors = mean[instances.name], mean[f"{instances.name}_err"]
    fit = analysis.growth(many if instances is norms else mean, instances.name)
    exponent = with_error(fit["exponent"].item(), fit["exponent_err"].item())
    dots = ax.plot(sizes, instances.transpose("size", ...), ".", color="0.7", ms=3, alpha=0.5)
    dots[0].set_label("single instances")
    ax.errorbar(sizes, values, errors, fmt="o-", ms=4, label=f"mean, with exponent {exponent}")
    ax.plot(sizes, values[0].item() * (sizes / sizes[0]) ** CLAIMED, "k--", lw=1, label="the claimed exponent ⅔")
    ax.set(xscale="log", yscale="log", xticks=sizes, xlabel="sites", ylabel=label, title="SK at β = 1")
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in ax.xaxis, ax.yaxis:
        axis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    ax.legend(frameon=False)
save(ax, "sk_critical")
