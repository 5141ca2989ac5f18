import networkx as nx
import numpy as np
import pandas as pd
import pytest

import slsweep
from slsweep import Hardcore, InputError, exact, generate, measure
from tests.calibration import ONE_RUN

PATH = nx.path_graph("abc")


@pytest.mark.parametrize(
    "given", [[1, 2, 3], np.arange(1, 4), {"c": 3, "a": 1, "b": 2}, pd.Series({"b": 2, "a": 1, "c": 3})]
)
def test_every_way_of_giving_them(given):
    model = Hardcore(PATH, given)
    assert model.fugacity.tolist() == [1, 2, 3]
    assert np.exp(3 * exact.equilibrium_values(model)["log_partition"]) == pytest.approx(1 + 1 + 2 + 3 + 1 * 3)


def test_equal_fugacities_are_one_number():
    model = Hardcore(generate("cycle", 4), [2, 2, 2, 2])
    assert (model.fugacity, model.lattice) == (2, model.network.lattice)
    assert Hardcore(model.network, [2, 1, 2, 1]).lattice is None


def test_levels_and_pinnings_keep_the_ratios():
    model = Hardcore(PATH, [1, 2, 4])
    assert model.at_level(0).at_level(8).fugacity.tolist() == [2, 4, 8]
    assert model.tilted(np.log([4, 2, 1])).fugacity == pytest.approx(4)
    rest, _ = model.pinned(np.array([False, True, False]), np.zeros(3, np.int8))
    assert rest.fugacity.tolist() == [1, 4]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, 2], r"fugacity has shape \(2,\)"),
        ([1, -2, 3], "not -2 at the site 'b'"),
        ([1, np.nan, 3], "fugacity holds NaN"),
        ({"a": 1, "c": 2}, "no value for the site 'b'"),
        ({"a": 1, "b": 1, "d": 2}, "fugacity names 'd'"),
    ],
)
def test_bad_fugacities_are_named(given, message):
    with pytest.raises(InputError, match=message):
        Hardcore(PATH, given)


@pytest.mark.parametrize("sampler", ["glauber", "tempering"])
def test_sampled_sections_agree_with_exact_ones(sampler):
    model = Hardcore(generate("square", 4), np.random.default_rng(0).lognormal(size=16))
    found = measure.equilibrium(model, method="sampled", sampler=sampler, seed=1)
    assert abs(found.density - exact.equilibrium_values(model)["density"]) < 4 * found.density_err
    found = measure.covariance(model, method="sampled", sampler=sampler, confidence=ONE_RUN, seed=1)
    assert found.eta_lower < exact.moments(model).eta < found.eta_upper


def test_the_mixing_time_is_bracketed():
    model = Hardcore(generate("cycle", 8), np.random.default_rng(0).lognormal(size=8))
    truth, found = (measure.mixing(model, method=method, confidence=ONE_RUN, seed=1) for method in ("exact", "sampled"))
    assert found.t_mix_lower <= truth.t_mix_lower <= found.t_mix_upper


def test_a_sweep_over_a_function_tells_the_fugacities_apart(tmp_path):
    def model(ratio):
        return Hardcore(nx.path_graph(2), [1, ratio])

    ds = slsweep.run(
        {"model": {"function": model, "ratio": [0.25, 0.5]}, "equilibrium": {}}, out=tmp_path / "s.zarr", workers=0
    )
    assert np.exp(2 * ds.log_partition.values.ravel()) == pytest.approx([2.25, 2.5])
