import os
import subprocess
import sys

import pytest

import slsweep

RING = {"family": "ising", "graph": "cycle", "size": 100, "beta": 0.3}


@pytest.mark.parametrize("case", ["chains", "ladder"])
def test_the_kernels_agree_with_the_cpu_in_the_simulator(case):
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-m", "tests.gpu.simulated", case], env=simulated, check=True)


def test_without_the_extra_the_request_is_refused_and_no_store_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr("slsweep.devices.find_spec", lambda _: None)
    with pytest.raises(slsweep.InputError, match="extra `gpu` is not installed"):
        slsweep.sample(slsweep.Ising(slsweep.generate("cycle", 8), 0.3), device="GPU")
    with pytest.raises(slsweep.InputError, match="extra `gpu` is not installed"):
        slsweep.run({"device": "gpu", "model": RING}, out=tmp_path / "a.zarr")
    assert list(tmp_path.iterdir()) == []


def test_without_a_card_the_request_is_refused(monkeypatch):
    monkeypatch.setattr("slsweep.devices.find_spec", lambda _: True)
    monkeypatch.setattr("numba.cuda.is_available", lambda: False)
    with pytest.raises(slsweep.InputError, match="no NVIDIA card"):
        slsweep.sample(slsweep.Ising(slsweep.generate("cycle", 8), 0.3), device="gpu")


def test_an_unknown_device_is_named(tmp_path):
    with pytest.raises(slsweep.InputError, match="device = 'cuda' is unknown"):
        slsweep.run({"device": "cuda", "model": RING}, out=tmp_path / "a.zarr")
