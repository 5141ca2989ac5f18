"""How much slack the proofs by localization have: typical paths, the worst tilts found, and the proved bounds."""

from study import panels, results, save

from slsweep import plot

for name, ax in zip(("worst_case_sk", "worst_case_hardcore"), panels(), strict=True):
    ds = results(name)
    shown = ["path_cov_norm", "tilted_cov_norm_lower", "tilted_cov_norm_upper", "tilted_eta_lower"]
    print(ds[shown].sel(progress=0).squeeze().reset_coords(drop=True).to_pandas().round(2).to_string())
    plot.worst_tilts(ds, ax=ax)
save(ax, "worst_case")
