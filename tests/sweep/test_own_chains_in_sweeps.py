import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import Chain, InputError
from tests.dynamics.own_chains import metropolis


def sweep(dynamics, **model):
    model = {"family": "ising", "graph": "cycle", "size": 6, "beta": [0.0, 0.4]} | model
    return {"model": model, "quench": {"dynamics": dynamics, "times": [1, 2], "waiting_times": 0, "chains": 64}}


def run(keys, store):
    return slsweep.run(keys, store, workers=0, report=False).compute()


def rewritten(model, states, rng):
    return metropolis(model, states.copy(), rng).astype(float)


def slightly_colder(model, states, rng):
    return metropolis(model.at_level(1.02 * model.beta), states, rng)


def test_a_store_knows_a_chain_by_its_behaviour(tmp_path):
    store = tmp_path / "store.zarr"
    first = run(sweep(["glauber", metropolis]), store)
    assert first.dynamics.values.tolist() == ["glauber", "metropolis"]
    assert np.isfinite(first.quench_energy).all()

    for other in Chain(slightly_colder, "metropolis"), Chain(metropolis, reversible=True), "metropolis":
        with pytest.raises(InputError, match="dynamics: 'metropolis'"):
            run(sweep(other, size=8, beta=0.7), store)

    run(sweep("scan"), store)
    later = run(sweep([Chain(rewritten, "metropolis"), slightly_colder], beta=[0.0, 0.4, 0.7]), store)
    assert np.isfinite(later.quench_energy.sel(dynamics=["metropolis", "slightly_colder"])).all()
    np.testing.assert_array_equal(later.quench_energy.sel(beta=[0, 0.4], dynamics=first.dynamics), first.quench_energy)


def test_a_function_cannot_take_over_the_results_of_a_built_in_dynamics(tmp_path):
    run(sweep("metropolis"), tmp_path / "store.zarr")
    with pytest.raises(InputError, match="dynamics: 'metropolis'"):
        run(sweep(metropolis), tmp_path / "store.zarr")
    with pytest.raises(InputError, match="another chain than in an earlier section"):
        run(sweep(metropolis) | {"mixing": {"dynamics": "metropolis"}}, tmp_path / "other.zarr")


def test_a_faulty_chain_is_refused_before_a_store_is_made(tmp_path):
    with pytest.raises(InputError, match="returned None"):
        run(sweep(lambda model, states, rng: None), tmp_path / "store.zarr")
    assert not (tmp_path / "store.zarr" / "zarr.json").exists()


def test_workers_give_the_same_bits_as_this_process(tmp_path):
    keys = sweep(slightly_colder)
    on_ray = slsweep.run(keys, tmp_path / "ray.zarr", workers=1, report=False)
    assert np.isfinite(on_ray.quench_memory).all()
    xr.testing.assert_equal(on_ray.quench_memory, run(keys, tmp_path / "here.zarr").quench_memory)
