"""`[quench]` against Glauber's closed form, the share of its time in the kernels, and the critical decay.

python benchmarks/quench.py              the ring's coverage and the shares, in a few seconds
python benchmarks/quench.py --critical   m(t) on the critical 256×256 torus, in under a minute

Times are CPU time on one core.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from unittest import mock

import numpy as np

from slsweep import Hardcore, Ising, SherringtonKirkpatrick, generate
from slsweep.kernels.glauber import dense, sliced, weighted
from slsweep.measure import quench

# -β/(νz), with β = 1/8, ν = 1 and z = 2.1665.
CRITICAL_EXPONENT = -0.0577


def ring(n=256, beta=0.3, seeds=100):
    """Each Fourier mode of the mean spins shrinks by 1 - (1 - tanh 2β·cos k)/n in a step."""
    times, model = np.array([0.25, 1, 4, 16]), Ising(generate("cycle", n), beta)
    modes = (1 - (1 - np.tanh(2 * beta) * np.cos(2 * np.pi * np.arange(n) / n)) / n) ** (n * times[:, None])
    for start, name, truth in ("plus", "quench_magnetization", modes[:, 0]), ("random", "quench_memory", modes.mean(1)):
        runs = (quench(model, start=start, times=times, waiting_times=0, seed=seed) for seed in range(seeds))
        deviations = np.array([(run[name].values.ravel() - truth) / run[f"{name}_err"].values.ravel() for run in runs])
        covered = ", ".join(f"{share:.0%}" for share in (abs(deviations) < 2).mean(axis=0))
        print(f"ring, {name} from {start}: two errors cover {covered} of {seeds} seeds at t = {times}")


def share_in_kernel(name, model, module, kernel, **keys):
    """Only the kernel that updates the spins is counted."""
    inner, spent = getattr(module, kernel), []

    def timed(*arguments):
        start = time.process_time()
        inner(*arguments)
        spent.append(time.process_time() - start)

    quench(model, times=1, waiting_times=0)
    with mock.patch.object(module, kernel, timed):
        start = time.process_time()
        quench(model, seed=1, **keys)
        seconds = time.process_time() - start
    print(f"{name:44}{seconds:6.2f} s, {sum(spent) / seconds:.0%} in {kernel}")


def shares():
    torus, graph = Ising(generate("square", 45), 0.44), generate("random_regular", 1000, degree=3, seed=1)
    share_in_kernel("45×45 torus", torus, sliced, "ising_steps")
    share_in_kernel("the same at each of 200 sweeps", torus, sliced, "ising_steps", times=range(200), waiting_times=0)
    share_in_kernel("ring of 64 sites", Ising(generate("cycle", 64), 0.5), sliced, "ising_steps")
    share_in_kernel("hardcore, 3-regular, 1,000 sites", Hardcore(graph, 3.0), sliced, "hardcore_steps")
    glass = Ising(generate("cubic", 6, couplings="gaussian", seed=1), 1.0)
    share_in_kernel("6×6×6 Gaussian glass", glass, weighted, "sparse_steps")
    share_in_kernel("SK, 100 sites", SherringtonKirkpatrick(100, 1.5, seed=1), dense, "dense_steps")


def critical():
    """Fit a line to log m against log t, from 64 sweeps, where the start is forgotten, to 1,024."""
    model, times = Ising(generate("square", 256), np.log1p(2**0.5) / 2), 2.0 ** np.arange(6, 11)
    start = time.process_time()
    found = quench(model, start="plus", times=times, waiting_times=0, seed=1).squeeze()
    means, errors = found.quench_magnetization.values, found.quench_magnetization_err.values
    slope = np.polyfit(np.log(times), np.log(means), 1)[0]
    error = np.hypot(*(errors / means)[[0, -1]]) / np.log(times[-1] / times[0])
    print(f"m ∝ t^({slope:.5f} ± {error:.5f}), against {CRITICAL_EXPONENT}, in {time.process_time() - start:.0f} s")
    print("slopes between doublings:", np.diff(np.log2(means)).round(4))


if __name__ == "__main__":
    if "--critical" in sys.argv:
        critical()
    else:
        ring()
        shares()
