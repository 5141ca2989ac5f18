import io
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import slsweep
from slsweep.cli import main, reporter
from slsweep.conclusion import Conclusion
from slsweep.measurements.protocol import Result
from slsweep.runner.stopping import Stop
from slsweep.schema.variables import Status
from slsweep.sweep import load
from tests.fakes import Fake, files_of, run_fake, sweep_of

SWEEP = """
seed = 3
instances = 2
[model]
family = "ising"
graph = "random_regular"
couplings = "gaussian"
degree = 3
size = [4, 6]
beta = [0.2, 0.4]
[equilibrium]
[covariance]
"""
ONE_POINT = '[model]\nfamily = "ising"\ngraph = "path"\nsize = 2\nbeta = 1\n'


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    Path("a.toml").write_text(SWEEP)

    def call(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return exit.value.code, "".join(capsys.readouterr())

    return call


def test_plan_run_status_and_the_rest(cli):
    code, text = cli("plan", "a.toml")
    assert (code, text.split("\n")[2].split()[:3]) == (0, ["equilibrium", "8", "8"])
    assert [path.name for path in Path().iterdir()] == ["a.toml"]
    files = int(text.split()[-2])

    code, text = cli("run", "a.toml", "--workers", 0)
    assert code == 0
    assert "Computed 16 runs" in text
    assert "report: results/a.html\n" in text
    assert Path("results/a.html").stat().st_size
    assert 0.7 < files / len(files_of(Path("results/a.zarr"))) < 1.4
    assert "Nothing was left" in cli("run", "a.toml", "--workers", 0, "--no-report")[1]
    assert cli("plan", "a.toml")[1].split("\n")[2].split()[:3] == ["equilibrium", "8", "0"]
    assert cli("status", "results/a.zarr")[1].split() == ["section", "exact", "equilibrium", "8", "covariance", "8"]

    assert cli("plot", "results/a.zarr", "--out", "a.svg", "--variable", "energy", "--where", "size=4")[0] == 0
    assert cli("export", "results/a.zarr", "a.csv")[0] == 0
    assert len(Path("a.csv").read_text().splitlines()) == 9
    assert "<svg" in Path("a.svg").read_text()


def test_model_at_gives_the_model_that_was_measured(cli):
    ds = slsweep.run("a.toml", workers=0, report=False)
    point = {"size": 6, "instance": 1, "beta": 0.4}
    model = slsweep.model_at("results/a.zarr", **point)
    assert slsweep.measure.equilibrium(model).energy == ds.energy.sel(point).values
    with pytest.raises(slsweep.InputError, match="choose one value of instance and of beta"):
        slsweep.model_at("results/a.zarr", size=6)


def test_a_store_keeps_its_input_files_and_their_labels(cli):
    Path("a b.txt").write_text("Åse Bo\nBo Cy\n", encoding="utf-8")
    Path("c.txt").write_text("1 2\n2 3\n3 7\n")
    keys = {"model": {"family": "hardcore", "graph": "file", "file": "a b.txt", "fugacity": 2}, "covariance": {}}
    assert slsweep.run(keys, "f.zarr", workers=0, report=False).eta.dims == ()
    keys["model"]["file"] = ["a b.txt", "c.txt"]
    ds = slsweep.run(keys, "f.zarr", workers=0, report=False)
    assert (ds.file.values.tolist(), ds.n_sites.values.tolist()) == (["a b.txt", "c.txt"], [3, 4])
    Path("a b.txt").unlink()
    mean = slsweep.open_matrices("f.zarr", instance=0).site_mean
    np.testing.assert_allclose(mean.sel(site_i=["Åse", "Bo"]), [6 / 11, 2 / 11], rtol=1e-6)
    assert slsweep.open_matrices("f.zarr", instance=1).site_i.values.tolist() == [1, 2, 3, 7]
    assert set(slsweep.model_at("f.zarr", instance=0).labels) == {"Åse", "Bo", "Cy"}


def test_a_model_without_parameters_has_no_dimensions(cli):
    keys = {"model": {"function": lambda: slsweep.Ising([[0, 1], [1, 0]], beta=0.3)}, "covariance": {}}
    assert slsweep.run(keys, "f.zarr", workers=0, report=False).cov_norm.values == pytest.approx(1 + np.tanh(0.3))
    assert slsweep.open_matrices("f.zarr").covariance.shape == (2, 2)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("degree", "degre", "degre"),
        ("beta = [0.2, 0.4]", "beta = []", "beta"),
        ("size = [4, 6]", "size = 5", "size"),
        ("beta = [0.2, 0.4]", "beta = 1\ntemperature = 1", "temperature"),
        ("[covariance]", '[mixing]\ndynamics = "restricted_gaussian"\nmethod = "exact"', "mixing"),
        ("[covariance]", f"[mixing]\nblock_size = {2**63}", "block_size"),
        ("size = [4, 6]", "size = 1_000_000_000", "size"),
    ],
)
def test_a_bad_file_gets_one_message_before_ray_starts_and_leaves_nothing(cli, monkeypatch, old, new, named):
    monkeypatch.setattr("slsweep.runner.driver._open_pool", None)
    Path("a.toml").write_text(SWEEP.replace(old, new))
    code, text = cli("run", "a.toml")
    assert code == 2
    assert named in text.splitlines()[-1]
    assert [path.name for path in Path().iterdir()] == ["a.toml"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("run", "b.toml"), "b.toml"),
        (("run", "a.toml", "--workers", "-1"), "workers"),
        (("run", "a.toml", "--workers", "0", "--address", "auto"), "address"),
        (("run", "a.toml", "--time-limit", "soon"), "time limit"),
        (("run", "a.toml", "--out", "a.toml"), "not a slsweep store"),
        (("run", "a.toml", "--out", "runtime_resources/a.zarr"), "temporary folder"),
        (("run", "a.toml", "--out", "s3:/bucket/a.zarr"), "two slashes"),
        (("run", "~nobody_here.toml"), "~nobody_here.toml"),
        (("status", "~nobody_here"), "no store at"),
        (("status", "a.toml"), "no store at a.toml; give the store"),
        (("report", "nothing"), "no store at nothing"),
        (("plot", "nothing", "--out", "a.png", "--where", "size"), "KEY=VALUE"),
        (("example", "quikstart"), "did you mean 'quickstart'"),
    ],
)
def test_bad_arguments(cli, monkeypatch, arguments, named):
    monkeypatch.setattr("slsweep.runner.driver._open_pool", None)
    code, text = cli(*arguments)
    assert code == 2
    assert named in text


def test_failed_points_exit_with_1(cli, monkeypatch):
    monkeypatch.setattr("slsweep.measurements.equilibrium.enumerated.line_values", None)
    code, text = cli("run", "a.toml", "--workers", 0, "--no-report")
    assert code == 1
    assert "8 results failed" in text


def test_a_time_limit_exits_with_1(cli):
    code, text = cli("run", "a.toml", "--workers", 0, "--time-limit", "0.001s")
    assert code == 1
    assert "Stopped by the time limit" in text
    assert "16 results pending" in text


def test_points_that_the_latest_file_dropped_are_not_left_to_another_run(cli):
    cli("run", "a.toml", "--workers", 0, "--time-limit", "0.001s")
    smaller = SWEEP.replace("[4, 6]", "4").replace("[covariance]", "")
    Path("a.toml").write_text(smaller.replace("[0.2, 0.4]", "{start = 0.2, stop = 0.4, num = 2}"))
    assert "\n4 results pending: unless" in cli("run", "a.toml", "--workers", 0, "--time-limit", "0.001s")[1]
    text = cli("run", "a.toml", "--workers", 0, "--no-report")[1]
    assert "[equilibrium] 4 results pending: not in the latest sweep file" in text
    assert "[covariance] 8 results pending: not in the latest sweep file" in text
    assert "run the sweep file again" not in text
    assert "waiting for workers" not in text


def test_a_dropped_dynamics_or_field_is_not_in_the_latest_file(cli):
    keys = sweep_of(4, 0.2, {"mixing": {"dynamics": ["glauber", "swendsen_wang"]}})
    run_fake(keys | {"model": keys["model"] | {"field": [0, 1]}}, "s.zarr", stop=Stop("0.001s"))
    run_fake(keys | {"mixing": {}}, "s.zarr", stop=Stop("0.001s"))
    text = cli("status", "s.zarr")[1]
    assert "[mixing] 3 results pending: not in" in text
    assert "\n1 result pending: unless" in text


def test_plot_takes_a_hue_and_a_value_that_only_one_rounds_to(cli):
    Path("a.toml").write_text(SWEEP.replace("[0.2, 0.4]", "[0.2126, 0.2131, 0.4142, 0.6]").replace("[covariance]", ""))
    cli("run", "a.toml", "--workers", 0, "--no-report")
    command = "plot", "results/a.zarr", "--out", "a.svg", "--kind", "curves", "--x", "size", "--hue", "instance"
    assert cli(*command, "--where", "beta=0.41")[0] == 0
    assert all(text in Path("a.svg").read_text("utf-8") for text in ("β = 0.4142", "instance = 1"))
    for typed in ("0.213", "0.410", "1"):
        assert "the store has no beta" in cli(*command, "--where", f"beta={typed}")[1]


def test_a_failing_report_does_not_fail_the_run(cli, caplog):
    Path("results/a.html").mkdir(parents=True)
    assert cli("run", "a.toml", "--workers", 0)[0] == 0
    assert "report could not be written" in caplog.text
    assert slsweep.open("results/a.zarr").eta.notnull().all()


def test_the_report_replaces_an_older_report_and_no_other_page(cli):
    Path("one.toml").write_text(ONE_POINT)
    Path("paper.html").write_text("mine")
    assert "report: paper.report.html\n" in cli("run", "one.toml", "--out", "paper.zarr", "--workers", 0)[1]
    assert cli("report", "paper.zarr")[1] == "paper.report.html\n"
    assert Path("paper.html").read_text() == "mine"


@pytest.mark.parametrize("lost", [False, True])
def test_a_second_process_writes_the_report_or_else_this_one(cli, monkeypatch, lost):
    Path("one.toml").write_text(ONE_POINT)
    cli("run", "one.toml", "--workers", 0, "--no-report")
    monkeypatch.setattr(reporter, "_is_worth_a_process", lambda: True)
    monkeypatch.setattr(reporter, "conclude", lambda store: Conclusion("from here"))
    if lost:
        monkeypatch.setattr(sys, "executable", "false")
    text = cli("run", "one.toml", "--workers", 0)[1]
    assert text.endswith("report: from here\n" if lost else "report: results/one.html\n")
    assert Path("results/one.html").exists() != lost


@pytest.mark.parametrize(
    ("section", "values", "final", "advice"),
    [
        ("localization", {"path_eta_lower": [1.0]}, True, "Raise `paths`"),
        ("localization", {"path_eta_lower": [1.0]}, False, "Set max_sweeps"),
        ("mixing", {"stationarity_statistic": "energy"}, True, "does not keep the measure"),
        ("covariance", {"eta": 1.0, "eta_pinned_lower": [1.0]}, True, "raise `precision`"),
        ("covariance", {"eta_lower": 0.0, "eta_upper": 15.0}, True, "no key of the sweep file changes"),
        ("mixing", {"t_rel_lower": 5.0, "t_rel_upper": 9.0}, True, "no key of the sweep file changes"),
        ("covariance", {"eta": 1.0, "eta_pinned_lower": [1.0]}, False, "Set max_sweeps"),
    ],
)
def test_status_tells_too_few_paths_or_pinnings_from_too_few_sweeps(cli, section, values, final, advice):
    def plan(model, settings):
        measurement = Fake()(model, settings)
        measurement.finish = lambda state: Result(Status.PARTIAL, values, final=final)
        return measurement

    run_fake(sweep_of(4, 0.2, {section: {"pinned_fraction": 0.5} if section == "covariance" else {}}), "s.zarr", plan)
    (line,) = (line for line in cli("status", "s.zarr")[1].splitlines() if line.startswith("["))
    assert advice in line


def test_status_says_what_to_do(cli):
    run_fake(sweep_of(4, [0.2, 0.3, 0.9, 2], {"mixing": {"max_sweeps": 10}}), "s.zarr", Fake(raises_at=0.3))
    code, text = cli("status", "s.zarr")
    assert code == 0
    assert text.split()[:10] == ["section", "converged", "partial", "unconverged", "failed", "mixing", *"1111"]
    assert "ZeroDivisionError: [bold]no luck\n    at beta = 0.3\n" in text
    assert "Set max_sweeps = 100 in [mixing]" in text


def test_status_advises_no_budget_that_cannot_help(cli):
    Path("far.toml").write_text('[model]\nfamily = "mixture"\nseparation = [40, 60]\n[mixing]\n')
    assert cli("run", "far.toml", "--workers", 0, "--no-report")[0] == 0
    text = cli("status", "results/far.zarr")[1]
    assert "For 1 result, a method that runs no chains met its limit" in text
    assert "For 1 result, the chain takes more than 2000000 sweeps" in text
    assert "Set max_sweeps" not in text


def test_python_shows_progress_in_a_notebook_and_none_in_a_log(cli, monkeypatch, capsys):
    slsweep.run("a.toml", "log.zarr", workers=0, report=False)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    slsweep.run("a.toml", "notebook.zarr", workers=0, report=False)
    assert capsys.readouterr().out.startswith("\r0 of 16 runs")


@pytest.mark.parametrize("python", [False, True])
def test_a_terminal_gets_a_bar(cli, monkeypatch, python):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    if python:
        slsweep.run("a.toml", workers=0, report=False)
    else:
        cli("run", "a.toml", "--workers", 0, "--no-report")
    assert "16 of 16 runs, 1 worker" in terminal.getvalue()


def test_every_example_is_listed_and_loads(cli):
    names = [line.split()[0] for line in cli("example")[1].splitlines()]
    assert "quickstart" in names
    for name in names:
        Path("e.toml").write_text(cli("example", name)[1], encoding="utf-8")
        assert load("e.toml").n_points


def test_help_loads_no_heavy_library():
    code = "import sys, slsweep.cli; print({'numpy', 'pydantic', 'ray', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_verify_redo_and_merge(cli):
    run_fake(sweep_of(4, instances=2), "a.zarr")
    run_fake(sweep_of(6), "b.zarr")
    assert cli("merge", "a.zarr", "b.zarr", "--out", "c.zarr")[0] == 0
    assert cli("status", "c.zarr")[1].split() == ["section", "converged", "unrequested", "equilibrium", "6", "2"]
    cli("export", "c.zarr", "c.csv")
    assert len(Path("c.csv").read_text().splitlines()) == 1 + 6
    assert cli("verify", "c.zarr") == (0, "Every file is sound.\n")
    assert "Choose the results" in cli("redo", "c.zarr")[1]
    assert "Marked 2 of [equilibrium] pending" in cli("redo", "c.zarr", "--where", "size=6")[1]
    assert cli("redo", "c.zarr", "--where", "size=8")[0] == 2
    Path("c.zarr/energy/c.0.0.0.0").unlink()
    for command in (("verify", "c.zarr"), ("status", "c.zarr"), ("export", "c.zarr", "c.csv")):
        code, text = cli(*command)
        assert code == (2 if "export" in command else 1)
        assert "energy/c.0.0.0.0 is missing" in text
        assert "converged" not in text


def test_status_loads_no_heavy_library():
    code = "import sys, slsweep.cli.display; print({'scipy', 'pydantic', 'xarray', 'zarr'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
