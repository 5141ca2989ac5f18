"""The ferromagnetic phase of the two-dimensional ±J model, and the point where it ends on the Nishimori line."""

import numpy as np
from study import compare, panels, results, save

from slsweep import analysis, plot

plane, line = results("random_bond"), results("nishimori")
print(*analysis.summary_lines(plane), sep="\n")
found = analysis.transitions(line, along="negative_fraction")
compare(found, critical=0.10919)  # the known value is that of Hasenbusch, Parisen Toldin, Pelissetto and Vicari


def nishimori_temperature(share):
    return 2 / np.log(1 / share - 1)


left, right = panels()
plot.phase_diagram(plane, "phase", x="negative_fraction", y="temperature", ax=left)
share, error = found.critical.item(), found.critical_err.item()
shares = np.linspace(*left.get_xlim())
left.autoscale(False)
left.plot(shares, nishimori_temperature(shares), "k:")
left.errorbar(share, nishimori_temperature(share), xerr=error, fmt="k*", markersize=10)
left.annotate("Nishimori point", (share, nishimori_temperature(share)), (-90, 3), textcoords="offset points")
save(plot.binder_crossings(line, x="negative_fraction", ax=right), "random_bond")
