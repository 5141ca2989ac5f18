"""`free_energy`: log Z and the entropy against exact values, and the points that they withhold or settle."""

import networkx as nx
import numpy as np
import pytest
from scipy.special import entr

import slsweep
from slsweep import Hardcore, Ising, SherringtonKirkpatrick, generate, measure
from slsweep.measurements.equilibrium.free_energy import LogPartition, with_free_energy
from slsweep.measurements.equilibrium.phases import PhaseAverages
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.protocol import Result, complete
from slsweep.schema.variables import Status
from tests.calibration import assert_covers

FUGACITIES = np.linspace(0, 4, 12)
MODELS = {
    "field": (Ising(generate("square", 4), 0.6, field=0.1), "auto"),
    "infinite temperature": (Ising(generate("cycle", 8), 0.0, field=0.3), "auto"),
    "0/1 variables": (Ising.from_terms(generate("cycle", 10), 1.5, np.linspace(-1, 1, 10), 2.0, binary=True), "auto"),
    "tempered glass": (SherringtonKirkpatrick(12, beta=3.0, field=0.1, seed=1), "tempering"),
    "hardcore": (Hardcore(generate("cycle", 13), 5.0), "auto"),
    "tempered hardcore": (Hardcore(generate("cycle", 13), 5.0), "tempering"),
    "empty": (Hardcore(generate("cycle", 8), 0.0), "auto"),
    "site fugacities": (Hardcore(generate("cycle", 12), FUGACITIES), "auto"),
}


@pytest.mark.parametrize("name", MODELS)
def test_exact_and_sampled_entropies_are_that_of_the_law(name):
    model, sampler = MODELS[name]
    exact = measure.equilibrium(model)
    entropy = entr(slsweep.exact.probabilities(model)).sum() / model.n
    assert exact.entropy == pytest.approx(entropy, abs=1e-12)
    eliminated = measure.equilibrium(model, method="exact", observables={"pair": lambda x, y: x[:, 0] * y[:, 0]})
    assert eliminated.entropy == pytest.approx(entropy, abs=1e-9)
    found = measure.equilibrium(model, method="sampled", sampler=sampler, free_energy=True, seed=1)
    assert found.equilibrium_status == Status.CONVERGED
    for variable in ("log_partition", "entropy"):
        assert abs(found[variable] - exact[variable]) <= 5 * found[f"{variable}_err"] + 1e-14 < 0.03


def test_the_cost_includes_the_path():
    model, _ = MODELS["field"]
    plain, weighed = (measure.equilibrium(model, method="sampled", free_energy=on, seed=1) for on in (False, True))
    assert weighed.energy == plain.energy
    assert weighed.site_updates > 1.2 * plain.site_updates


def test_ladders_of_many_instances_cover_and_turning_the_key_on_refines_a_store(tmp_path):
    model = {"family": "sk", "size": 10, "beta": [0.0, 1.0, 2.0]}

    def run(name, **keys):
        sweep = {"instances": 40, "model": model, "equilibrium": keys}
        return slsweep.run(sweep, tmp_path / name, workers=0, report=False).load()

    exact = run("exact")
    assert run("sampled", method="sampled", ess=200).log_partition.isnull().all()
    found = run("sampled", method="sampled", ess=200, free_energy=True)
    np.testing.assert_allclose(found.entropy.sel(beta=0), np.log(2))
    for name in ("log_partition", "entropy"):
        assert_covers((abs(found[name] - exact[name]) < 2 * found[f"{name}_err"]).sel(beta=2))
    between = slsweep.analysis.reweight(found, beta=2.0)
    np.testing.assert_allclose(between.log_partition, found.log_partition.sel(beta=2))


def planted(beta):
    """The planted ensemble of Hamze and others on 256 sites, whose planted phase wins from about β = 5.2."""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((256, 192))
    rows = normal - normal.mean(axis=0)
    couplings = -rows @ rows.T / 255
    np.fill_diagonal(couplings, 0)
    return Ising(couplings, beta, known_states=np.ones((1, 256)))


def test_a_planted_phase_that_is_far_heavier_gives_the_values_and_a_near_tie_gives_none():
    model = planted(6.5)
    assert measure.equilibrium(model, seed=1, max_sweeps=1000).equilibrium_status == Status.UNCONVERGED
    found = measure.equilibrium(model, seed=1, max_sweeps=2000, free_energy=True, samples=4)
    ground = model.energy(model.known_states)[0]
    assert found.energy == pytest.approx(ground / model.n, abs=1e-3)
    assert found.log_partition * model.n == pytest.approx(np.log(2) - 6.5 * ground, abs=0.5)
    assert (abs(found.equilibrium_spins.mean("site_i")) > 0.95).all()
    tie = measure.equilibrium(planted(5.2), seed=1, max_sweeps=2000, free_energy=True)
    assert tie.equilibrium_status == Status.UNCONVERGED


def test_a_frozen_phase_is_weighed_by_one_of_its_own_states_and_not_by_a_known_one():
    """On a complete graph with the fields ±1/2, the state that follows the fields is stable, and so is all plus."""
    n, beta = 60, 20.0
    fields = np.repeat([0.49, -0.49], n // 2)
    model = Ising((1 - np.eye(n)) / n, beta, field=fields, known_states=np.ones((1, n)))
    found = complete(PhaseAverages(model, Equilibrium(ess=200), "found", weigh=True), np.random.SeedSequence(1))
    assert found.values["log_partition"] == pytest.approx(-beta * model.energy(np.sign(fields)[None])[0] / n, abs=1e-4)


def test_a_point_whose_path_fails_is_weighed_from_the_cold_side(monkeypatch):
    monkeypatch.setattr("slsweep.measurements.equilibrium.weighing._MOST_FILLINGS", 0)
    model = Ising(generate("square", 4), 0.7, field=0.05)
    found = measure.equilibrium(model, method="sampled", free_energy=True, seed=1)
    assert abs(found.log_partition - measure.equilibrium(model).log_partition) < 5 * found.log_partition_err < 0.01


def two_sides(fugacity):
    """Independent sets of a complete bipartite graph lie on one side, so Z is (1 + λ)^90 + (1 + λ)^30 - 1."""
    return Hardcore(nx.complete_bipartite_graph(90, 30), fugacity, known_states=[np.arange(120) >= 90])


def test_turning_the_key_on_retries_an_unconverged_point_and_sets_a_far_lighter_phase_aside(tmp_path):
    def run(**keys):
        keys |= {"method": "sampled", "sampler": "glauber", "max_sweeps": 20_000}
        sweep = {"model": {"function": two_sides, "fugacity": 2.0}, "equilibrium": keys}
        return slsweep.run(sweep, tmp_path / "store", workers=0, report=False).load()

    assert run().equilibrium_status == Status.UNCONVERGED
    found = run(free_energy=True)
    assert abs(found.density - 0.5) < 5 * found.density_err
    assert abs(found.log_partition - 0.75 * np.log(3)) < 5 * found.log_partition_err


@pytest.mark.parametrize(
    ("log_partition", "known", "status"),
    [
        (8.5, None, Status.CONVERGED),
        (7.5, None, Status.UNCONVERGED),  # βE is -8, so the entropy is negative
        (8.5, np.ones((1, 10)), Status.UNCONVERGED),  # that state and its opposite weigh 2·exp(10)
        (np.nan, None, Status.PARTIAL),
    ],
)
def test_an_impossible_weight_withholds_the_point(log_partition, known, status):
    model = Ising(generate("cycle", 10), 1.0, known_states=known)
    sampled = Result(Status.CONVERGED, {"energy": -0.8, "energy_err": 1e-3, "ess": 4000})
    result = with_free_energy(model, sampled, LogPartition(log_partition, 0.01))
    assert result.status == status
    assert ("energy" in result.values) == (status != Status.UNCONVERGED) != ("energy" in result.last)
