"""The dynamics that localization schemes define, against Glauber dynamics, in sweeps and in site updates."""

from study import panels, results, save

from slsweep import plot

ds = results("localization")
cost = (ds["t_rel"] * ds["step_cost"] / ds["n_sites"]).compute()
print("relaxation time in sweeps", ds["t_rel"].to_pandas().round(2), sep="\n")
print("its cost over that of Glauber dynamics", (cost / cost.sel(dynamics="glauber")).to_pandas().round(2), sep="\n")

left, right = panels()
plot.curves(ds, "t_rel", hue="dynamics", ax=left, cost=False)
save(plot.localization_paths(ds.sel(scheme="gaussian"), ax=right), "localization")
