"""The GPU against exact laws and against the CPU. These tests need a card, and are skipped without one."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import slsweep
from slsweep import Hardcore, Ising, exact, generate
from slsweep.chains.starts import named_state
from slsweep.devices import count_gpus
from tests.oracle import FIVE_SIGMA, p_value, small_models, weighted

try:
    count_gpus()
except slsweep.InputError as error:
    pytest.skip(str(error), allow_module_level=True)

NAMES = [name for name in small_models() if name != "real couplings"]
CHAINS = {"glauber": {}, "shared": {"share_sites": True}, "scan": {"dynamics": "scan"}}


def on_card(model, chains, sweeps, kind, **keys):
    return slsweep.sample(model, chains, sweeps, seed=1, device="gpu", **CHAINS[kind], **keys)


def law_after_scans(model, start, sweeps):
    numbers = np.arange(2**model.n)
    states = np.where(numbers[:, None] >> np.arange(model.n) & 1, model.values[1], model.values[0]).astype(np.int8)
    up, law = model.conditional(states), exact.point_law(start)
    for site in list(range(model.n)) * sweeps:
        law = (law + law[numbers ^ 1 << site]) * np.where(numbers >> site & 1, up[:, site], 1 - up[:, site])
    return law


@pytest.mark.parametrize("kind", CHAINS)
@pytest.mark.parametrize("name", NAMES)
def test_the_stationary_law_is_exact_and_the_wrong_beta_fails(name, kind):
    law = exact.probabilities(small_models()[name])
    assert p_value(on_card(small_models()[name], 1_000_000, 300, kind), law) > FIVE_SIGMA
    assert p_value(on_card(small_models(1.05)[name], 1_000_000, 300, kind), law) < FIVE_SIGMA


@pytest.mark.parametrize("kind", CHAINS)
@pytest.mark.parametrize("name", NAMES)
def test_the_law_after_a_few_steps_is_exact_and_the_wrong_beta_fails(name, kind):
    model = small_models()[name]
    start = named_state(model, "plus")
    law = law_after_scans(model, start, 2) if kind == "scan" else exact.glauber_law(model, exact.point_law(start), 6)

    def one_chain_a_batch(model):
        sweeps, chains = 2 if kind == "scan" else 6 / model.n, 12_000 * 2048 if kind == "shared" else 200_000
        states = on_card(model, chains, sweeps, kind, start="plus")
        firsts = np.flatnonzero(np.diff(states.batch, prepend=-1))
        return states.values[firsts + np.arange(firsts.size) % (chains // firsts.size)]

    assert p_value(one_chain_a_batch(model), law) > FIVE_SIGMA
    assert p_value(one_chain_a_batch(small_models(1.6)[name]), law) < FIVE_SIGMA


@pytest.mark.parametrize("kind", CHAINS)
def test_rare_moves_keep_their_rate(kind):
    states = on_card(Ising(generate("path", 64), 1e-9, 6e9), 2_000_000, 40, kind).values
    assert stats.binomtest(int((states < 0).sum()), states.size, 1 / (1 + np.exp(12))).pvalue > FIVE_SIGMA


def signs_of_degree_20():
    rng = np.random.default_rng(0)
    return weighted(generate("erdos_renyi", 60, degree=18.0, seed=1).dense, lambda shape: rng.choice([-1, 1], shape))


@pytest.mark.parametrize("kind", ["glauber", "scan"])
@pytest.mark.parametrize(
    "model",
    [
        Ising(generate("square", 33), 0.42),
        Ising(generate("cubic", 7, couplings="bimodal", boundary="open", seed=1), 0.6, 0.3),
        Ising(signs_of_degree_20(), 0.2, 0.1),
        Hardcore(generate("erdos_renyi", 500, degree=5.0, seed=1), 2.0),
    ],
    ids=["torus", "open glass", "degree 18", "hardcore"],
)
def test_a_quench_agrees_with_the_cpu_site_by_site(model, kind):
    gpu = on_card(model, 20_001, 3, kind, start="plus").values
    cpu = slsweep.sample(model, 20_001, 3, start="plus", seed=2, **CHAINS[kind]).values
    error = np.sqrt((gpu.var(axis=0) + cpu.var(axis=0)) / len(gpu)) + 1e-4
    assert (abs(gpu.mean(axis=0) - cpu.mean(axis=0)) < 5.5 * error).all()
    assert stats.ttest_ind(model.energy(gpu), model.energy(cpu)).pvalue > FIVE_SIGMA


def test_a_seed_repeats_and_given_starts_are_kept():
    model = Ising(generate("square", 20), 0.4)
    for kind in CHAINS:
        first = on_card(model, 1000, 5, kind)
        xr.testing.assert_identical(first, on_card(model, 1000, 5, kind))
        assert (on_card(model, 1000, 0, kind, start=first.values) == first).all()


def run(tmp_path, name, model, instances, device, workers=0, **keys):
    sweep = {"instances": instances, "device": device, "model": model, "equilibrium": keys}
    ds = slsweep.run(sweep, out=tmp_path / f"{name}.zarr", workers=workers, report=False).load()
    assert ds.order2.notnull().any()
    return ds


GLASS = {"family": "ising", "couplings": "bimodal"}
STUDIES = {
    "cubic glass": (GLASS | {"graph": "cubic", "size": [4, 5], "temperature": [1.0, 1.3, 1.6]}, 48),
    "long ladder": (GLASS | {"graph": "square", "size": 14, "beta": {"start": 0.1, "stop": 1, "num": 20}}, 16),
    "irregular in a field": (GLASS | {"graph": "erdos_renyi", "degree": 3.0, "size": 60, "field": 0.3, "beta": 1}, 32),
    "hardcore": ({"family": "hardcore", "graph": "random_bipartite", "degree": 3, "size": 64, "fugacity": [1, 6]}, 32),
    "one ferromagnet": ({"family": "ising", "graph": "square", "size": [8, 16], "beta": [0.3, 0.44, 0.5]}, 1),
    "hard hexagons": ({"family": "hardcore", "graph": "triangular", "size": 9, "fugacity": [2, 8, 12]}, 1),
}


@pytest.mark.parametrize("name", STUDIES)
def test_averages_agree_with_the_cpu_within_errors(name, tmp_path):
    gpu, cpu = (run(tmp_path, device, *STUDIES[name], device, method="sampled") for device in ("gpu", "cpu"))
    compared = [v for v in gpu.data_vars if f"{v}_err" in gpu]
    compared = [v for v in compared if cpu[v].notnull().all() and gpu[v].dims == gpu.order2.dims]
    assert {"order2", "binder", "susceptibility"} <= set(compared)
    for variable in compared:
        distances = (gpu[variable] - cpu[variable]) / (np.hypot(gpu[f"{variable}_err"], cpu[f"{variable}_err"]) + 1e-12)
        assert (abs(distances.values) < 6).all(), variable
        if "instance" in distances.dims:
            assert (abs(distances.mean("instance").values) < 5 / gpu.instance.size**0.5).all(), variable


def test_a_ray_actor_reserves_the_card_and_gives_the_same_bits(tmp_path):
    study = STUDIES["cubic glass"]
    xr.testing.assert_equal(run(tmp_path, "ray", *study, "gpu", workers=2), run(tmp_path, "own", *study, "gpu"))


def test_what_the_card_does_not_serve_is_refused(tmp_path):
    with pytest.raises(slsweep.InputError, match="couplings have one size"):
        slsweep.sample(small_models()["real couplings"], device="gpu")
    with pytest.raises(slsweep.InputError, match="swendsen_wang"):
        slsweep.sample(small_models()["odd torus"], dynamics="swendsen_wang", device="gpu")
    with pytest.raises(slsweep.InputError, match="couplings have one size"):
        run(tmp_path, "sk", {"family": "sk", "size": 64, "beta": 1}, 16, "gpu")
    assert not (tmp_path / "sk.zarr").exists()
