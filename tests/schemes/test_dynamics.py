import pickle

import numpy as np
import pytest

import slsweep
from slsweep import CurieWeiss, Hardcore, InputError, Ising, SherringtonKirkpatrick, exact
from slsweep.chains import Chains, glauber, rules
from slsweep.chains.packed import ALL, pack, unpack
from slsweep.chains.starts import named_state, start_bits
from slsweep.dynamics import DynamicsSettings, make_dynamics
from slsweep.models import generate
from tests.oracle import FIVE_SIGMA, differing, irregular, p_value, small_models, weighted

CHAINS = [
    ("gaussian", {}),
    ("gaussian", {"tau": 0.4, "inner_sweeps": 1}),
    ("gaussian", {"tau": 0.4, "inner_sweeps": "exact"}),
    ("restricted_gaussian", {"step": 2.0, "inner_sweeps": 1}),
    ("field", {"theta": 0.6, "inner_sweeps": 1}),
    ("field", {"theta": 0.3, "inner_sweeps": "exact"}),
    ("block", {"block_size": 3}),
    ("swendsen_wang", {}),
]


def models(scale=1.0):
    rng = np.random.default_rng(2)
    triangle = weighted(np.ones((3, 3)), rng.standard_normal)
    ferro = weighted(irregular(6), rng.random)
    signs = np.array([1, -1, -1, 1, 1, -1])
    return small_models(scale) | {
        "triangle": Ising(triangle, 0.5 * scale, [0.3, -0.5, 0.1]),
        "hidden ferromagnet": Ising(ferro * np.outer(signs, signs), 0.8 * scale, rng.normal(size=6) / 3),
        "hardcore path": Hardcore(generate("path", 6), 2.0 * scale),
    }


MODELS = models()


def make(name, model, **settings):
    return make_dynamics(model, DynamicsSettings(dynamics=name, **settings))


def cases(*names):
    found = [(m, d, s) for m in names for d, s in CHAINS if make(d, MODELS[m], **s)]
    return pytest.mark.parametrize(("name", "dynamics", "settings"), found, ids=str)


def run(rule, bits, steps, seed=0):
    chains = Chains.start(bits, np.random.default_rng(seed))
    rule.advance(chains, steps)
    return chains.bits


def draws(model, batches, lanes=64):
    states = exact.draws(model, np.random.default_rng(1), batches * lanes)
    if exact.by_magnetization(model):
        states = np.random.default_rng(2).permuted(states, axis=1)
    return pack(states.reshape(batches, lanes, -1))


@cases(*(name for name in small_models() if name != "degree 9"))
def test_each_dynamics_keeps_the_measure_and_the_wrong_beta_does_not(name, dynamics, settings):
    model, law = MODELS[name], exact.probabilities(MODELS[name])
    rule, wrong = make(dynamics, model, **settings), make(dynamics, models(1.4)[name], **settings)
    bits = draws(model, 40_000 // rule.widths[-1], rule.widths[-1])
    assert p_value(unpack(run(rule, bits, 6), model.values), law) > FIVE_SIGMA
    assert p_value(unpack(run(wrong, bits, 6), model.values), law) < FIVE_SIGMA


@pytest.mark.parametrize(("dynamics", "settings"), [CHAINS[1], CHAINS[3], CHAINS[4]], ids=str)
def test_inner_sweeps_on_dense_couplings_keep_the_measure(dynamics, settings, monkeypatch):
    monkeypatch.setattr(glauber, "rule_for", lambda *_: rules.DenseIsing)
    model = SherringtonKirkpatrick(7, 1.2, 0.2, seed=1)
    ends = run(make(dynamics, model, **settings), draws(model, 600), 6)
    assert p_value(unpack(ends, model.values), exact.probabilities(model)) > FIVE_SIGMA


@cases("triangle", "curie-weiss", "real couplings", "hardcore irregular")
def test_the_chain_follows_its_exact_kernel(name, dynamics, settings):
    model = MODELS[name]
    rule = make(dynamics, model, **settings)
    if rule.transition_seconds == np.inf:
        assert "gaussian" in dynamics
        assert name != "triangle"
        return
    transition = rule.transition()
    flow = transition.stationary[transition.support, None] * transition.matrix
    np.testing.assert_allclose(flow, flow.T, atol=1e-12)
    law = transition.step(transition.step(exact.point_law(named_state(model, "plus"))))
    bits = start_bits(model, "plus", 6000, rule.widths[0], None)
    states = unpack(run(rule, bits, 2), model.values)[np.arange(6000), np.arange(6000) % rule.widths[0]]
    assert p_value(states, law) > FIVE_SIGMA


@pytest.mark.parametrize(
    ("name", "dense", "dynamics", "settings"),
    [
        *(("triangle", dense, *CHAINS[k]) for dense in (False, True) for k in (1, 3, 4)),
        *((name, False, *CHAINS[k]) for name in ("curie-weiss", "hardcore irregular") for k in (4, 6)),
        ("curie-weiss", False, *CHAINS[1]),
        *((name, False, "block", {"block_size": 5}) for name in ("real couplings", "hardcore path")),
    ],
    ids=str,
)
def test_independent_chains_follow_the_exact_kernel(name, dynamics, settings, dense):
    rule = make(dynamics, MODELS[name], **settings)
    transition = rule.transition()
    law = transition.step(transition.step(exact.point_law(named_state(rule.model, "plus"))))
    model = models()[name]
    model.network.is_dense = dense
    sweeps = 2 / rule.steps_per_sweep
    assert p_value(slsweep.sample(model, 6000, sweeps, dynamics, "plus", 1, **settings).values, law) > FIVE_SIGMA


@pytest.mark.parametrize(
    ("name", "dynamics"),
    [
        *((name, "swendsen_wang") for name in ("triangle", "real couplings", "hidden ferromagnet")),
        *((name, "gaussian") for name in ("triangle", "curie-weiss", "ring")),
    ],
)
def test_a_few_chains_follow_the_exact_kernel(name, dynamics):
    ring = Ising(weighted(generate("cycle", 4).dense, np.random.default_rng(3).standard_normal), 0.4, 0.3)
    model = MODELS.get(name, ring)
    rule = make(dynamics, model)
    chains = Chains.start(start_bits(model, "plus", 2000, 64, None), np.random.default_rng(0), live=3)
    rule.for_sample(3, share_sites=False).advance(chains, 2)
    transition = rule.transition()
    law = transition.step(transition.step(exact.point_law(named_state(model, "plus"))))
    assert p_value(unpack(chains.bits, model.values, 3), law) > FIVE_SIGMA


def test_one_cluster_chain_has_the_energy_of_the_critical_torus():
    model = Ising(generate("square", 64), np.arcsinh(1) / 2)
    states = [slsweep.sample(model, 1, 60, "swendsen_wang", "plus", seed)[0] for seed in range(64)]
    energies = model.energy(np.array(states)) / model.n
    assert abs(energies.mean() + 1.423938389833011) < 4 * energies.std() / 8


@cases("hidden ferromagnet", "hardcore path", "curie-weiss", "hardcore irregular")
def test_the_bounding_pair_encloses_a_true_chain_and_meets(name, dynamics, settings):
    model = MODELS[name]
    rule = make(dynamics, model, **settings)
    bounding, lanes = rule.bounding(), rule.widths[0]
    if bounding is None:
        assert dynamics == "swendsen_wang" or model.monotone_signs is None
        return
    extremes = np.zeros((300, 2 * model.n, lanes // 64), np.uint64)
    extremes[:, model.n :] = ALL
    low, high = np.split(run(bounding, extremes, 2), 2, axis=1)
    assert not (low & ~high).any()
    assert differing(low, high).any()
    for start in ("plus", "minus"):
        true = unpack(run(rule, start_bits(model, start, 300, lanes, None), 2, seed=1), (0, 1)).mean(axis=(0, 1))
        assert (unpack(low, (0, 1)).mean(axis=(0, 1)) < true + 0.12).all()
        assert (unpack(high, (0, 1)).mean(axis=(0, 1)) > true - 0.12).all()
    low, high = np.split(run(bounding, extremes[:60], 400), 2, axis=1)
    assert not differing(low, high).any()
    assert p_value(unpack(low, model.values), exact.probabilities(model)) > FIVE_SIGMA


@cases("real couplings", "signs and a field", "hardcore irregular")
def test_coupled_halves_are_true_chains_that_stay_together(name, dynamics, settings):
    model = MODELS[name]
    rule = make(dynamics, model, **settings)
    if dynamics == "swendsen_wang":
        assert rule.coupled() is None
        return
    first = draws(model, 200, rule.widths[0])
    second = np.concatenate([first[:100], first[:100]])
    x, y = np.split(run(rule.coupled(), np.concatenate([first, second], axis=1), 3), 2, axis=1)
    assert not differing(x[:100], y[:100]).any()
    assert differing(x[100:], y[100:]).any()
    assert p_value(unpack(y[100:], model.values), exact.probabilities(model)) > FIVE_SIGMA


@pytest.mark.parametrize(("dynamics", "settings"), [CHAINS[k] for k in (0, 1, 3, 4, 6, 7)], ids=str)
def test_a_pickled_chain_goes_on_as_it_would_have(dynamics, settings):
    model = SherringtonKirkpatrick(40, 0.7, 0.1, seed=1)
    rule, rng = make(dynamics, model, **settings), np.random.default_rng(0)
    chains = Chains.start(start_bits(model, "random", 2, 64, rng), rng)
    rule.advance(chains, 3)
    copy = pickle.loads(pickle.dumps(chains))
    rule.advance(chains, 3)
    make(dynamics, model, **settings).advance(copy, 3)
    np.testing.assert_array_equal(chains.bits, copy.bits)


@pytest.mark.parametrize("dynamics", ["swendsen_wang", "gaussian", "block"])
def test_the_critical_torus_has_its_exact_energy(dynamics):
    model = Ising(generate("square", 16), 0.5 * np.log(1 + np.sqrt(2)))
    start = slsweep.sample(model, 1000, 40, "swendsen_wang", seed=1)
    energy = model.energy(slsweep.sample(model, 1000, 20, dynamics, start, seed=2).values) / model.n
    assert abs(energy.mean() + 1.453064852813477) < 5 * energy.std() / np.sqrt(1000)


@pytest.mark.parametrize(("dynamics", "settings"), CHAINS, ids=str)
@pytest.mark.parametrize("beta", [0.0, 1e-300, 1000.0])
def test_extreme_temperatures_keep_the_measure(dynamics, settings, beta):
    model = Ising(generate("cycle", 3, couplings="antiferro"), beta)
    ends = run(make(dynamics, model, **settings), draws(model, 100), 3)
    assert p_value(unpack(ends, model.values), exact.probabilities(model)) > FIVE_SIGMA


@pytest.mark.parametrize("fugacity", [0.0, 1e-12, 1e12])
@pytest.mark.parametrize(("dynamics", "settings"), CHAINS[4:7], ids=str)
def test_extreme_fugacities_keep_the_measure(dynamics, settings, fugacity):
    model = Hardcore(generate("cycle", 5), fugacity)
    ends = run(make(dynamics, model, **settings), draws(model, 50, 128), 3)
    assert p_value(unpack(ends, model.values), exact.probabilities(model)) > FIVE_SIGMA


def test_costs_are_in_site_updates():
    model = Ising(generate("square", 5), 0.3)
    costs = {name: make(name, model).step_cost for name in ("gaussian", "field", "block", "swendsen_wang")}
    assert costs == {"gaussian": 25, "field": 100, "block": 25, "swendsen_wang": 25}
    assert make("gaussian", model, tau=0.5, inner_sweeps=2).step_cost == 50
    assert make("block", model).steps_per_sweep == 25 / 4


def test_curie_weiss_needs_no_matrix():
    model = CurieWeiss(100_000, 1.5)
    for dynamics in ("gaussian", "block", "swendsen_wang"):
        ends = slsweep.sample(model, 2, 12, dynamics, "plus", seed=1)
        np.testing.assert_allclose(abs(ends.mean("site")), 0.8586, atol=0.015)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (MODELS["hardcore path"], {"dynamics": "gaussian"}, "does not apply to the hardcore"),
        (MODELS["hardcore path"], {"dynamics": "swendsen_wang"}, "does not apply to the hardcore"),
        (CurieWeiss(50, 1), {"dynamics": "field", "inner_sweeps": "exact"}, "up to 16 sites"),
        (CurieWeiss(50, 1), {"dynamics": "block", "block_size": 17}, "up to 16 sites"),
        (CurieWeiss(50, 1), {"dynamics": "gaussian", "tau": 0}, "tau"),
        (CurieWeiss(50, 1), {"dynamics": "field", "tau": 0.5}, "no setting of the field"),
    ],
)
def test_bad_requests_are_refused(model, settings, message):
    with pytest.raises(InputError, match=message):
        slsweep.sample(model, **settings)
