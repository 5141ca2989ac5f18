import pickle

import numpy as np
import pytest
from scipy import stats

from slsweep import Hardcore, Ising, exact, generate
from slsweep.chains import Chains, Glauber, glauber, rules
from slsweep.chains.packed import ALL, pack, unpack
from slsweep.chains.starts import named_state, start_bits
from tests.oracle import FIVE_SIGMA, differing, p_value, small_models, weighted

MODELS = small_models()
CASES = [
    *((name, None, 512) for name in MODELS),
    ("irregular, site fields", None, 128),
    ("hardcore irregular", None, 128),
    ("signs and a field", rules.SparseIsing, 64),
    ("real couplings", rules.DenseIsing, 64),
    ("degree 9", rules.DenseIsing, 128),
    ("real couplings", rules.FewWeighted, 64),
    ("real couplings", rules.FewDense, 64),
    ("irregular, site fields", rules.FewCounted, 64),
    ("signs and a field", rules.FewCounted, 64),
    ("hardcore irregular", rules.FewCounted, 64),
]


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0]}-{getattr(case[1], '__name__', 'auto')}-{case[2]}")
def case(request, monkeypatch):
    name, rule, lanes = request.param
    if rule:
        monkeypatch.setattr(glauber, "rule_for", lambda *_: rule)
    return name, lanes, 2 if rule in (rules.FewWeighted, rules.FewDense, rules.FewCounted) else lanes


def run(model, start, batches, lanes, live, steps):
    rng = np.random.default_rng(0)
    chains = Chains.start(start_bits(model, start, batches, lanes, rng), rng, live)
    Glauber(model).advance(chains, steps)
    return unpack(chains.bits, model.values)[:, :live]


def test_the_stationary_law_is_exact_and_the_wrong_beta_fails(case):
    name, lanes, live = case
    model, law = MODELS[name], exact.probabilities(MODELS[name])
    batches = (12_000 if live == 2 else 100_000) // live
    assert p_value(run(model, "random", batches, lanes, live, 150 * model.n), law) > FIVE_SIGMA
    wrong = small_models(scale=1.2)[name]
    assert p_value(run(wrong, "random", batches, lanes, live, 150 * model.n), law) < FIVE_SIGMA


def test_the_law_after_a_few_steps_is_exact_and_the_wrong_beta_fails(case):
    name, lanes, live = case
    model = MODELS[name]
    law = exact.glauber_law(model, exact.point_law(named_state(model, "plus")), 6)

    def one_chain_a_batch(model):
        states = run(model, "plus", 12_000, lanes, live, 6)
        return states[np.arange(12_000), np.arange(12_000) % live]

    assert p_value(one_chain_a_batch(model), law) > FIVE_SIGMA
    assert p_value(one_chain_a_batch(small_models(scale=1.6)[name]), law) < FIVE_SIGMA


@pytest.mark.parametrize("name", ["signs and a field", "real couplings", "curie-weiss", "hardcore torus"])
def test_ordered_scans_and_ladders_keep_each_level_stationary(name):
    model, cold = MODELS[name], small_models(scale=1.5)[name]
    rng = np.random.default_rng(0)
    chains = Chains.start(start_bits(model, "random", 200, 512, rng), rng)
    Glauber(model, levels=[glauber.level_of(model), glauber.level_of(cold)] * 100).scan(chains, 300)
    states = unpack(chains.bits, model.values)
    assert p_value(states[0::2], exact.probabilities(model)) > FIVE_SIGMA
    assert p_value(states[1::2], exact.probabilities(cold)) > FIVE_SIGMA


@pytest.mark.parametrize("rule", [rules.SlicedIsing, rules.SparseIsing, rules.DenseIsing])
@pytest.mark.parametrize("side", [-1, 1])
def test_rare_moves_keep_their_rate(rule, side, monkeypatch):
    """A chance of 6e-6 lies past the first pass of digits, and inside one cell of the 16-bit screen."""
    monkeypatch.setattr(glauber, "rule_for", lambda *_: rule)
    model = Ising(np.kron(np.eye(32), [[0, 1e-9], [1e-9, 0]]), 1.0, 6.0 * side)
    rng, dynamics, against = np.random.default_rng(0), Glauber(model), 0
    chains = Chains.start(np.zeros((40, 64, 8), np.uint64), rng)
    for _ in range(60):
        dynamics.scan(chains, 1)
        against += int(np.bitwise_count(chains.bits if side < 0 else ~chains.bits).sum())
    assert stats.binomtest(against, 60 * 64 * chains.bits.size, 1 / (1 + np.exp(12))).pvalue > FIVE_SIGMA


@pytest.mark.parametrize("n", [2**15 - 1, 2**15])
def test_one_chain_reads_every_neighbour_of_a_long_path(n):
    model, rng = Ising(generate("path", n, couplings="bimodal", seed=1), 1000.0, 0.5), np.random.default_rng(0)
    chains = Chains.start(start_bits(model, "random", 1, 64, rng), rng, 1)
    before, sites = unpack(chains.bits, model.values)[0, 0], np.arange(n - 1, -1, -2, dtype=np.uint32)
    Glauber(model, chains=1).rule.update(chains, slice(None), sites[None])
    assert (unpack(chains.bits, model.values)[0, 0] == np.sign(model.couplings @ before + 0.5))[sites].all()


def test_couplings_too_small_for_single_precision_keep_their_law():
    model = MODELS["real couplings"]
    tiny = Ising(model.couplings * 1e-42, model.beta * 1e42, model.field * 1e-42)
    assert p_value(run(tiny, "random", 300, 64, 64, 100 * model.n), exact.probabilities(model)) > FIVE_SIGMA


def test_pooled_digits_leave_successive_draws_independent():
    """With a chance of 2⁻⁹ a win needs pooled digits, so reusing them would make wins in one lane cluster."""
    model = Hardcore(np.zeros((64, 64)), 1 / 511)
    chains = Chains.start(np.zeros((4000, 64, 8), np.uint64), np.random.default_rng(0))
    Glauber(model).scan(chains, 1)
    wins = np.bincount(np.minimum(unpack(chains.bits, (0, 1)).sum(axis=-1), 4).ravel())
    law = np.append(stats.binom.pmf(range(4), 64, 2.0**-9), stats.binom.sf(3, 64, 2.0**-9))
    assert stats.chisquare(wins, law * wins.sum()).pvalue > FIVE_SIGMA


@pytest.mark.parametrize("degree", [4, 5, 8, 16, 17, 33, 70])
def test_a_hub_of_any_degree_sees_its_exact_field(degree):
    rng = np.random.default_rng(degree)
    couplings = np.zeros((degree + 1, degree + 1))
    couplings[0, 1:] = couplings[1:, 0] = rng.choice([-1, 1], degree)
    model = Ising(couplings, 1000.0, 0.5)
    chance = np.linspace(0, 1, 512)[:, None]
    states = np.where(rng.random((512, degree + 1)) < chance, 1, -1) * np.append(1, couplings[0, 1:])
    chains = Chains.start(pack(states[None]), rng)
    Glauber(model).rule.update(chains, slice(None), np.zeros((1, 1), np.uint32))
    assert (unpack(chains.bits, model.values)[0, :, 0] == np.sign(states @ couplings[0] + 0.5)).all()


@pytest.mark.parametrize("pairing", [None, "coupled"])
@pytest.mark.parametrize("field", [0.0, 0.3])
@pytest.mark.parametrize("degree", range(1, 10))
def test_a_hub_rises_with_its_exact_chance_at_every_count(degree, field, pairing):
    rng = np.random.default_rng(degree)
    couplings = np.zeros((degree + 1, degree + 1))
    couplings[0, 1:] = couplings[1:, 0] = rng.choice([-1, 1], degree)
    model = Ising(couplings, 0.2, field)
    states = rng.choice([-1, 1], (1600, 128, 2 if pairing else 1, degree + 1))
    chains = Chains.start(pack(states.reshape(1600, 128, -1)), rng)
    Glauber(model, pairing).rule.update(chains, slice(None), np.zeros((1, 1), np.uint32))
    risen, pull = unpack(chains.bits, (0, 1))[..., :: degree + 1], states @ couplings[0]
    assert (np.diff(risen) * np.diff(pull) >= 0).all()
    risen, pull = risen[..., -1], pull[..., -1]
    for value in range(-degree, degree + 1, 2):
        seen, chance = risen[pull == value], 1 / (1 + np.exp(-0.4 * (value + field)))
        assert stats.binomtest(int(seen.sum()), seen.size, chance).pvalue > FIVE_SIGMA


def test_dense_fields_never_drift_and_survive_a_checkpoint():
    rng = np.random.default_rng(0)
    model = Ising(weighted(np.ones((150, 150)), rng.standard_normal) / 12, 0.8, 0.1)
    dynamics = Glauber(model)
    assert isinstance(dynamics.rule, rules.DenseIsing)
    chains = Chains.start(start_bits(model, "random", 2, 64, rng), rng)
    dynamics.advance(chains, 30_000)
    resumed = pickle.loads(pickle.dumps(chains))
    assert (dynamics.rule.local_sums(chains) == dynamics.rule.local_sums(resumed)).all()
    sums = unpack(chains.bits, (0, 1)) @ dynamics.rule.rounded.astype(np.float64)
    assert (dynamics.rule.local_sums(chains) == sums).all()
    for running in (chains, resumed):
        dynamics.advance(running, 1000)
    assert (chains.bits == resumed.bits).all()


@pytest.mark.parametrize("name", MODELS)
def test_each_half_of_a_coupled_pair_is_glauber_and_they_meet(name):
    model, rng = MODELS[name], np.random.default_rng(0)
    halves = [start_bits(model, start, 8000, 128, rng) for start in ("plus", "minus")]
    chains, pair = Chains.start(np.concatenate(halves, axis=1), rng), Glauber(model).coupled()
    pair.advance(chains, 8)
    for half, start in zip(np.split(chains.bits, 2, axis=1), ("plus", "minus"), strict=True):
        law = exact.glauber_law(model, exact.point_law(named_state(model, start)), 8)
        assert p_value(unpack(half, model.values)[:, 5], law) > FIVE_SIGMA
    chains.bits = chains.bits[:4]
    pair.advance(chains, 3000 * model.n)
    assert not differing(*np.split(chains.bits, 2, axis=1)).any()


@pytest.mark.parametrize("name", MODELS)
def test_the_bounding_chain_bounds_the_worst_distance_and_stops_at_equilibrium(name):
    model, rng = small_models(scale=0.5)[name], np.random.default_rng(0)
    bits = np.zeros((300, 2 * model.n, 2), np.uint64)
    bits[:, model.n :] = ALL
    chains, pair = Chains.start(bits, rng), Glauber(model).bounding()
    pair.advance(chains, 4 * model.n)
    low, high = np.split(chains.bits, 2, axis=1)
    assert not (low & ~high).any()
    apart = np.bitwise_count(differing(low, high)).mean() / 64
    assert exact.distances(exact.GlauberTransition(model), None)(4 * model.n) < apart < 1
    pair.advance(chains, 400 * model.n)
    low, high = np.split(chains.bits, 2, axis=1)
    assert (low == high).all()
    assert p_value(unpack(low, model.values), exact.probabilities(model)) > FIVE_SIGMA
