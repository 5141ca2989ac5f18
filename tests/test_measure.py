"""The functions of `slsweep.measure` are made from the sections, and explain every key."""

import inspect
import subprocess
import sys

import pytest

import slsweep
from slsweep.measurements import SECTIONS


@pytest.mark.parametrize("name", SECTIONS)
def test_help_names_and_explains_every_key(name):
    function, keys = getattr(slsweep.measure, name), SECTIONS[name].model_fields
    assert set(inspect.signature(function).parameters) == {"model", "seed", *keys}
    unexplained = [key for key, field in keys.items() if not field.description]
    assert unexplained == [], f"give each of these keys of [{name}] a Field(description=...)"
    words = " ".join(function.__doc__.split())
    assert all(f"{key} : " in words and field.description in words for key, field in keys.items())


@pytest.mark.parametrize("name", SECTIONS)
def test_the_defaults_in_the_signature_are_the_sections(name):
    parameters = inspect.signature(getattr(slsweep.measure, name)).parameters
    defaults = {key: parameters[key].default for key in SECTIONS[name].model_fields}
    assert SECTIONS[name](**defaults).model_dump() == SECTIONS[name]().model_dump()


def test_the_stub_is_current():
    assert slsweep.measure._STUB.read_text("utf-8") == slsweep.measure._stub(), "run `python -m slsweep.measure`"


def test_reading_a_sweep_file_needs_no_numba():
    program = (
        "import sys, slsweep.sweep; slsweep.sweep.load({'model': %r, 'mixing': {}}); print('numba' in sys.modules)"
    )
    model = {"family": "ising", "graph": "cycle", "size": 4, "beta": 0.1}
    assert subprocess.check_output([sys.executable, "-c", program % model], text=True) == "False\n"


def test_opening_a_store_loads_neither_the_sections_nor_the_models():
    program = "import sys, slsweep; slsweep.open; print({'slsweep.measurements', 'slsweep.models'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
