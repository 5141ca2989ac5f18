from pathlib import Path

from slsweep.measurements import REGISTRY
from slsweep.report.reference import reference


def test_the_reference_page_is_current():
    page = (Path(__file__).parents[2] / "docs" / "variables.md").read_text(encoding="utf-8")
    assert page.strip() == reference(), "run: python -m slsweep.report.reference > docs/variables.md"
    assert all(f"`{v.name.removesuffix('_err')}`" in page for section in REGISTRY.values() for v in section)
