"""Enumerated points are solved a line at a time, and get the very values that each would get alone."""

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep.exact import enumeration
from slsweep.runner import exact_lines
from slsweep.runner.worker import Worker


def changing(beta, instance):
    """The field follows β only in the cold half, so the line is cut there."""
    network = slsweep.generate("square", 3, couplings="gaussian", seed=instance)
    return slsweep.Ising(network, beta, max(beta, 1.0))


def uneven(fugacity):
    return slsweep.Hardcore(slsweep.generate("cycle", 5), fugacity * np.array([1, 0.3, 0.7, 1, 0.1]))


EXTRAS = {"order_bins": 4, "distances": [1], "observables": {"own": lambda s: s[:, 0], "three": lambda s: s[:, :3]}}
SQUARE = {"graph": "square", "size": 3}
SWEEPS = {
    "sk": {"instances": 3, "model": {"family": "sk", "size": [2, 7], "temperature": [0.3, 0.7, 2], "field": [0, 0.2]}},
    "cold": {"model": {"family": "ising", **SQUARE, "beta": [0, 0.4, 1e9, 1e12], "field": 0.1}, "equilibrium": EXTRAS},
    "hardcore": {"model": {"family": "hardcore", **SQUARE, "fugacity": [0, 0.5, 1, 4]}, "equilibrium": EXTRAS},
    "nishimori": {
        "instances": 2,
        "model": {"family": "ising", **SQUARE, "negative_fraction": [0.1, 0.3], "temperature": "nishimori"},
    },
    "curie_weiss": {"model": {"family": "ising", "graph": "complete", "size": 300, "beta": [0.5, 1, 2]}},
    "function": {"instances": 2, "model": {"function": changing, "beta": [0.2, 0.5, 1, 2, 3]}},
    "uneven": {"model": {"function": uneven, "fugacity": [0.3, 1.1, 3]}},
}


def run(sweep, store):
    return slsweep.run(sweep, store, workers=0, report=False).load()


def count_calls(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(original(*given)) or calls[-1])
    return calls


@pytest.mark.parametrize("name", SWEEPS)
def test_values_do_not_depend_on_the_lines(name, tmp_path, monkeypatch):
    blocks = count_calls(monkeypatch, exact_lines, "solve_lines")
    together = run(SWEEPS[name], tmp_path / "together.zarr")
    assert sum(block.points.size for block in blocks) == together.order2.size
    monkeypatch.setattr(Worker, "solved_together", lambda *_: None)
    xr.testing.assert_equal(together, run(SWEEPS[name], tmp_path / "alone.zarr"))
    assert together.order2.notnull().all()


def test_one_enumeration_serves_a_line(tmp_path, monkeypatch):
    calls = count_calls(monkeypatch, enumeration, "ising_energies")
    run({"instances": 3, "model": {"family": "sk", "size": 6, "beta": np.linspace(0, 2, 20)}}, tmp_path / "a.zarr")
    assert len(calls) == 3


def test_a_batch_that_runs_out_of_time_returns_its_first_points():
    sweep = slsweep.sweep.load({"instances": 2, "model": {"family": "sk", "size": 4, "beta": [1, 2], "field": [0, 1]}})
    arguments = sweep, sweep.sections["equilibrium"], np.arange(8), np.inf
    whole, begun = (exact_lines.solve_lines(*arguments, is_due=lambda due=due: due) for due in (False, True))
    assert 0 < begun.points.size < 8
    assert begun.points.tolist() == list(range(begun.points.size))
    assert begun.columns["energy"].tolist() == whole.columns["energy"][np.argsort(whole.points)][begun.points].tolist()


def test_a_failing_instance_fails_alone(tmp_path):
    def first_spin(states):
        if states.shape == (2**7, 7):
            raise ValueError("not on seven sites")
        return states[:, 0]

    def model(beta, instance):
        return slsweep.Ising(slsweep.generate("cycle", 7 if instance == 1 else 6), beta)

    sweep = {"instances": 3, "model": {"function": model, "beta": [1, 2]}}
    found = run(sweep | {"equilibrium": {"observables": {"first": first_spin}}}, tmp_path / "a.zarr")
    assert found.order2.notnull().all("beta").values.tolist() == [True, False, True]
