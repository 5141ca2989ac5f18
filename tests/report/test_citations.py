import re
from pathlib import Path

import pytest

import slsweep
from slsweep.cli import main
from slsweep.report import citations, write_report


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


def test_without_a_store_only_slsweep_is_cited():
    assert cited(citations.bibtex()) == {"slsweep"}


def test_every_method_cites_known_papers():
    assert {key for *_, keys in citations.METHODS for key in keys} <= citations.PAPERS.keys()


def test_the_bibliography_is_current():
    page = (Path(__file__).parents[2] / "docs/bibliography.md").read_text("utf-8")
    assert page == citations.bibliography() + "\n", "run `python -m slsweep.report.citations > docs/bibliography.md`"
