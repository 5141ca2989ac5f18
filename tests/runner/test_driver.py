"""Scheduling, pausing, retrying and stopping, with the worker in this process."""

import os
import signal
import threading
import time
from unittest.mock import Mock

import numpy as np
import pytest

import slsweep
from slsweep import InputError
from slsweep.cli import display
from slsweep.measurements.protocol import Cost, Immediate, Result, complete
from slsweep.progress import _describe
from slsweep.runner import schedule, stopping
from slsweep.runner.stopping import TIME_LIMIT, Stop, seconds_of
from slsweep.runner.tasks import Batch, Outcome, Paused, Reservation
from slsweep.runner.worker import Job, Worker
from slsweep.schema.variables import Status
from slsweep.store import checkpoints
from slsweep.sweep import load
from tests.fakes import Fake, assert_same, run_fake, sweep_of


@pytest.fixture
def pause_every_round(monkeypatch):
    monkeypatch.setattr(schedule, "PAUSE_SECONDS", 0.0)
    monkeypatch.setattr(schedule, "CHECKPOINT_SECONDS", 0.0)


class StopAfter(Stop):
    """Sends this process a signal once so many rounds have run."""

    def __init__(self, fake, rounds, number=signal.SIGTERM):
        super().__init__()
        self.fake, self.rounds, self.number = fake, rounds, number

    @property
    def reason(self):
        if len(self.fake.logged()) >= self.rounds:
            os.kill(os.getpid(), self.number)
        return super().reason


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("paused", [False, True])
def test_however_a_unit_is_cut_it_equals_complete(tmp_path, request, shards, paused):
    if paused:
        request.getfixturevalue("pause_every_round")
    fake, sweep = Fake(shards, rounds=3), load(sweep_of())
    run_fake(sweep_of(), tmp_path / "a", fake)
    energy, settings = slsweep.open(tmp_path / "a").energy.load(), sweep.sections["equilibrium"]
    for point in sweep.points():
        expected = complete(fake(sweep.model(point), settings), sweep.seed_of(point, settings))
        assert energy.sel(size=point["size"], beta=point["beta"]).item() == expected.values["energy"]


def test_the_cheapest_work_starts_first(tmp_path):
    started = []

    def plan(model, settings):
        seconds = model.n * model.beta * (10 if settings.name == "covariance" else 1)
        return Immediate(lambda _: started.append(seconds) or Result(Status.EXACT), Cost(seconds))

    run_fake(sweep_of([4, 100], [0.125, 1], {"equilibrium": {}, "covariance": {}}), tmp_path / "a", plan)
    assert started == [0.5, 4, 5, 12.5, 40, 100, 125, 1000]


def forecast_schedule(*classes):
    """A schedule of (number of units, forecast seconds of each)."""
    waiting, first = schedule.Schedule(Mock(), [{}]), 0
    for units, _ in classes:
        waiting.add(0, np.arange(first, first := first + units), 0, {})
    for units, seconds in classes:
        waiting.record(waiting.take(*waiting.reservations(), 1), Outcome(costs=[(seconds, 0)] * units))
    return waiting


@pytest.mark.parametrize(("workers", "first"), [(1, 0), (2, 0), (20, 100)])
def test_a_unit_for_which_the_others_would_wait_starts_out_of_turn(workers, first):
    waiting = forecast_schedule((100, 10), (1, 100))
    assert waiting.take(*waiting.reservations(), workers).points[0] == first


def test_the_time_left_corrects_itself():
    waiting = forecast_schedule((2, 1), (3, 10))
    (reserved,) = waiting.reservations()
    assert waiting.core_seconds_left() == 32
    for _ in range(2):
        waiting.record(
            waiting.take(reserved, 1), Outcome(seconds=50, taken=1, finished=1, block=Mock(points=np.ones(1)))
        )
    assert waiting.core_seconds_left() == 3 * 500
    waiting.record(waiting.take(reserved, 1), Outcome(seconds=4000, taken=1, paused=Paused(2, 1, {})))
    assert waiting.core_seconds_left() == 3 * 8000 - 4000


def test_a_wrong_forecast_for_one_section_is_not_held_against_another():
    waiting = schedule.Schedule(Mock(), [{}, {}])
    for variant in range(2):
        waiting.add(variant, np.arange(2), 0, {})
    (reserved,) = waiting.reservations()
    for seconds in 1, 10:
        waiting.record(waiting.take(reserved, 1), Outcome(costs=[(seconds, 0)] * 2))
    waiting.record(waiting.take(reserved, 1), Outcome(seconds=50, taken=1, finished=1, block=Mock(points=np.ones(1))))
    assert waiting.core_seconds_left() == 50 + 2 * 10


def test_progress_names_the_slowest_point(tmp_path, monkeypatch, pause_every_round):
    monkeypatch.setattr("slsweep.runner.driver.SLOW_SECONDS", 0.1)
    lines = []

    def plan(model, settings):
        return Fake(1, 10, 0.05 * (model.beta == 0.4))(model, settings)

    run_fake(sweep_of(4), tmp_path / "a", plan, watch=lambda now: lines.append(_describe(now)))
    assert any(line.endswith("; slowest: [equilibrium] at beta = 0.4") for line in lines)


@pytest.mark.parametrize(("number", "rounds"), [(signal.SIGINT, 3), (signal.SIGTERM, 7), (signal.SIGTERM, 13)])
def test_a_signal_saves_every_round(tmp_path, number, rounds):
    fake, handler = Fake(shards=2, rounds=4, nap=0.1, log=tmp_path / "log"), signal.getsignal(number)
    progress = run_fake(sweep_of(4), tmp_path / "a", fake, stop=StopAfter(fake, rounds, number))
    assert progress.stopped_by == number.name
    assert progress.done or progress.checkpointed
    assert signal.getsignal(number) == handler
    run_fake(sweep_of(4), tmp_path / "a", Fake(2, 4, log=fake.log))
    assert len(fake.rounds_run()) == len(set(fake.rounds_run())) == 2 * (2 * 4 + 1)
    run_fake(sweep_of(4), tmp_path / "straight", Fake(2, 4))
    assert_same(tmp_path / "a", tmp_path / "straight")
    assert not (tmp_path / "a" / "checkpoints").exists()


@pytest.mark.parametrize("change", ["extension", "version"])
def test_checkpoints_outlive_an_extension_but_not_a_version(tmp_path, monkeypatch, change):
    fake = Fake(shards=1, rounds=50, nap=0.05, log=tmp_path / "log")
    run_fake(sweep_of(6, 0.4), tmp_path / "a", fake, stop=StopAfter(fake, 2))
    assert len(list((tmp_path / "a" / "checkpoints").iterdir())) == 1
    if change == "version":
        monkeypatch.setattr(checkpoints, "code_digest", lambda: "0123456789ab")
    run_fake(sweep_of(), tmp_path / "a", Fake(1, 50, log=fake.log))
    assert fake.rounds_run().count(("equilibrium", "6", "0.4", "0", "0")) == (2 if change == "version" else 1)
    assert not (tmp_path / "a" / "checkpoints").exists()


def test_each_point_records_its_version(tmp_path, monkeypatch):
    first = slsweep.__version__
    run_fake(sweep_of(4, 0.2), tmp_path / "a")
    monkeypatch.setattr(slsweep, "__version__", "9.1")
    run_fake(sweep_of(4), tmp_path / "a")
    version = slsweep.open(tmp_path / "a").equilibrium_version
    assert [version.flag_meanings.split()[k] for k in version.values.ravel()] == [first, "9.1"]


def test_a_long_call_does_not_hold_up_a_stop(tmp_path, monkeypatch):
    monkeypatch.setattr("slsweep.runner.driver.GRACE_SECONDS", 0.1)
    fake = Fake(shards=1, rounds=1, nap=3, log=tmp_path / "log")
    progress = run_fake(sweep_of(4, 0.2), tmp_path / "a", fake, stop=StopAfter(fake, 1))
    assert (progress.stopped_by, progress.done, progress.checkpointed) == ("SIGTERM", 0, 0)


@pytest.mark.parametrize("paused", [False, True])
def test_a_unit_that_keeps_failing_is_marked_and_the_rest_go_on(tmp_path, request, paused):
    if paused:
        request.getfixturevalue("pause_every_round")
    fake = Fake(log=tmp_path / "log", raises_at=0.3)
    keys = sweep_of(4, [0.2, 0.3, 0.4])
    progress = run_fake(keys, tmp_path / "a", fake)
    assert (progress.done, progress.failed) == (3, 1)
    assert fake.rounds_run().count(("equilibrium", "4", "0.3", "0", "0")) == schedule.TRIES
    assert (slsweep.open(tmp_path / "a").equilibrium_status == Status.FAILED).values.ravel().tolist() == [0, 1, 0]
    assert "ZeroDivisionError" in slsweep.open_diagnostics(tmp_path / "a").equilibrium_error.sel(beta=0.3).values.item()
    assert run_fake(keys, tmp_path / "a").total == 1
    assert (slsweep.open_diagnostics(tmp_path / "a").equilibrium_error.values == "").all()
    run_fake(keys, tmp_path / "straight")
    assert_same(tmp_path / "a", tmp_path / "straight")


def test_a_passing_error_is_retried(tmp_path):
    errors = [MemoryError(), OSError()]

    def compute(seed):
        if errors:
            raise errors.pop()
        return Result(Status.EXACT, {"energy": 1})

    assert not run_fake(sweep_of(4, 0.2), tmp_path / "a", lambda *_: Immediate(compute, Cost(0))).failed
    assert slsweep.open(tmp_path / "a").energy.values.item() == 1


@pytest.mark.parametrize(
    ("result", "memory", "error"),
    [(Result(Status.EXACT, {"energy": 1, "enregy": 1}), 0, "enregy"), (Result(Status.EXACT), 1e18, "GB of memory")],
)
def test_a_result_or_a_need_that_does_not_fit_fails_its_point(tmp_path, result, memory, error):
    assert run_fake(sweep_of(4, 0.2), tmp_path / "a", lambda *_: Immediate(lambda _: result, Cost(0, memory))).failed
    assert error in slsweep.open_diagnostics(tmp_path / "a").equilibrium_error.values.item()
    assert np.isnan(slsweep.open(tmp_path / "a").energy).all()


@pytest.mark.parametrize("source", ["option", "slurm"])
def test_a_time_limit_stops_before_its_deadline(tmp_path, monkeypatch, source):
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + (2 if source == "slurm" else 10**6)))
    stop = Stop("0:01" if source == "option" else None)
    progress = run_fake(sweep_of(), tmp_path / "a", Fake(rounds=10**6, nap=0.01), stop=stop)
    assert (progress.stopped_by, progress.done) == (TIME_LIMIT, 0)


def test_a_time_limit_holds_while_a_model_is_being_built(tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "LEAST_PREPARATION_SECONDS", 0)
    released = threading.Event()

    def slow(beta):
        released.wait(30)
        return slsweep.Ising(slsweep.generate("path", 3), beta)

    with pytest.raises(TimeoutError, match="nothing was computed"):
        slsweep.run({"model": {"function": slow, "beta": [0.1]}, "equilibrium": {}}, tmp_path / "a", 0, time_limit=0.5)
    released.set()
    assert not list(tmp_path.iterdir())


def test_a_stop_before_any_work_does_not_claim_to_have_saved_some(tmp_path, capsys):
    display.show_outcome(str(tmp_path / "a"), run_fake(sweep_of(), tmp_path / "a", stop=Stop("0.001s")))
    assert "after 0 of 4 runs. No work had got far enough to be saved." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), ("90s", 90), ("30 min", 1800), ("1.5H", 5400), ("2:30", 150), ("1-12:00:00", 129600)],
)
def test_durations(text, seconds):
    assert seconds_of(text) == seconds


@pytest.mark.parametrize("text", ["soon", "0", "-5", "1,5h", "1-12", "nan"])
def test_bad_durations(text):
    with pytest.raises(InputError, match="time limit"):
        seconds_of(text)


def test_compiling_does_not_count_in_the_pace_of_the_work():
    from numba.core.compiler_lock import global_compiler_lock

    def compute(seed):
        with global_compiler_lock:
            time.sleep(0.05)
        return Result(Status.EXACT)

    sweep = load(sweep_of(4, 0.2))
    worker = Worker(Job(sweep, [sweep.sections["equilibrium"]], lambda *_: Immediate(compute, Cost(0)), [{}]))
    started = time.perf_counter()
    outcome = worker.run(Batch(0, np.arange(1), 10, Reservation(2**30)))
    assert outcome.taken == 1
    assert outcome.seconds <= time.perf_counter() - started - 0.05


@pytest.mark.parametrize(("workers", "longer"), [(100, False), (100_000, True)])
def test_large_states_come_back_less_often_where_the_driver_could_not_keep_up(workers, longer):
    waiting = schedule.Schedule(None, [{}])
    waiting.add(0, np.arange(1), 0, {0: {0: checkpoints.Saved.of(1, False, bytes(10**6))}})
    assert (waiting.take(*waiting.reservations(), workers).seconds > schedule.CHECKPOINT_SECONDS) == longer
