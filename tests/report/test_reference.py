from pathlib import Path

from slsweep.measurements import REGISTRY
from slsweep.report.reference import reference


def test_the_reference_page_is_current():
    page = (Path(__file__).parents[2] / "docs" / "variables.md").read_text(encoding="utf-8")
    assert page.strip() == reference(), "run: python -m slsweep.report.reference > docs/variables.md"
    for section, variables in REGISTRY.items():
        assert all(f"`{v.name}`" in page or f"`{v.name.replace(section, '<section>')}`" in page for v in variables)
