import networkx as nx
import numpy as np
import pytest
from scipy import linalg, sparse

from slsweep import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, exact
from slsweep.measure import localization
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.localization.posteriors import Effort, advance_posteriors
from slsweep.measurements.localization.response import weakly_coupled
from slsweep.models import generate
from slsweep.schema.variables import Status
from slsweep.schemes import make_scheme


def measured(model, seed, effort, **keys):
    settings = Covariance(**{"method": "sampled", "precision": 0.03, "matrices": False} | keys)
    while not (estimates := advance_posteriors(effort, [model], settings, np.random.SeedSequence(seed))):
        pass
    return estimates[0]


def side_by_side(parts):
    """One large model whose covariance is known, and that covariance and η."""
    couplings = sparse.block_diag([part.beta * part.network.csr for part in parts], format="csr")
    whole = Ising(couplings, 1.0, np.concatenate([part.beta * part.field for part in parts]))
    moments = [exact.moments(part) for part in parts]
    return whole, linalg.block_diag(*(each.covariance for each in moments)), max(each.eta for each in moments)


@pytest.mark.parametrize("copies", [1, 6, 20])
@pytest.mark.parametrize("tilt", [0.3, 15])
def test_the_response_brackets_the_exact_norm_and_eta(copies, tilt):
    rng, effort = np.random.default_rng(copies), Effort()
    graphs = generate("square", 4), SherringtonKirkpatrick(16, 1, seed=1).network
    parts = [Ising(graphs[k % 2], 0.28 * (1 + k % 2), rng.normal(0, tilt, 16)) for k in range(copies)]
    model, covariance, eta = side_by_side(parts)
    runs = [measured(model, seed, effort, matrices=not seed) for seed in range(8)]
    assert not effort.draws
    np.testing.assert_allclose(runs[0].covariance, covariance, atol=0.08)
    rows, norm = np.array([found.values for found in runs]), np.linalg.eigvalsh(covariance)[-1]
    mean, error = type(runs[0].values)(*rows.mean(axis=0)), type(runs[0].values)(*rows.std(axis=0) * 4 / np.sqrt(7))
    assert mean.norm_below - error.norm_below < norm < mean.norm_above + error.norm_above
    assert mean.eta_below - error.eta_below < eta < mean.eta_above + error.eta_above
    assert mean.norm_above - mean.norm_below < 0.03 * norm
    assert mean.eta_above - mean.eta_below < 0.03 * (1 + eta)
    assert abs(mean.variance - covariance.trace()) < error.variance


@pytest.mark.parametrize(
    "parts",
    [
        [Ising(nx.star_graph(12), 0.25, 12.0)],
        [Ising(nx.barabasi_albert_graph(14, 2, 1), 0.2, 20.0)],
        [Ising(-nx.to_numpy_array(nx.cycle_graph(8)), 0.4, 10.0)],
        [Ising(nx.connected_caveman_graph(3, 4), 0.45, 8.0)] * 17,
    ],
)
def test_the_correlations_of_sites_that_never_flip_are_found(parts):
    model, covariance, eta = side_by_side(parts)
    found = localization(model, seed=0, progress=[0], method="sampled", confidence=0.999).squeeze()
    for name, true in ("path_eta", eta), ("path_cov_norm", np.linalg.eigvalsh(covariance)[-1]):
        assert found[f"{name}_lower"] <= true <= found[f"{name}_upper"]
        assert float(found[name]) == pytest.approx(true, rel=0.05)


@pytest.mark.parametrize(
    ("weak", "strong"),
    [
        (Ising(generate("square", 16), 0.33), Ising(generate("square", 16), 0.36, 2.0)),
        (CurieWeiss(100, 0.95), CurieWeiss(100, 1.1, 0.5)),
        (SherringtonKirkpatrick(200, 0.8, seed=1), SherringtonKirkpatrick(200, 1.2, seed=1)),
        (Ising(generate("path", 30), 0.6), Ising(generate("path", 30), 3.0, 1.0)),
    ],
)
def test_a_model_that_could_hide_a_phase_or_a_bound_pair_is_not_weakly_coupled(weak, strong):
    assert weakly_coupled(weak)
    assert not weakly_coupled(strong)


def test_posteriors_that_share_their_chains_keep_their_own_values():
    rng, settings = np.random.default_rng(0), Covariance(method="sampled", precision=0.05, matrices=False)
    models = [Ising(generate("cycle", 5 + k), 0.3, rng.normal(0, 3, 5 + k)) for k in range(10)]
    estimates = advance_posteriors(
        Effort(), [*models, Ising(generate("cycle", 5), 3.0)], settings, np.random.SeedSequence(1)
    )
    for model, found in zip(models, estimates, strict=True):
        true = exact.moments(model)
        np.testing.assert_allclose(found.mean, true.mean, atol=0.08)
        assert (found.values.norm_above, found.values.eta_above) == pytest.approx((true.cov_norm, true.eta), abs=0.06)


def test_a_precision_beyond_the_budget_is_partial():
    model = Ising(generate("random_regular", 300, degree=3, seed=1), 0.4, 0.01)
    assert measured(model, 1, Effort(), precision=0.001, max_sweeps=700).status == Status.PARTIAL


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *((CurieWeiss(40, beta, 0.1), name) for beta in (0.7, 300) for name in ("gaussian", "coordinate", "field")),
        *((SherringtonKirkpatrick(7, beta, 0.1, seed=1), "isotropic") for beta in (0.7, 300, 1e7)),
        (Hardcore(generate("cycle", 7), 1e12), "coordinate"),
        (Hardcore(generate("cycle", 7), 0.0), "field"),
    ],
)
def test_posteriors_solved_together_are_those_solved_alone(model, name):
    scheme, rng = make_scheme(name, model), np.random.default_rng(0)
    for observation in scheme.observe(scheme.draw(6, rng), [0, 0.2, 0.9, 0.999], rng):
        for path, (_, norm, eta) in enumerate(scheme.summaries(observation)):
            posterior = scheme.posterior(observation, path)[0]
            alone = exact.moments(posterior).values if posterior else {"cov_norm": 0, "eta": 0}
            assert norm == pytest.approx(alone["cov_norm"], rel=1e-7, abs=1e-290)
            assert eta == pytest.approx(alone["eta"], rel=1e-7, abs=1e-9)
