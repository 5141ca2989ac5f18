import re
from pathlib import Path

import numpy as np
import pytest

import slsweep
from slsweep.cli import main
from slsweep.report import citations, write_report
from slsweep.schema.variables import Status


def cited(text):
    return set(re.findall(r"@misc\{(\w+),", text))


def test_a_store_cites_just_the_methods_that_it_used(tmp_path, capsys):
    model = {"family": "hardcore", "graph": "cycle", "size": 6, "fugacity": 0.5}
    sweep = {"model": model, "covariance": {}, "mixing": {"dynamics": ["field", "swendsen_wang"]}}
    ds = slsweep.run(sweep, tmp_path / "s.zarr", workers=0, report=False)
    with pytest.raises(SystemExit, match="0"):
        main(["cite", str(tmp_path / "s.zarr")])
    text = capsys.readouterr().out
    assert cited(text) == {"slsweep", "anari2020", "hayes2006", "levin2017", "chen_feng2024"}
    assert text.count("{") == text.count("}")
    page = write_report(ds, tmp_path / "s.html").read_text("utf-8")
    assert "arXiv:2105.15005" in page
    assert "Swendsen and Wang" not in page


def metropolis(model, states, rng):
    """A user's chain that has the name of a built-in one. At β = 0 it draws every state afresh from the measure."""
    return rng.choice(np.array([-1, 1], np.int8), states.shape)


@pytest.mark.parametrize(("dynamics", "is_cited"), [("metropolis", True), (metropolis, False)])
def test_metropolis_is_cited_only_for_the_built_in_chain(dynamics, is_cited, tmp_path):
    model = {"family": "ising", "graph": "path", "size": 3, "beta": 0.0 if callable(dynamics) else 0.3}
    sweep = {"model": model, "mixing": {"dynamics": [dynamics], "precision": 0.1}}
    ds = slsweep.run(sweep, tmp_path / "s.zarr", workers=0, report=False)
    assert ds.dynamics.values.tolist() == ["metropolis"]
    assert ds.mixing_status.isin([Status.EXACT, Status.CONVERGED, Status.PARTIAL]).all()
    assert ("metropolis1953" in citations.methods(ds)[1]) == is_cited


def test_without_a_store_only_slsweep_is_cited():
    assert cited(citations.bibtex()) == {"slsweep"}


def test_every_method_cites_known_papers():
    assert {key for *_, keys in citations.METHODS for key in keys} <= citations.PAPERS.keys()


def test_the_bibliography_is_current():
    page = (Path(__file__).parents[2] / "docs/bibliography.md").read_text("utf-8")
    assert page == citations.bibliography() + "\n", "run `python -m slsweep.report.citations > docs/bibliography.md`"
