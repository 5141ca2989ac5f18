"""Forecasts of measurements whose true cost is known, on a clock that only they advance."""

import pytest

import slsweep
from slsweep.exact import enumeration
from slsweep.measurements.protocol import Cost
from slsweep.runner import pilots
from slsweep.runner.forecast import forecast
from slsweep.store.place import locate
from slsweep.sweep import load
from tests.fakes import Fake, Walk, sweep_of

SIZES, BETAS = [8, 16, 32, 64, 128], [0.1 * k for k in range(1, 17)]


def true_seconds(n, beta):
    """Up to 1,100 times the measurement's own forecast, as in a glass."""
    return 1e-4 * n * (1 + n**1.3 * max(beta - 0.8, 0) * 2.5)


@pytest.fixture
def forecast_of(monkeypatch, tmp_path):
    clock = [0.0]
    monkeypatch.setattr(pilots, "thread_time", lambda: clock[0])

    class Glassy(Walk):
        cost = property(lambda self: Cost(1e-4 * self.model.n))

        def advance(self, state):
            clock[0] += true_seconds(self.model.n, self.model.beta) / 101
            return super().advance(state)

    def plan(model, settings):
        return Glassy(Fake(2, 50), model, settings)

    def run(sizes, betas, budget):
        found = forecast(load(sweep_of(sizes, betas, instances=10)), locate(tmp_path / "a"), budget, plan)
        assert clock[0] < 1.1 * budget
        assert not list(tmp_path.iterdir())
        return found, 10 * sum(true_seconds(n, beta) for n in sizes for beta in betas) / 3600

    return run


def test_pilots_on_small_sizes_forecast_the_large(forecast_of):
    found, hours = forecast_of(SIZES, BETAS, 5)
    low, high = found.core_hours_range
    assert hours / 1.5 < found.core_hours < 1.5 * hours
    assert hours / 10 < low < hours < high < 10 * hours


def test_a_pilot_that_cannot_finish_raises_the_forecast_and_widens_the_range(forecast_of):
    found, hours = forecast_of([128], [1.6], 5)
    low, high = found.core_hours_range
    assert hours / 5 < low < hours < high
    assert high > 10 * low


def test_plan_counts_what_the_store_lacks(tmp_path):
    assert slsweep.plan(sweep_of(), tmp_path / "a").core_hours > 0
    slsweep.run(sweep_of(), tmp_path / "a", workers=0, report=False)
    assert slsweep.plan(sweep_of(), tmp_path / "a").core_hours_range == (0, 0)


def test_enumerated_points_are_piloted_in_lines_as_they_run(tmp_path, monkeypatch):
    clock, original = [0.0], enumeration.ising_energies

    def one_millisecond(*arguments):
        clock[0] += 1e-3
        return original(*arguments)

    monkeypatch.setattr(pilots, "thread_time", lambda: clock[0])
    monkeypatch.setattr(enumeration, "ising_energies", one_millisecond)
    sweep = {"instances": 1000, "model": {"family": "sk", "size": 4, "beta": BETAS}}
    assert 3600 * slsweep.plan(sweep, tmp_path / "a", pilot_seconds=0.3).core_hours == pytest.approx(1, rel=0.3)
