"""The SK model at β = 1: do ‖Cov‖ and the relaxation time grow as n^(2/3)?"""

import numpy as np
from study import compare, panels, results, save

from slsweep import analysis, plot

CLAIMED = 2 / 3

ds = results("sk_critical").squeeze()
for variable in "cov_norm", "t_rel":
    for label, sizes in ("all sizes", slice(None)), ("without the smallest", slice(1, None)):
        found = analysis.growth(ds.isel(size=sizes), variable)
        print(f"mean {variable}, {label}{', on a curve that bends' if found['bends'].item() else ''}:", end=" ")
        compare(found, exponent=CLAIMED)

# A few slow instances weigh heavily in the mean of t_rel. The mean of its logarithm describes a typical instance.
logs = ds["log_t_rel"].compute()
errors = logs.std("instance", ddof=1) / np.sqrt(logs.count("instance"))
(slope, _), covariance = np.polyfit(np.log(ds["size"]), logs.mean("instance"), 1, w=1 / errors, cov="unscaled")
print(f"typical t_rel: exponent = {slope:.3f} ± {np.sqrt(covariance[0, 0]):.3f}; claimed {CLAIMED:.3f}")
print("instances with a t_rel, by size:", logs.count("instance").values)

left, right = panels()
plot.curves(ds, "cov_norm", x="size", ax=left)
save(plot.curves(ds, "t_rel", x="size", ax=right), "sk_critical")
