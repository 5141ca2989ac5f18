import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import xarray as xr

import slsweep
from slsweep.report import write_report
from slsweep.schema.variables import Status
from tests.analysis import stores
from tests.analysis.synthetic import scaling_sweep, stored


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + "|"


def test_the_page_gives_the_answers_and_needs_no_network(tmp_path):
    page = Page(write_report(scaling_sweep(np.linspace(0.3, 0.44, 15)), tmp_path / "a.html"))
    assert "|0.3700" in page.text or "|0.3699" in page.text
    assert "0.3 to 0.34|proved fast|tree uniqueness" in page.text
    assert "|unconverged|" in page.text
    assert page.tags.count("img") == 5
    assert all(link.startswith(("data:", "#")) for link in page.links)


def test_users_text_stays_text(tmp_path):
    page = Page(write_report(slsweep.open(stores.own_files()), tmp_path / "a.html"))
    assert not {"script", "b", "i"} & set(page.tags)
    assert "x" not in page.links
    for text in ("</pre><script>alert(1)</script>", "<i>mine", *stores.FILES):
        assert text in page.text


def test_a_store_with_no_results_yet_has_a_report(tmp_path):
    ds = slsweep.open(stores.cycles()).compute()
    blank = {name: xr.full_like(v, np.nan if v.dtype.kind == "f" else Status.PENDING) for name, v in ds.items()}
    page = Page(write_report(ds.assign(blank), tmp_path / "a.html"))
    assert "section|pending|" in page.text


def test_a_single_point_lists_its_values(tmp_path):
    ds = slsweep.open(stores.cycles()).sel(size=6, beta=0.3, field=0)
    assert Page(write_report(ds, tmp_path / "a.html")).text.count("|0.46295|") == 1


def test_a_bracket_without_a_value_is_listed(tmp_path):
    ds = stored({"eta": np.nan, "eta_lower": 1.5, "eta_upper": 40.0}, 16)
    assert "|– [1.5, 40]|" in Page(write_report(ds, tmp_path / "a.html")).text


def test_only_html_is_written(tmp_path):
    with pytest.raises(slsweep.InputError, match=r"\.html"):
        write_report(slsweep.open(stores.cycles()), tmp_path / "a.toml")


def test_analysis_loads_neither_ray_nor_numba(tmp_path):
    code = f"""
import sys, slsweep, slsweep.export, slsweep.report
store = {str(stores.random_graphs())!r}
slsweep.report.write_report(slsweep.open(store), "a.html")
slsweep.export.export(store, "a.csv")
slsweep.analysis.influence_decay(store, size=8).compute()
assert not {{"ray", "numba"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_page_counts_the_points_whose_equilibrium_is_only_checked(tmp_path):
    ds = slsweep.open(stores.cycles())[["energy", "equilibrium_status", "equilibrium_guarantee"]].compute()
    words = ds.equilibrium_guarantee.flag_meanings.split()
    ds["equilibrium_guarantee"][:] = words.index("proved")
    assert "known_states" not in write_report(ds.isel(size=0, beta=0, field=0), tmp_path / "a.html").read_text("utf-8")
    ds["equilibrium_guarantee"][{"size": 0}] = words.index("checked")
    page = write_report(ds.isel(beta=0, field=0), tmp_path / "a.html").read_text("utf-8")
    assert "<td>equilibrium</td><td>2</td><td>1</td>" in page
    assert "known_states" in page
