"""The transition of the three-dimensional ±J spin glass, and the check that its averages are in equilibrium."""

from study import compare, panels, results, save

from slsweep import analysis, plot

ds = results("glass_cubic")
for hottest in (1.9, 1.55):  # the scaling form misses the hottest points, so the fit is repeated without them
    found = analysis.transitions(ds.sel(temperature=slice(None, hottest)))
    print(f"up to T = {hottest}: misfit {found.chi2.item():.1f}, ξ/L = {found.xi_critical.item():.2f},", end=" ")
    compare(found, critical=1.1019)  # the known value is that of the Janus collaboration

left, right = panels()
plot.xi_crossings(ds, ax=left)
save(plot.equilibration(ds, ax=right), "glass_cubic")
