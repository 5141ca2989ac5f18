"""The transition of the three-dimensional ±J spin glass, and the check that its averages are in equilibrium."""

from study import compare, panels, results, save

from slsweep import analysis, plot

ds = results("glass_cubic")
found = analysis.transitions(ds)
compare(found, critical=1.1019)  # the known value is that of the Janus collaboration
print(f"misfit {found.chi2.item():.1f}, ξ/L = {found.xi_critical.item():.3f}, ν = {found.nu.item():.2f}")

left, right = panels()
plot.xi_crossings(ds, ax=left)
save(plot.equilibration(ds, ax=right), "glass_cubic")
