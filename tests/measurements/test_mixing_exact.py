import math

import numpy as np
import pytest

import slsweep
from slsweep import InputError, exact
from slsweep.measurements.mixing.curves import Clock
from slsweep.measurements.mixing.exact import start_law
from slsweep.measurements.mixing.schema import UPPER_SOURCES
from slsweep.models import CurieWeiss, Hardcore, Ising, generate
from slsweep.schema.variables import Status
from tests.exact.reference import plain_law, plain_matrix, random_model
from tests.oracle import FIVE_SIGMA, p_value


def mixing(model, **keys):
    return slsweep.measure.mixing(model, **keys).squeeze("dynamics")


@pytest.mark.parametrize(
    ("n", "beta", "steps"),
    [(64, 0.5, 273), (64, 1, 843), (1024, 0.5, 7227), (1024, 1, 54997), (4096, 0.5, 34601), (4096, 1, 438553)],
)
def test_curie_weiss_mixing_times(n, beta, steps):
    found = mixing(CurieWeiss(n, beta), start="plus", times=[1])
    assert found.mixing_status == Status.EXACT
    assert found.t_mix_lower == found.t_mix_upper == steps / n


@pytest.mark.parametrize("start", ["worst", "plus", "minus", "random"])
@pytest.mark.parametrize("seed", range(3))
def test_curves_are_those_of_the_kernel(seed, start):
    model = random_model(seed, n=5, strength=2)
    found, (_, law, _), matrix = mixing(model, start=start, epsilon=0.1), plain_law(model), plain_matrix(model)
    laws, truth = np.eye(32)[law > 0] if start == "worst" else start_law(model, start)[None], []
    filled = found.dropna("time", subset=["tv_lower"])
    steps = np.floor(filled.time.values * 5 + 1e-9).astype(int)
    for _ in range(steps[-1] + 1):
        truth.append(np.abs(laws - law).sum(axis=1).max() / 2)
        laws = laws @ matrix
    assert found.mixing_status == Status.EXACT
    assert filled.tv_lower.values == pytest.approx(np.array(truth)[steps], abs=1e-10)
    assert (filled.tv_upper == filled.tv_lower).all()
    assert (filled.tv_upper_source == UPPER_SOURCES.index("exact")).all()
    assert truth[-1] < 1e-3
    assert filled.time.size < found.time.size
    assert found.t_mix_lower == found.t_mix_upper == np.argmax(np.array(truth) <= 0.1) / 5
    late, early = (np.argmax(np.array(truth) <= distance) for distance in (0.25, 0.75))
    ratio = late / early if early else math.nan
    assert [found.cutoff_ratio_lower, found.cutoff_ratio_upper] == pytest.approx([ratio, ratio], nan_ok=True)
    assert found.t_rel_lower == found.t_rel == found.t_rel_upper
    assert (found.t_rel.item(), found.t_rel_err.item()) == pytest.approx((1 / exact.gap(model), 0))
    assert filled.autocorrelation.values == pytest.approx((1 - exact.gap(model) / 5) ** steps)


@pytest.mark.parametrize("start", ["plus", "minus", "random"])
def test_exact_starts_are_those_that_chains_take(start):
    model = random_model(2, n=6)
    states, law = slsweep.sample(model, 8192, sweeps=0, start=start, seed=1).values, start_law(model, start)
    assert law[exact.state_numbers(states)].all()
    assert law.max() == 1 or p_value(states, law) > FIVE_SIGMA


@pytest.mark.parametrize(("beta", "field"), [(0.6, 0), (1.5, 0), (1.5, 0.1)])
def test_curie_weiss_against_all_its_states(beta, field, monkeypatch):
    model, times = CurieWeiss(8, beta, field), [0, 0.5, 1, 2, 5, 20, 400]
    truths = {start: mixing(model, start=start, times=times) for start in ("worst", "minus", "random")}
    monkeypatch.setattr("slsweep.measurements.mixing.plan.EXACT_WORST_CURVE_SITES", 0)
    for start in ("minus", "random"):
        lumped = mixing(model, start=start, times=times)
        assert lumped.tv_lower.values == pytest.approx(truths[start].tv_lower.values, abs=1e-9)
        assert lumped.t_mix_upper == truths[start].t_mix_upper
    bracket, truth = mixing(model, times=times), truths["worst"]
    assert bracket.mixing_status == Status.CONVERGED
    assert (bracket.tv_lower <= truth.tv_lower + 1e-9).all()
    assert (bracket.tv_upper >= truth.tv_lower - 1e-12).all()
    assert 0.8 * truth.t_mix_lower <= bracket.t_mix_lower <= truth.t_mix_lower <= bracket.t_mix_upper < math.inf


@pytest.mark.parametrize("start", ["worst", "plus"])
def test_a_relaxation_time_that_overflows_keeps_its_logarithm(start, monkeypatch):
    monkeypatch.setattr("slsweep.measurements.mixing.exact.LARGE_MAGNETIZATION_WORK", 1e7)
    found = mixing(CurieWeiss(10**5, 1.5), start=start)
    assert found.mixing_status == Status.PARTIAL
    assert found.t_rel == found.t_mix_upper == math.inf
    assert found.log_t_rel.item() == pytest.approx(11519.4, abs=3)
    assert found.t_mix_lower > 1e200


def test_listed_times_do_not_limit_the_mixing_time():
    model = Ising(generate("cycle", 6), 1.0)
    whole, listed = mixing(model), mixing(model, times=[4, 0.5])
    assert listed.t_mix_upper == whole.t_mix_upper > 4
    assert listed.tv_lower.values == pytest.approx(whole.tv_lower.sel(time=[0.5, 4]).values)


@pytest.mark.parametrize("model", [Ising(generate("cycle", 5), 1000), Hardcore(np.zeros((1, 1)), 0)])
def test_extremes_give_a_valid_bracket(model):
    found = mixing(model)
    if model.n == 1:
        assert (found.mixing_status, found.t_mix_upper, found.t_rel) == (Status.EXACT, 1, 1)
    else:
        assert (found.mixing_status, found.t_mix_upper) == (Status.PARTIAL, math.inf)
        assert found.t_mix_lower > 1e100
        assert np.isnan(found.t_rel)
        assert 1e100 < found.t_rel_lower < found.t_rel_upper


@pytest.mark.parametrize(("n", "start"), [(11, "worst"), (21, "plus")])
def test_the_exact_method_refuses_what_it_cannot_reach(n, start):
    with pytest.raises(InputError, match=f"{n} sites with start = '{start}'"):
        mixing(Ising(generate("cycle", n), 0.3), method="exact", start=start)


def test_fine_observations_resolve_two_percent_and_keep_to_the_lattice():
    clock, steps = Clock(1000), [1000]
    while steps[-1] < 4000:
        steps.append(clock.next_observation(steps[-1], fine=True))
    assert (np.array(steps[1:]) / steps[:-1]).max() <= 1.02
    assert set(clock.stored[(clock.stored >= 1000) & (clock.stored <= 4000)]) <= set(steps)
