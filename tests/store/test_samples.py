import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import InputError, plot
from slsweep.schema.variables import Status

HARD = {"family": "hardcore", "graph": "square", "size": [4, 6], "fugacity": [0, 3]}


def run(store, model, **keys):
    return slsweep.run({"seed": 1, "model": model, "equilibrium": keys}, store, workers=0, report=False)


@pytest.mark.parametrize("method", ["auto", "sampled"])
def test_kept_states_follow_the_measure_and_change_no_value(tmp_path, method):
    ds = run(tmp_path / "a", HARD, samples=400, method=method)
    plain = run(tmp_path / "b", HARD, method=method)
    assert ds.order.notnull().all()
    xr.testing.assert_equal(ds, plain)
    for size in 4, 6:
        states = slsweep.open_samples(tmp_path / "a", size=size)
        assert states.dims == ("fugacity", "sample", "site")
        assert (states.sel(fugacity=0) == 0).all()
        model = slsweep.model_at(tmp_path / "a", size=size, fugacity=3)
        assert slsweep.measure.compare(model, states.sel(fugacity=3), seed=1).p_value > 1e-3
        assert slsweep.measure.compare(model.at_level(8), states.sel(fugacity=3), seed=1).p_value < 1e-3
    picture = plot.state(states.sel(fugacity=3)).images[0].get_array()
    assert np.array_equal(picture, states.sel(fugacity=3, sample=0).values.reshape(6, 6).T)
    with pytest.raises(InputError, match="choose one value of 'fugacity'"):
        plot.state(states)
    with pytest.raises(InputError, match="no stored states"):
        slsweep.open_samples(tmp_path / "b", size=4)


def test_a_store_gains_states_and_then_more(tmp_path):
    run(tmp_path, HARD)
    run(tmp_path, HARD, samples=3)
    run(tmp_path, HARD | {"fugacity": 3}, samples=5)
    counts = slsweep.open_samples(tmp_path, size=4).count(("sample", "site"))
    assert counts.values.tolist() == [3 * 16, 5 * 16]


def test_a_point_that_did_not_converge_has_no_states(tmp_path):
    model = {"family": "sk", "size": 40, "beta": [0, 8]}
    ds = run(tmp_path, model, samples=2, sampler="glauber", max_sweeps=300)
    assert ds.equilibrium_status.sel(beta=8) == Status.UNCONVERGED
    states = slsweep.open_samples(tmp_path)
    assert (abs(states.sel(beta=0)) == 1).all()
    assert states.sel(beta=8).isnull().all()
    with pytest.raises(InputError, match="lattice"):
        plot.state(states.sel(beta=0))


def test_states_on_the_reals_and_of_one_model(tmp_path):
    run(tmp_path, {"family": "mixture", "dimension": 3, "separation": 4}, samples=200)
    assert slsweep.open_samples(tmp_path).squeeze().std("sample").values == pytest.approx([17**0.5, 1, 1], rel=0.25)
    assert slsweep.measure.equilibrium(slsweep.CurieWeiss(50, 2), samples=7).equilibrium_spins.shape == (7, 50)


@pytest.mark.parametrize(("graph", "shape"), [("cycle", (1, 3)), ("honeycomb", (3, 6)), ("cubic", (3, 3))])
def test_every_lattice_can_be_drawn(graph, shape):
    states = slsweep.equilibrium_samples(slsweep.Ising(slsweep.generate(graph, 3), 0.1), 2, seed=1)
    picture = plot.state(states).images[0].get_array()
    assert picture.shape == shape
    assert not np.ma.is_masked(picture)
