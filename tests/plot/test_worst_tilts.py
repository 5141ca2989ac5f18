import matplotlib.pyplot as plt
import numpy as np

import slsweep


def test_the_figure_orders_the_typical_path_the_worst_tilt_and_the_bound(tmp_path):
    model = {"family": "sk", "size": 5, "beta": 0.2}
    sections = {"localization": {"progress": [0, 0.5], "paths": 16}, "worst_case": {"progress": [0, 0.2, 0.5]}}
    ds = slsweep.run({"instances": 2, "model": model, **sections}, tmp_path / "s.zarr", workers=0, report=False)
    ax = slsweep.plot.worst_tilts(ds)
    bound, _, found, typical = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(found, ds.tilted_cov_norm_lower.mean("instance").sortby("progress"))
    assert (found < bound).all()
    assert (typical <= found[[0, 2]] + 1e-9).all()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "proved bound",
        "worst tilt found",
        "typical path",
    ]

    unconverged = (ds.instance == 1) & (ds.progress == 0.2)
    ax = slsweep.plot.worst_tilts(ds.assign(tilted_cov_norm_lower=ds.tilted_cov_norm_lower.where(~unconverged)))
    assert ax.lines[2].get_xdata().tolist() == [0, 0.5]  # one instance does not stand in for the mean of two
    plt.close("all")
