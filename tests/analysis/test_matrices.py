import networkx as nx
import numpy as np
import pytest

import slsweep
from slsweep.analysis import influence_decay, spectra
from tests.analysis import stores


def test_the_top_of_each_spectrum_is_the_stored_scalar():
    found, ds = spectra(stores.random_graphs(), size=10), slsweep.open(stores.random_graphs()).sel(size=10)
    assert found.influence_spectrum.chunks
    np.testing.assert_allclose(found.influence_spectrum.sel(mode=0), ds.eta, rtol=1e-5)
    np.testing.assert_allclose(found.covariance_spectrum.sel(mode=0), ds.cov_norm, rtol=1e-5)


def test_the_spectrum_is_that_of_the_unsymmetric_influence_matrix():
    point = {"size": 10, "fugacity": 2, "instance": 1}
    influence = slsweep.open_matrices(stores.random_graphs(), **point).influence.values
    assert abs(influence - influence.T).max() > 0.01
    found = spectra(stores.random_graphs(), modes=4, **point).influence_spectrum
    np.testing.assert_allclose(found, np.sort(np.linalg.eigvals(influence).real)[::-1][:4], atol=1e-5)


@pytest.mark.parametrize(
    "model", [{"family": "ising", "beta": [0.05, 0.3], "field": 0.2}, {"family": "hardcore", "fugacity": [0.5, 2]}]
)
def test_the_limits_of_a_sampled_spectrum_enclose_the_exact_one(model, tmp_path):
    found = {}
    for method in ("exact", "sampled"):
        sweep = {
            "model": model | {"graph": "random_regular", "degree": 3, "size": 20},
            "covariance": {"method": method},
        }
        slsweep.run(sweep, tmp_path / method, workers=0, report=False)
        found[method] = spectra(tmp_path / method).compute()
    for name, identity in (("covariance_spectrum", 0), ("influence_spectrum", 1)):
        truth, lower, upper = found["exact"][name], *(found["sampled"][name + end] for end in ("_lower", "_upper"))
        assert (found["exact"][f"{name}_lower"] == truth).all()
        assert ((lower < truth) & (truth < upper)).all()
        assert (upper - lower < truth + identity).sel(mode=0).all()


def test_influence_on_a_cycle_decays_as_the_transfer_matrix_says():
    found = influence_decay(stores.cycles(), max_distance=5, size=8, field=0)
    assert found.influence_mean.chunks
    theta, r = np.tanh(found.beta), found.distance
    expected = ((theta**r + theta ** (8 - r)) / (1 + theta**8)).where(r <= 4)
    np.testing.assert_allclose(found.influence_mean, expected, rtol=1e-5)
    assert found.sphere.sel(beta=0.3).values.tolist() == [2, 2, 2, 1, 0]


def test_each_instance_is_reduced_over_its_own_graph():
    store = stores.random_graphs()
    found = influence_decay(store, size=10).compute()
    for instance in range(3):
        point = {"size": 10, "fugacity": 2, "instance": instance}
        steps = nx.floyd_warshall_numpy(nx.from_scipy_sparse_array(slsweep.model_at(store, **point).network.csr))
        influence = slsweep.open_matrices(store, **point).influence.values
        at = found.sel(fugacity=2, instance=instance)
        assert at.influence_mean.sel(distance=1) == pytest.approx(influence[steps == 1].mean(), rel=1e-5)
        assert at.influence_size.sel(distance=2) == pytest.approx(abs(influence[steps == 2]).mean(), rel=1e-5)


def test_several_sets_of_sites_are_refused():
    with pytest.raises(slsweep.InputError, match="select one size"):
        spectra(stores.cycles())
