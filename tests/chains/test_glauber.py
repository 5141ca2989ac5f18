import pickle

import numpy as np
import pytest
from scipy import sparse, stats

from slsweep import Hardcore, Ising, exact, generate
from slsweep.chains import Chains, glauber, rules
from slsweep.chains.glauber import Glauber, Metropolis, Scan
from slsweep.chains.packed import ALL, pack, unpack
from slsweep.chains.starts import named_state, start_bits
from tests.chains.reference import single_site_law, upper_chance
from tests.oracle import FIVE_SIGMA, differing, p_value, small_models, weighted

MODELS = small_models()
CASES = [
    *((name, None, 512) for name in MODELS),
    ("irregular, site fields", None, 128),
    ("hardcore irregular", None, 128),
    ("signs and a field", rules.SparseIsing, 64),
    ("real couplings", rules.DenseIsing, 64),
    ("degree 9", rules.DenseIsing, 128),
]
KINDS = pytest.mark.parametrize("kind", [Glauber, Metropolis])


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0]}-{getattr(case[1], '__name__', 'auto')}-{case[2]}")
def case(request, monkeypatch):
    name, rule, lanes = request.param
    if rule:
        monkeypatch.setattr(glauber, "rule_for", lambda *_: rule)
    return name, lanes


def run(dynamics, start, batches, lanes, steps):
    rng = np.random.default_rng(0)
    chains = Chains.start(start_bits(dynamics.model, start, batches, lanes, rng), rng)
    dynamics.advance(chains, steps)
    return unpack(chains.bits, dynamics.model.values)


def law_after(kind, model, start, steps):
    return single_site_law(model, named_state(model, start), steps, kind.metropolis, kind.in_order)


@KINDS
def test_the_stationary_law_is_exact_and_the_wrong_beta_fails(case, kind):
    name, lanes = case
    model, law = MODELS[name], exact.probabilities(MODELS[name])
    assert p_value(run(kind(model), "random", 100_000 // lanes, lanes, 150 * model.n), law) > FIVE_SIGMA
    wrong = small_models(scale=1.2)[name]
    assert p_value(run(kind(wrong), "random", 100_000 // lanes, lanes, 150 * model.n), law) < FIVE_SIGMA


@pytest.mark.parametrize(("kind", "steps"), [(Glauber, 6), (Metropolis, 6), (Scan, 1)])
def test_the_law_after_a_few_steps_is_exact_and_the_wrong_beta_fails(case, kind, steps):
    name, lanes = case
    law = law_after(kind, MODELS[name], "plus", steps)

    def one_chain_a_batch(model):
        return run(kind(model), "plus", 12_000, lanes, steps)[np.arange(12_000), np.arange(12_000) % lanes]

    assert p_value(one_chain_a_batch(MODELS[name]), law) > FIVE_SIGMA
    assert p_value(one_chain_a_batch(small_models(scale=1.6)[name]), law) < FIVE_SIGMA


@pytest.mark.parametrize(
    ("kind", "steps"), [(Glauber, 6), (Metropolis, 6), (Scan, 1), (Glauber, 300), (Metropolis, 300)]
)
@pytest.mark.parametrize(("name", "dense"), [*((name, False) for name in MODELS), ("real couplings", True)])
def test_chains_run_one_at_a_time_are_exact_and_independent(name, dense, kind, steps):
    """Every chain counts as a sample, which would fail if the chains of a batch shared their sites."""

    def states(scale):
        model = small_models(scale)[name]
        model.network.is_dense = dense
        return run(kind(model).for_sample(1, False), "plus", 200, 64, steps)

    law = law_after(kind, MODELS[name], "plus", steps)
    assert p_value(states(1), law) > FIVE_SIGMA
    assert p_value(states(1.6), law) < FIVE_SIGMA


@pytest.mark.parametrize("name", ["odd torus", "real couplings", "curie-weiss"])
def test_metropolis_accepts_every_flip_at_infinite_temperature(name):
    states = run(Metropolis(MODELS[name].at_level(0.0)), "plus", 10, 128, 11)
    assert (states.prod(axis=-1) == -1).all()


@pytest.mark.parametrize("name", ["signs and a field", "real couplings", "curie-weiss", "hardcore torus"])
def test_ordered_scans_and_ladders_keep_each_level_stationary(name):
    model, cold = MODELS[name], small_models(scale=1.5)[name]
    rng = np.random.default_rng(0)
    chains = Chains.start(start_bits(model, "random", 200, 512, rng), rng)
    Glauber(model, levels=[model.level, cold.level] * 100).scan(chains, 300)
    states = unpack(chains.bits, model.values)
    assert p_value(states[0::2], exact.probabilities(model)) > FIVE_SIGMA
    assert p_value(states[1::2], exact.probabilities(cold)) > FIVE_SIGMA


@pytest.mark.parametrize("rule", [rules.SlicedIsing, rules.SparseIsing, rules.DenseIsing])
@pytest.mark.parametrize("side", [-1, 1])
@KINDS
def test_rare_moves_keep_their_rate(rule, side, kind, monkeypatch):
    """A chance of 6e-6 lies past the first pass of digits, and inside one cell of the 16-bit screen."""
    monkeypatch.setattr(glauber, "rule_for", lambda *_: rule)
    model = Ising(np.kron(np.eye(32), [[0, 1e-9], [1e-9, 0]]), 1.0, 6.0 * side)
    rng, dynamics, against = np.random.default_rng(0), kind(model), 0
    chains = Chains.start(np.zeros((40, 64, 8), np.uint64), rng)
    for _ in range(60):
        dynamics.scan(chains, 1)
        against += int(np.bitwise_count(chains.bits if side < 0 else ~chains.bits).sum())
    assert stats.binomtest(against, 60 * 64 * chains.bits.size, 1 / (1 + np.exp(12))).pvalue > FIVE_SIGMA


@pytest.mark.parametrize("n", [2**15 - 1, 2**15 + 1])
def test_one_chain_reads_every_neighbour_of_a_long_path(n):
    model, rng = Ising(generate("path", n, couplings="bimodal", seed=1), 1000.0, 0.5), np.random.default_rng(0)
    chains = Chains.start(start_bits(model, "random", 1, 64, rng), rng, 1)
    before = unpack(chains.bits, model.values)[0, 0]
    Scan(model).for_sample(1, False).advance(chains, 1)
    after = unpack(chains.bits, model.values)[0, 0]
    pull = sparse.tril(model.couplings) @ after + sparse.triu(model.couplings) @ before
    assert (after == np.sign(pull + 0.5)).all()


def test_couplings_too_small_for_single_precision_keep_their_law():
    model = MODELS["real couplings"]
    tiny = Ising(model.couplings * 1e-42, model.beta * 1e42, model.field * 1e-42)
    assert p_value(run(Glauber(tiny), "random", 300, 64, 100 * model.n), exact.probabilities(model)) > FIVE_SIGMA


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


@KINDS
@pytest.mark.parametrize("pairing", [None, "coupled"])
@pytest.mark.parametrize("field", [0.0, 0.3])
@pytest.mark.parametrize("degree", range(1, 10))
def test_a_hub_rises_with_its_exact_chance_at_every_count(degree, field, pairing, kind):
    rng = np.random.default_rng(degree)
    couplings = np.zeros((degree + 1, degree + 1))
    couplings[0, 1:] = couplings[1:, 0] = rng.choice([-1, 1], degree)
    model = Ising(couplings, 0.2, field)
    states = rng.choice([-1, 1], (1600, 128, 2 if pairing else 1, degree + 1))
    chains = Chains.start(pack(states.reshape(1600, 128, -1)), rng)
    kind(model, pairing).rule.update(chains, slice(None), np.zeros((1, 1), np.uint32))
    risen, pull = unpack(chains.bits, (0, 1))[..., :: degree + 1], states @ couplings[0]
    chances = upper_chance(0.4 * (pull + field), states[..., 0] > 0, kind.metropolis)
    assert (np.diff(risen) * np.diff(chances) >= 0).all()
    for chance in np.unique(chances):
        seen = risen[..., -1][chances[..., -1] == chance]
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


@KINDS
@pytest.mark.parametrize("name", MODELS)
def test_each_half_of_a_coupled_pair_is_the_chain_and_they_meet(name, kind):
    model, rng = MODELS[name], np.random.default_rng(0)
    halves = [start_bits(model, start, 8000, 128, rng) for start in ("plus", "minus")]
    chains, pair = Chains.start(np.concatenate(halves, axis=1), rng), kind(model).coupled()
    pair.advance(chains, 8)
    for half, start in zip(np.split(chains.bits, 2, axis=1), ("plus", "minus"), strict=True):
        law = law_after(kind, model, start, 8)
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
