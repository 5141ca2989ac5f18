"""Every public function and class explains itself, every example runs, and the manual names what is stored."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
from numpydoc.validate import validate

import slsweep
from slsweep.measurements import REGISTRY

ROOT = Path(__file__).parents[1]
# Each module of the reference, with the names that it lists if those are not all of `__all__`.
MODULES = dict(re.findall(r"automodule:: (\S+)(?:\s+:members: (.*))?", (ROOT / "docs/api.md").read_text("utf-8")))
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in ROOT.glob("slsweep/**/*.py")
    if ">>> " in path.read_text("utf-8")
)
# Left out: the line on which the text starts, whether there is more than a summary or a See Also, and capitals at the
# start of a description, which may be a symbol such as η.
NOT_CHECKED = {"GL01", "ES01", "SA01", "PR08", "RT04"}


def public(module):
    listed, module = MODULES[module], import_module(module)
    for name in listed.split(", ") if listed else module.__all__:
        if inspect.isfunction(thing := getattr(module, name)) or inspect.isclass(thing):
            yield f"{module.__name__}.{name}", thing


def test_the_reference_has_every_public_module():
    subpackages = {f"slsweep.{name}" for name in slsweep.__all__ if inspect.ismodule(getattr(slsweep, name))}
    assert subpackages - {"slsweep.models"} <= set(MODULES), "add them to docs/api.md"


@pytest.mark.parametrize("module", MODULES)
def test_the_public_docstrings_are_complete(module):
    faults = []
    for name, thing in public(module):
        unchecked = NOT_CHECKED | ({"PR01"} if "Attributes\n" in (thing.__doc__ or "") else set())  # a record
        faults += [f"{name}: {text}" for code, text in validate(name)["errors"] if code not in unchecked]
    assert not faults, "\n".join(faults)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Examples that run the same sweep share its store."""
    return tmp_path_factory.mktemp("examples")


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module, folder, monkeypatch):
    import matplotlib.pyplot as plt

    monkeypatch.chdir(folder)
    outcome = doctest.testmod(import_module(module), verbose=False)
    plt.close("all")
    assert outcome.attempted
    assert not outcome.failed


def test_the_glossary_defines_every_stored_quantity():
    glossary = (ROOT / "docs/glossary.md").read_text("utf-8")
    names = {v.name for variables in REGISTRY.values() for v in variables if not v.flags}
    missing = {name for name in names if f"`{name}`" not in glossary}
    missing = {name for name in missing if f"`{re.sub('_(err|lower|upper)$', '', name)}`" not in glossary}
    assert not missing, "define these in docs/glossary.md"


def test_the_citation_file_has_the_version():
    assert f"\nversion: {slsweep.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
