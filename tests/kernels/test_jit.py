import os
import subprocess
import sys

CALLEE = "from slsweep.kernels.jit import inlined\n\n@inlined\ndef factor():\n    return {}\n"
CALLER = """from slsweep.kernels.callee import factor
from slsweep.kernels.jit import kernel

@kernel
def scaled(x):
    return factor() * x
"""
PROGRAM = """import sys, slsweep.kernels
slsweep.kernels.__path__.append(sys.argv[1])
from slsweep.kernels.caller import scaled
print(scaled(1), scaled(0.5), sum(scaled.stats.cache_hits.values()))
"""


def test_the_cache_serves_each_signature_and_never_a_stale_callee_or_an_empty_file(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)

    def run(factor):
        (tmp_path / "callee.py").write_text(CALLEE.format(factor))
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path], env=env, text=True).split()

    assert [run(2), run(2), run(30)] == [["2", "1.0", "0"], ["2", "1.0", "2"], ["30", "15.0", "0"]]
    for path in (tmp_path / "cache").rglob("*.nb*"):  # as a power cut leaves them
        path.write_bytes(b"")
    assert [run(30), run(30)] == [["30", "15.0", "0"], ["30", "15.0", "2"]]


ENERGIES = """import numpy as np, slsweep
for beta in (0.1, 0.2, 0.3):
    model = slsweep.Ising(slsweep.generate("path", 5), beta, field=np.arange(5) / 100)
    print(slsweep.measure.equilibrium(model).energy.item())
"""


def test_a_first_run_which_compiles_gives_the_bits_of_a_later_one(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, later = (subprocess.check_output([sys.executable, "-c", ENERGIES], env=env).split() for _ in range(2))
    assert len(first) == 3
    assert first == later
