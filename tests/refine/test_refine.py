"""`[refine]`, on models whose critical points are known, at precisions that take a second or two."""

import json
import re
import shutil

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep import api
from slsweep.analysis import transitions
from slsweep.errors import InputError
from slsweep.refine.row import Row
from slsweep.refine.values import first_values, spaced_values
from slsweep.runner.stopping import TIME_LIMIT, Stop
from slsweep.schema.variables import Status
from slsweep.store.census import census
from slsweep.store.place import locate
from slsweep.sweep import load
from slsweep.sweep.refinement import recorded_requests
from slsweep.thresholds import CRITICAL_BETA
from tests.fakes import assert_same, files_of

SQUARE = {"family": "ising", "graph": "square", "size": [6, 8, 16, 32], "beta": [0.2, 0.7]}
CURIE_WEISS = {"family": "ising", "graph": "complete", "size": [32, 64, 128, 256], "beta": [0.6, 3]}


def refined(model, store, workers=0, sections=None, **keys):
    sweep = {"model": model, "refine": keys, **(sections or {})}
    return slsweep.run(sweep, store, workers=workers, report=False)


def stopped_by(ds):
    return [outcome["stopped_by"] for outcome in json.loads(ds.attrs["refine"])]


def requests_of(ds):
    return recorded_requests(json.loads(ds.attrs["settings"]))


def is_requested(ds):
    return (ds.equilibrium_status != Status.UNREQUESTED).compute()


def tightened(model, store):
    """Survey the sizes, and then ask for a precision that needs a further round. Return that precision."""
    found = transitions(refined(model, store, precision=0.5))
    precision = 0.85 * float(found.critical_err / found.critical)
    refined(model, store, precision=precision)
    return precision


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    return tmp_path_factory.mktemp("refined") / "square.zarr"


@pytest.fixture(scope="module")
def precision(square):
    return tightened(SQUARE, square)


@pytest.fixture
def square_copy(square, precision, tmp_path):
    return shutil.copytree(square, tmp_path / "copy.zarr")


def test_it_reaches_the_precision_and_keeps_the_largest_size_near_the_transition(square, precision):
    ds = slsweep.open(square)
    found = transitions(ds)
    assert stopped_by(ds) == ["precision"]
    assert found.critical_err <= precision * found.critical
    assert abs(found.critical - CRITICAL_BETA["square"]) < 3 * found.critical_err
    largest = ds.beta[is_requested(ds).sel(size=32)]
    assert 0.35 < largest.min() < CRITICAL_BETA["square"] < largest.max() < 0.55
    assert any(request.purpose == "sharpen" for request in requests_of(ds))
    assert set(np.unique(ds.equilibrium_status)) <= {Status.EXACT, Status.CONVERGED, Status.UNREQUESTED}
    assert "reached the precision" in census(locate(square)).advice[-1]
    assert not slsweep.store.verify(square)


def test_a_finished_sweep_is_left_as_it_is(square_copy, precision):
    before = files_of(square_copy)
    refined(SQUARE, square_copy, precision=precision)
    assert files_of(square_copy) == before


class StopAtQuestion(Stop):
    """Reaches its time limit once it has been asked so many times, which happens about once for each task."""

    def __init__(self, questions):
        super().__init__()
        self.questions = questions

    @property
    def reason(self):
        self.questions -= 1
        return TIME_LIMIT if self.questions < 0 else None


def test_a_run_that_is_stopped_again_and_again_gives_the_same_bits(square, precision, tmp_path):
    store, stops = str(tmp_path / "a.zarr"), 0
    sweep = load({"model": SQUARE, "refine": {"precision": precision}})
    while api.compute(sweep, store, StopAtQuestion(4 * 2**stops), 0, None, lambda _: None).stopped_by:
        assert "pending" in census(locate(store)).advice[-1]
        stops += 1
    assert stops >= 2
    assert_same(store, square)
    assert requests_of(slsweep.open(store)) == requests_of(slsweep.open(square))


@pytest.mark.parametrize("workers", [1, 2])
def test_workers_give_the_same_bits(square, precision, tmp_path, workers):
    refined(SQUARE, tmp_path / "a.zarr", workers=workers, precision=precision)
    assert_same(tmp_path / "a.zarr", square)


def test_redone_points_come_back_with_the_effort_that_they_had(square, precision, square_copy):
    longest = max(requests_of(slsweep.open(square)), key=lambda request: request.ess or 0)
    assert slsweep.store.redo(square_copy, {"size": longest.at["size"]})["equilibrium"] > len(longest.values)
    assert "pending" in census(locate(square_copy)).advice[-1]
    refined(SQUARE, square_copy, precision=precision)
    assert_same(square_copy, square)


def test_a_merged_store_keeps_the_requests_and_goes_on(square, precision, tmp_path):
    slsweep.run({"model": SQUARE | {"size": 4}}, tmp_path / "plain.zarr", workers=0, report=False)
    slsweep.store.merge([tmp_path / "plain.zarr", square], tmp_path / "both.zarr")
    assert "has not come to its end" in census(locate(tmp_path / "both.zarr")).advice[-1]
    ds, before = refined(SQUARE, tmp_path / "both.zarr", precision=2 * precision), slsweep.open(square)
    assert stopped_by(ds) == ["precision"]
    xr.testing.assert_equal(ds.binder.sel(size=before["size"]), before.binder)


def test_the_budget_stops_it_and_a_larger_one_keeps_the_old_values(square_copy, precision, caplog):
    before = slsweep.open(square_copy).load()
    budget = 2 * float(before.site_updates.sum())
    ds = refined(SQUARE, square_copy, precision=precision / 3, max_updates=budget)
    assert stopped_by(ds) == ["max_updates"]
    assert 0.75 * budget < ds.site_updates.sum() < 1.15 * budget
    assert "Raise max_updates" in caplog.text
    xr.testing.assert_equal(ds.binder.sel(beta=before.beta).where(is_requested(before)), before.binder)


def test_the_drift_stops_exact_values_and_the_size_that_it_names_helps(tmp_path):
    ds = refined(CURIE_WEISS, tmp_path / "a.zarr", precision=1e-5)
    before = transitions(ds)
    assert stopped_by(ds) == ["drift"]
    size = int(re.search(r"Add size (\d+)", ds.attrs["refine"])[1])
    after = transitions(refined(CURIE_WEISS | {"size": [*CURIE_WEISS["size"], size]}, tmp_path / "a.zarr"))
    assert after.critical_err < 0.7 * before.critical_err
    assert abs(after.critical - 1) < 3 * after.critical_err


def test_a_drift_of_sampled_values_is_confirmed_once_with_twice_the_samples(tmp_path):
    model = SQUARE | {"size": [12, 16]}
    ds = refined(model, tmp_path / "a.zarr", precision=1e-5)
    confirmed = [request for request in requests_of(ds) if request.purpose == "confirm"]
    assert stopped_by(ds) == ["drift"]
    assert 16 in [request.at["size"] for request in confirmed]
    assert {request.round for request in confirmed} == {requests_of(ds)[-1].round}
    assert requests_of(refined(model, tmp_path / "a.zarr", precision=1e-5)) == requests_of(ds)


def test_without_a_transition_the_largest_sizes_are_spared(tmp_path):
    cycle = {"family": "ising", "graph": "cycle", "size": [16, 32, 64, 128, 4096], "beta": [0, 2]}
    sweep = {"model": cycle, "refine": {}}
    ds = slsweep.run(sweep, tmp_path / "a.zarr", workers=0)
    assert stopped_by(ds) == ["no_transition"]
    assert not is_requested(ds).sel(size=4096).any()
    assert "[refine] stopped at size 128: no transition" in (tmp_path / "a.html").read_text("utf-8")


def test_a_function_of_two_parameters_gives_the_line_and_is_called_only_where_asked(tmp_path):
    calls = set()

    def magnet(size, temperature, coupling):
        calls.add((size, temperature, coupling))
        return slsweep.Ising(slsweep.generate("complete", size), coupling / temperature)

    model = {"function": magnet, "size": CURIE_WEISS["size"], "coupling": [1.0, 2.0], "temperature": [0.5, 3]}
    ds = refined(model, tmp_path / "a.zarr", precision=0.01)
    found = transitions(ds)
    assert [outcome["row"] for outcome in json.loads(ds.attrs["refine"])] == [{"coupling": 1}, {"coupling": 2}]
    assert (abs(found.critical - found.coupling) < 3 * found.critical_err).all()
    assert (found.critical_err < 0.02 * found.critical).all()
    asked = is_requested(ds)
    assert all(asked.sel(size=n, temperature=t, coupling=j) for n, t, j in calls if t not in (0.5, 3))


def test_a_random_model_gains_instances(tmp_path):
    def magnet(size, beta, seed):
        strength = 1 + np.random.default_rng(seed).normal() / size**0.5
        return slsweep.Ising(slsweep.generate("complete", size), beta * strength)

    tightened({"function": magnet, "size": [32, 128, 512], "beta": [0.6, 2]}, tmp_path / "a.zarr")
    ds = slsweep.open(tmp_path / "a.zarr")
    found = transitions(ds)
    assert stopped_by(ds) == ["precision"]
    assert ds.sizes["instance"] > 16
    assert abs(found.critical - 1) < 3 * found.critical_err


def test_other_sections_are_measured_at_the_chosen_points(tmp_path):
    ds = refined(CURIE_WEISS, tmp_path / "a.zarr", sections={"covariance": {"matrices": False}}, precision=0.05)
    assert not is_requested(ds).all()
    xr.testing.assert_equal(ds.eta.notnull(), is_requested(ds))


def test_a_plan_counts_the_next_round_and_says_so(square, precision, tmp_path, caplog):
    sweep = {"model": SQUARE, "refine": {"precision": precision}}
    fresh = slsweep.plan(sweep, tmp_path / "a.zarr", pilot_seconds=0).sections["equilibrium"]
    assert fresh.left == 2 * len(first_values((0.2, 0.7)))
    assert "only the next round" in caplog.text
    assert not list(tmp_path.iterdir())
    finished = slsweep.plan(sweep, square, pilot_seconds=0).sections["equilibrium"]
    assert (finished.runs, finished.left) == (is_requested(slsweep.open(square)).sum(), 0)


def test_a_critical_point_just_beyond_the_range_gets_new_values_at_its_end(square, precision):
    row = Row(load({"model": SQUARE, "refine": {"precision": precision}}), slsweep.open(square), at={})
    values = spaced_values(row, 0, np.log(0.71), np.log(0.73), count=3, reuse=False)
    assert len(values) == 2  # the end itself has been run already
    assert 0.68 < min(values) < max(values) <= 0.7


def test_the_first_values_are_short_and_keep_those_listed():
    assert first_values((0.5, 50.0)) == (0.5, 0.9, 1.6, 3, 5, 9, 16, 30, 50)
    assert first_values((0.0, 1.0))[0] == 0.062
    fine = tuple(np.linspace(1, 2, 21))
    assert first_values(fine) == fine


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ({"size": 8}, {}, "two or more under 'size'"),
        ({"beta": 0.4}, {}, "needs a range"),
        ({"beta": 0.4, "field": [-1, 1]}, {}, "cannot be negative"),
        ({"graph": "random_regular", "degree": [3, 4], "beta": 0.4}, {}, "'degree' cannot take values between"),
        ({}, {"precision": 0}, "precision = 0"),
        ({}, {"max_update": 1e9}, "did you mean 'max_updates'"),
        ({}, {"max_updates": "1e9"}, "without quotes"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, model, keys, message):
    with pytest.raises(InputError, match=rf"\[refine\].*{message}"):
        refined(SQUARE | model, tmp_path / "a.zarr", **keys)
    assert not list(tmp_path.iterdir())
