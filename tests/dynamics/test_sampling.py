import networkx as nx
import numpy as np
import pytest
from scipy import stats

import slsweep
import slsweep.sweep
from slsweep import Hardcore, InputError, Ising, exact
from slsweep.dynamics import DYNAMICS
from slsweep.models import generate
from tests.dynamics.own_chains import metropolis, shared_sites
from tests.oracle import FIVE_SIGMA, p_value, small_models

TORUS = generate("square", 9)
LARGE = {
    "sliced": Ising(TORUS, 0.3),
    "real": Ising(generate("square", 9, couplings="gaussian", seed=1), 0.3),
    "dense": slsweep.SherringtonKirkpatrick(81, 0.5, seed=1),
    "hardcore": Hardcore(TORUS, 1.0),
}


@pytest.mark.parametrize("chains", [1, 2, 3, 65, 200, 1100])
@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("share_sites", [False, True])
def test_any_number_of_chains_all_move_and_differ(name, chains, share_sites):
    model = LARGE[name]
    states = slsweep.sample(model, chains=chains, sweeps=20, start="minus", seed=1, share_sites=share_sites)
    assert (states.dims, states.shape, states.dtype) == (("chain", "site"), (chains, 81), np.int8)
    assert set(np.unique(states)) == set(model.values)
    assert len(np.unique(states.values, axis=0)) == chains
    assert (states != model.values[0]).any("site").all()


def test_samples_follow_the_model():
    model = small_models()["irregular, site fields"]
    states = slsweep.sample(model, chains=50_000, sweeps=100, seed=1)
    assert p_value(states.values, exact.probabilities(model)) > FIVE_SIGMA


def test_the_batch_coordinate_names_the_chains_that_shared_their_sites():
    free = Ising(np.zeros((50, 50)), 1000.0, 1.0)
    states = slsweep.sample(free, chains=1100, sweeps=0.5, start="minus", seed=1, share_sites=True)
    _, visited = np.unique(states.values, axis=0, return_inverse=True)
    assert len(set(zip(visited, states.batch.values, strict=True))) == len(set(visited)) == 3


@pytest.mark.parametrize(
    ("dynamics", "settings"),
    [
        *((name, {}) for name in DYNAMICS if name != "restricted_gaussian"),
        ("restricted_gaussian", {"step": 100}),
        ("gaussian", {"tau": 0.5}),
        (metropolis, {}),
        (shared_sites, {}),
    ],
    ids=lambda given: getattr(given, "__name__", str(given)),
)
def test_error_bars_over_the_chains_hold_before_equilibrium(dynamics, settings):
    """The means of whole calls must scatter as their error bars say. With shared sites they scatter much more."""
    model = Ising(generate("cycle", 10), 0.3)
    if "inner_sweeps" in getattr(DYNAMICS.get(dynamics), "keys", ()):
        settings = settings | {"inner_sweeps": 1}

    def same_means(share_sites):
        keys = {"start": "plus", "share_sites": share_sites, **settings}
        runs = [slsweep.sample(model, 60, 1, dynamics, seed=seed, **keys) for seed in range(20)]
        shared = len(set(runs[0].batch.values)) < 60
        return shared, stats.f_oneway(*(run.values[:, :3].sum(axis=1) for run in runs)).pvalue > 1e-4

    assert same_means(False) == (False, True)
    shared, same = same_means(True)
    assert same != shared


def test_the_seed_decides_and_the_callers_stream_is_untouched():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (slsweep.sample(LARGE["sliced"], 10, 5, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_chains_go_on_from_given_states_matched_by_label():
    model = Hardcore(nx.path_graph("dcba"), 2.0)
    states = slsweep.sample(model, chains=700, sweeps=5, seed=1)
    assert states.site.values.tolist() == model.labels.tolist()
    assert slsweep.sample(model, chains=700, sweeps=0, start=states.isel(site=[2, 0, 3, 1]).T).equals(states)


def test_two_spins_correlate_by_tanh():
    states = slsweep.sample(Ising([[0, -0.7], [-0.7, 0]], 0.9), chains=100_000, sweeps=40, seed=1)
    assert states.prod("site").mean() == pytest.approx(np.tanh(-0.63), abs=5 / np.sqrt(100_000))


@pytest.mark.parametrize(("fugacity", "density"), [(0, 0), (1e-12, 0), (1e12, 1)])
def test_extreme_fugacities(fugacity, density):
    assert slsweep.sample(Hardcore(np.zeros((5, 5)), fugacity), sweeps=50, seed=1).mean() == density


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"chains": 0}, "chains"),
        ({"sweeps": -1}, "sweeps"),
        ({"seed": -1}, "seed"),
        ({"share_sites": 3}, "share_sites"),
        ({"dynamics": ["glauber", "scan"]}, "one value"),
        ({"dynamics": "kawasaki"}, "dynamics"),
        ({"theta": 0.5}, "theta is no setting"),
        ({"thta": 0.5}, "did you mean 'theta'"),
        ({"start": "hot"}, "start"),
        ({"start": [0, 1]}, "shape"),
        ({"start": [-1] * 81}, "values 0 and 1"),
        ({"start": [1] * 81}, "neighbouring"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        slsweep.sample(LARGE["hardcore"], **arguments)


def test_only_its_own_settings_enter_the_seed_of_a_dynamics():
    def seed(dynamics, **keys):
        model = {"family": "ising", "graph": "cycle", "size": 6, "beta": 0.3}
        sweep = slsweep.sweep.load({"model": model, "mixing": {"dynamics": ["glauber", "field"], **keys}})
        variant = sweep.sections["mixing"].variant(dynamics=dynamics, **keys)
        assert set(variant.identity()) == {"dynamics", *DYNAMICS[dynamics].keys}
        return sweep.seed_of(next(sweep.points()), variant).generate_state(2).tolist()

    assert seed("glauber") == seed("glauber", theta=0.2)
    assert seed("field") == seed("field", tau=0.2) != seed("field", theta=0.2)
