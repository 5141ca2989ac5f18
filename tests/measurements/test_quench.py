import numpy as np
import pytest
from scipy.special import expit

import slsweep
from slsweep import CurieWeiss, Hardcore, InputError, Ising, exact, generate, plot
from slsweep.analysis.tables import scalar_table
from slsweep.chains.starts import named_state
from slsweep.dynamics import DynamicsSettings, make_dynamics
from slsweep.measure import quench
from slsweep.measurements.quench import sampled
from slsweep.plot.style import blank
from tests.calibration import assert_covers
from tests.dynamics.own_chains import metropolis
from tests.oracle import small_models

MODELS = small_models()
TIMES, WAITS = [0, 1, 3], [0, 2]


def exact_quench(model, dynamics, start):
    """The stored variables, from the law of the chain over all states."""
    rule = make_dynamics(model, DynamicsSettings(dynamics=dynamics))
    transition, states = rule.transition(), exact.states(model)
    spins = np.where(states > 0, 1.0, -1.0)

    def later(law, time):
        for _ in range(int(time * rule.steps_per_sweep)):
            law = transition.step(law)
        return law

    first = exact.point_law(named_state(model, start))
    laws, waited = (np.array([later(first, time) for time in times]) for times in (TIMES, WAITS))
    energy = laws @ model.energy(states) / model.n
    if model.order.kind == "overlap":
        order = np.einsum("tx,xy,ty->t", laws, np.abs(spins @ spins.T) / model.n, laws)
    else:
        order = laws @ np.linalg.norm(spins @ model.order.patterns.T, axis=1) / model.n
    memory = [[np.mean([later(law * site, time) @ site for site in spins.T]) for time in TIMES] for law in waited]
    means = {"density": -energy} if model.family == "hardcore" else {"energy": energy}
    means |= {} if model.family == "hardcore" else {"magnetization": laws @ spins.mean(axis=1)}
    return {f"quench_{name}": np.array(value) for name, value in (means | {"order": order, "memory": memory}).items()}


def largest_deviation(found, truth):
    """In standard errors."""
    found = found.squeeze("dynamics")
    return np.max([(abs(found[name] - truth[name]) / (found[f"{name}_err"] + 1e-12)).values.max() for name in truth])


@pytest.mark.parametrize(
    ("name", "dynamics", "chains"),
    [
        ("signs and a field", "glauber", 20_000),
        ("odd torus", "metropolis", 5000),
        ("real couplings", "scan", 5000),
        ("curie-weiss", "swendsen_wang", 5001),
        ("hardcore irregular", "block", 5000),
        ("hardcore torus", "glauber", 5000),
    ],
)
def test_every_variable_is_exact_within_its_error_and_the_wrong_beta_is_not(name, dynamics, chains, monkeypatch):
    monkeypatch.setattr(sampled, "_SHARD_SPINS", 20_000)
    monkeypatch.setattr(sampled, "_ROUND_UPDATES", 1)
    keys = {"dynamics": dynamics, "start": "plus", "times": TIMES, "waiting_times": WAITS, "chains": chains, "seed": 1}
    truth = exact_quench(MODELS[name], dynamics, "plus")
    found = quench(MODELS[name], **keys)
    assert {name for name in found if not name.endswith(("_err", "_status"))} == set(truth)
    assert largest_deviation(found, truth) < 5
    assert largest_deviation(quench(small_models(3)[name], **keys), truth) > 5


def test_a_users_chain_agrees_with_the_built_in_one():
    model = MODELS["real couplings"]
    found = quench(model, dynamics=metropolis, start="minus", times=TIMES, waiting_times=WAITS, seed=1)
    assert largest_deviation(found, exact_quench(model, "metropolis", "minus")) < 5


@pytest.mark.parametrize("chains", [16, 4096])
def test_the_errors_cover_glaubers_closed_form_on_the_ring(chains):
    n, beta = 64, 0.3
    model, decay = Ising(generate("cycle", n), beta), 1 - np.tanh(2 * beta) * np.cos(2 * np.pi * np.arange(n) / n)
    modes = (1 - decay / n) ** n
    for start, name, truth in ("plus", "quench_magnetization", modes[0]), ("random", "quench_memory", modes.mean()):
        runs = (quench(model, start=start, times=1, waiting_times=0, chains=chains, seed=seed) for seed in range(100))
        deviations = np.array([(run[name].item() - truth) / run[f"{name}_err"].item() for run in runs])
        assert_covers(abs(deviations) < 2)
        assert deviations.std() > 0.65


def test_a_flip_too_rare_to_be_seen_still_has_an_error():
    found = quench(Ising(generate("cycle", 8), 3.0), start="plus", times=[0, 1], chains=256, seed=1).squeeze("dynamics")
    assert found.quench_magnetization.values.tolist() == [1, 1]
    assert found.quench_magnetization_err[0] == 0
    assert found.quench_magnetization_err[1] > 1 - (1 - (1 - np.tanh(6)) / 8) ** 8


def metastable_magnetization(model, sweeps):
    """The mean magnetisation of a Curie–Weiss model from all minus. The plus spins make a birth-and-death chain."""
    n = model.n
    plus = np.arange(n + 1)
    total, field = 2 * plus - n, model.field[0]
    up = (1 - plus / n) * expit(2 * model.beta * ((total + 1) / n + field))
    down = plus / n * expit(-2 * model.beta * ((total - 1) / n + field))
    step = np.diag(1 - up - down) + np.diag(up[:-1], 1) + np.diag(down[1:], -1)
    return np.linalg.matrix_power(step, sweeps * n)[0] @ total / n


def test_the_errors_cover_a_nucleation_that_most_runs_do_not_see():
    model, sweeps = CurieWeiss(300, beta=4, field=0.5), 32
    truth = metastable_magnetization(model, sweeps)
    keys = {"start": "minus", "times": sweeps, "waiting_times": 0, "chains": 128}
    runs = (quench(model, seed=seed, **keys) for seed in range(30))
    values, errors = np.transpose(
        [(run.quench_magnetization.item(), run.quench_magnetization_err.item()) for run in runs]
    )
    assert_covers(abs(values - truth) < 2 * errors)
    assert errors.mean() < 3 * values.std()


def test_a_large_model_without_a_field_keeps_its_small_errors():
    torus = Ising(generate("square", 128), beta=0.44)
    found = quench(torus, start="plus", times=32, waiting_times=0, chains=64, seed=1)
    assert 0 < found.quench_magnetization_err.item() < 0.003


def test_a_dynamics_that_does_not_apply_says_so():
    found = quench(Hardcore(generate("cycle", 6), 1.0), dynamics=["scan", "gaussian"], times=1)
    assert found.quench_status.values.tolist() == [2, 6]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"times": [1e6]}, "raise max_sweeps"),
        ({"method": "exact"}, "always sampled"),
        ({"chains": 2}, "chains"),
        ({"start": "worst"}, "start"),
        ({"waiting_times": [-1]}, "waiting_times"),
    ],
)
def test_bad_keys_name_their_cause(keys, cause):
    with pytest.raises(InputError, match=cause):
        quench(MODELS["odd torus"], **keys)


def test_the_figures_show_the_values_of_one_model():
    found = quench(MODELS["odd torus"], dynamics=["glauber", "scan"], times=TIMES, waiting_times=WAITS, seed=1)
    curves = plot.quench_curves(found, ax=blank()).get_lines()
    np.testing.assert_array_equal([line.get_ydata() for line in curves], found.quench_energy.values, strict=True)
    memory = plot.quench_memory(found.sel(dynamics="scan"), ax=blank()).get_lines()
    np.testing.assert_array_equal([line.get_ydata() for line in memory], found.quench_memory.sel(dynamics="scan"))
    with pytest.raises(InputError, match="no mean of"):
        plot.quench_curves(found, "quench_memory")


def test_a_sweep_holds_a_quench_beside_mixing_with_other_times_and_dynamics(tmp_path):
    model = {"family": "ising", "graph": "cycle", "size": 6, "beta": [0.2, 0.4]}
    keys = {"start": "plus", "times": [3, 0, 1], "waiting_times": WAITS, "dynamics": "scan"}
    sweep = {"model": model, "mixing": {"times": [0.5, 1, 2]}, "quench": keys}
    ds = slsweep.run(sweep, tmp_path / "store.zarr", workers=0, report=False)
    found = ds.sel(beta=0.4, dynamics=["scan"], time=TIMES).compute()
    assert largest_deviation(found, exact_quench(Ising(generate("cycle", 6), 0.4), "scan", "plus")) < 5
    assert ds.tv_lower.sel(dynamics="glauber", time=[0.5, 1, 2]).notnull().all()
    assert [line.get_xdata().tolist() for line in plot.quench_curves(ds, ax=blank()).get_lines()] == [TIMES] * 2
    assert len(plot.quench_memory(ds, ax=blank()).get_lines()) == 2
    assert "quench_status" in scalar_table(ds)
