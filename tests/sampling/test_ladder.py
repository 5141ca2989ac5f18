"""Many instances, each with all its temperatures on one ladder."""

import networkx as nx
import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import Hardcore, Ising, exact, generate
from slsweep.chains.layout import layout_for
from slsweep.chains.packed import unpack
from slsweep.kernels.ladder.rules import FIRST_SITE
from slsweep.runner import schedule
from slsweep.sampling.ladder.engines import CpuEngine
from slsweep.sampling.ladder.run import LadderRun
from slsweep.schema.variables import SAMPLERS, Status
from tests.calibration import assert_covers
from tests.oracle import FIVE_SIGMA, p_value, small_models

MODELS = small_models() | {
    "irregular signs": Ising(generate("erdos_renyi", 8, degree=3.0, couplings="bimodal", seed=2), 0.7),
    "ring": Ising(generate("cycle", 8), 0.6),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_rung_keeps_its_exact_law_and_the_next_rung_fails(name):
    """The rungs 15 and 16 lie in different words."""
    model, rng = MODELS[name], np.random.default_rng(0)
    levels = model.level * np.repeat([0.3, 1.0, 1.3, 1.7], [15, 1, 1, 15])
    engine = CpuEngine([model])
    layout = layout_for(model)(model)
    words = np.tile(layout.words_of(np.zeros((1, model.n), np.uint64)), (1500, 2, 1))
    generators = rng.bit_generator.random_raw((len(words), *engine.generator_shape))
    run = LadderRun.begin(model.inverse_temperature(levels), 1, np.array([0]), words, generators)
    run.window.block_rounds = 40
    while run.window.rounds_done < run.window.rounds:
        engine.advance([run])
    bits = run.words[:, :, FIRST_SITE::2][:, :, np.argsort(layout.sites), None]
    states = unpack(bits, model.values).reshape(len(words), 32, 4, model.n)
    for rung in 0, 15, 16, 31:
        assert p_value(states[:, rung], exact.probabilities(model.at_level(levels[rung]))) > FIVE_SIGMA
    assert p_value(states[:, 16], exact.probabilities(model.at_level(levels[15]))) < FIVE_SIGMA


def run(tmp_path, model, instances=16, name="a", workers=0, **keys):
    sweep = {"instances": instances, "model": model, "equilibrium": keys}
    ds = slsweep.run(sweep, out=tmp_path / f"{name}.zarr", workers=workers, report=False).load()
    assert ds.order2.notnull().any()
    return ds


def field_that_changes_with_beta(beta, seed):
    return Ising(generate("cycle", 10, couplings="gaussian", seed=seed).dense, beta, field=0.2 * (beta > 0.7))


def fugacity_under_another_name(beta, seed):
    return Hardcore(nx.random_regular_graph(3, 10, seed), beta)


GLASS = {"family": "ising", "graph": "square", "couplings": "bimodal", "size": 4, "beta": [0.0, 0.4, 0.9]}
ENSEMBLES = {
    "sk": {"family": "sk", "size": 10, "field": 0.2, "temperature": [0.5, 1, 2]},
    "glass": GLASS,
    "hardcore": {"family": "hardcore", "graph": "random_bipartite", "degree": 3, "size": 12, "fugacity": [0, 1, 8]},
    "changing": {"function": field_that_changes_with_beta, "beta": [0.3, 0.6, 0.9]},
    "renamed": {"function": fugacity_under_another_name, "beta": [0.5, 3.0]},
}


@pytest.mark.parametrize("name", ENSEMBLES)
def test_errors_cover_the_exact_values(name, tmp_path):
    found = run(tmp_path, ENSEMBLES[name], 100, "sampled", method="sampled", ess=200)
    truth = run(tmp_path, ENSEMBLES[name], 100, "exact", method="exact")
    assert (found.equilibrium_status == Status.CONVERGED).all()
    assert (found.ess >= 200).all()
    for quantity in "order", "order2", "susceptibility", "energy" if "energy" in found else "density":
        distances = (abs(found[quantity] - truth[quantity]) / (found[f"{quantity}_err"] + 1e-12)).values
        assert (distances < 6).all()
        assert_covers(distances < 2, independent=100)
        assert np.mean(distances > 1) > 0.05


def test_the_variance_of_few_samples_is_not_biased(tmp_path):
    model = {"family": "sk", "size": 8, "beta": [1.0, 2.5]}
    found = run(tmp_path, model, 700, "sampled", method="sampled")
    off = found.specific_heat - run(tmp_path, model, 700, "exact").specific_heat
    assert (abs(off.mean("instance")) < 4 * off.std("instance") / 700**0.5).all()


def test_time_windows_double_survive_a_merge_and_settle_at_the_exact_values(tmp_path):
    model = {"family": "sk", "size": 10, "beta": [0.5, 2.0]}
    found = run(tmp_path, model, 40, "first", method="sampled")
    truth = run(tmp_path, model, 40, "exact")
    run(tmp_path, model | {"size": 8}, 16, "second", method="sampled")
    slsweep.store.merge([tmp_path / "first.zarr", tmp_path / "second.zarr"], tmp_path / "both.zarr")
    windows = slsweep.open_diagnostics(tmp_path / "both.zarr").sel(size=10).load()
    assert "window_end" not in found.dims
    assert windows.window_end.values[:3].tolist() == [32, 64, 128]
    assert windows.window_energy.isel(window_end=-1).isnull().all()
    for name in "energy", "order2", "link_overlap":
        off = windows[f"window_{name}"].sel(window_end=512) - truth[name]
        assert (abs(off.mean("instance", skipna=False)) < 5 * off.std("instance") / 40**0.5).all()

    ax = slsweep.plot.equilibration(slsweep.open(tmp_path / "both.zarr"), "energy")
    curve = next(line for line in ax.lines if "10" in line.get_label())
    assert curve.get_ydata()[0] == pytest.approx(float(windows.window_energy.sel(beta=2, window_end=32).mean()))
    with pytest.raises(slsweep.InputError, match="no series of time windows"):
        slsweep.plot.equilibration(slsweep.open(tmp_path / "exact.zarr"))


def test_the_energy_on_the_nishimori_line_is_exact_for_a_sampled_glass(tmp_path):
    model = {"family": "ising", "graph": "cubic", "size": 4, "negative_fraction": 0.2, "temperature": "nishimori"}
    mean = slsweep.analysis.average_instances(run(tmp_path, model, 100))
    assert abs(mean.energy + 3 * 0.6) < 4 * mean.energy_err < 0.1


LARGER = GLASS | {"graph": "cubic", "beta": [0.5, 0.8]}


def test_more_instances_and_temperatures_leave_old_values_as_they_are(tmp_path):
    first = run(tmp_path, LARGER, ess=100)
    grown = run(tmp_path, LARGER | {"beta": [0.5, 0.6, 0.8]}, 20, ess=100)
    assert grown.order2.notnull().all()
    xr.testing.assert_equal(grown.order2.sel(beta=first.beta, instance=first.instance), first.order2)


def test_two_workers_and_a_run_cut_at_every_round_give_the_same_bits(tmp_path, monkeypatch):
    whole = run(tmp_path, LARGER, ess=300)
    xr.testing.assert_equal(run(tmp_path, LARGER, name="ray", workers=2, ess=300), whole)
    monkeypatch.setattr(schedule, "PAUSE_SECONDS", 1e-9)
    monkeypatch.setattr(schedule, "CHECKPOINT_SECONDS", 1e-9)
    xr.testing.assert_equal(run(tmp_path, LARGER, name="cut", ess=300), whole)


def test_a_budget_withholds_the_cold_rungs_and_a_larger_one_fills_them(tmp_path):
    model = LARGER | {"size": 6, "beta": [0.2, 1.5]}
    short = run(tmp_path, model, ess=50, max_sweeps=32)
    assert short.order2.sel(beta=0.2).notnull().any()
    assert (short.equilibrium_status.sel(beta=1.5) == Status.UNCONVERGED).all()
    assert short.order2.sel(beta=1.5).isnull().all()
    ample = run(tmp_path, model, ess=50, max_sweeps=10**6)
    assert ample.order2.notnull().all()
    assert ample.rhat.median() < 1.02


def test_replicas_that_stay_apart_have_a_large_r_hat(tmp_path):
    frozen = run(tmp_path, LARGER | {"size": 10, "beta": [0.05, 3.0]}, max_sweeps=32).sel(beta=3.0)
    assert (frozen.equilibrium_status == Status.UNCONVERGED).all()
    assert frozen.rhat.median() > 1.2


def test_lost_points_run_again_with_their_own_line_and_get_equal_bits(tmp_path):
    """The store has grown by then, so neither the file's temperatures nor its number of instances are the line's."""
    model = LARGER | {"size": 3, "beta": [0.3, 0.5]}
    run(tmp_path, model, 160, method="sampled")
    grown = run(tmp_path, model | {"beta": [0.3, 0.4, 0.5]}, 200, method="sampled")
    for chunk in (tmp_path / "a.zarr" / "order2").glob("c*"):
        chunk.unlink()
    xr.testing.assert_equal(
        run(tmp_path, model | {"beta": [0.3]}, 200, method="sampled").order2.sel(beta=0.3), grown.order2.sel(beta=0.3)
    )
    xr.testing.assert_equal(run(tmp_path, model | {"beta": [0.3, 0.4, 0.5]}, 200, method="sampled"), grown)


def test_a_target_beyond_the_budget_leaves_partial_values(tmp_path):
    found = run(tmp_path, LARGER | {"beta": 0.5}, method="sampled", ess=10**7, max_sweeps=600)
    assert (found.equilibrium_status == Status.PARTIAL).all()
    assert found.order2.notnull().all()


def test_a_ladder_measures_observables_histograms_and_correlations(tmp_path):
    model = GLASS | {"couplings": "gaussian", "field": 0.3, "beta": [0.4, 1.2]}
    keys = {"observables": {"ends": lambda states: states[:, [0, 5]]}, "order_bins": 4, "distances": [1, 2]}
    found = run(tmp_path, model, 40, "sampled", method="sampled", ess=400, **keys)
    truth = run(tmp_path, model, 40, "exact", method="exact", **keys)
    assert (found.equilibrium_sampler == SAMPLERS.index("tempering")).all()
    for quantity in "ends", "order_histogram", "correlation":
        distances = (abs(found[quantity] - truth[quantity]) / found[f"{quantity}_err"]).values
        assert (distances < 6).all()
        assert_covers(distances < 2, independent=40)
        assert np.mean(distances > 0.5) > 0.2


@pytest.mark.parametrize(
    "model",
    [
        Ising(generate("square", 3, couplings="gaussian", seed=2), 4.0, 0.1),
        Ising(generate("square", 3, couplings="bimodal", seed=2), 1.5),
        Hardcore(generate("path", 7), 500.0),
    ],
)
def test_tempered_states_cross_barriers_with_the_right_weights(model):
    states = slsweep.equilibrium_samples(model, 6000, seed=1, sampler="tempering").values
    assert p_value(states, exact.probabilities(model)) > FIVE_SIGMA
    assert p_value(states, exact.probabilities(model.at_level(model.level / 3))) < FIVE_SIGMA
