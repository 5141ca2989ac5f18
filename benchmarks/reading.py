"""The time to read graph files, how it grows with their length, and how fast a gzip bomb is refused.

python benchmarks/reading.py [--quick]

Times are CPU seconds, the best of three. Each read is made in a new process, so that a short file does not gain from
memory that an earlier read left behind.
"""

import gzip
import multiprocessing
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from slsweep import InputError, read_graph

LINES = 10_000 if "--quick" in sys.argv else 100_000


def in_new_process(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def one_read(path):
    start = time.process_time()
    read_graph(path)
    return time.process_time() - start


def seconds(path):
    return min(in_new_process(one_read, path) for _ in range(3))


def ring_files(n):
    """A ring of n sites in a shuffled order, in each format that has a line for each edge or site."""
    rng = np.random.default_rng(1)
    edges = [(k + 1, (k + 1) % n + 1, rng.normal()) for k in rng.permutation(n).tolist()]

    def lines(form):
        return "".join(form.format(*edge) for edge in edges)

    return {
        "numbers.txt": lines("{} {} {}\n"),
        "words.csv": "source,target,weight\n" + lines("site {},site {},{}\n"),
        "networkx.edgelist": lines("({}, 0) ({}, 0) {{'weight': {}}}\n"),
        "dimacs.col": f"p edge {n} {n}\n" + lines("e {} {}\n"),
        "qbsolv.qubo": f"p qubo 0 {n + 1} 0 {n}\n" + lines("{} {} {}\n"),
        "metis.graph": f"{n} {n}\n" + "".join(f"{(k - 1) % n + 1} {(k + 1) % n + 1}\n" for k in range(n)),
    }


def write_rings(folder, n):
    files = ring_files(n)
    for name, text in files.items():
        Path(folder, f"{n} {name}").write_text(text)
    return list(files)


def main(folder):
    for n in (10, LINES, 10 * LINES):
        names = in_new_process(write_rings, folder, n)
    for name in names:
        read_graph(folder / f"10 {name}")  # loads the libraries
        short, long = (seconds(folder / f"{n} {name}") for n in (LINES, 10 * LINES))
        print(f"{name:18} {LINES:,} lines {short:.3f} s, ten times as many {long:.2f} s: {long / short:.1f} times")

    upper = np.triu(np.random.default_rng(1).normal(size=(2000, 2000)), 1)
    np.savetxt(folder / "matrix.csv", upper + upper.T, delimiter=",")
    print(f"2,000 × 2,000 matrix with 19 digits: {seconds(folder / 'matrix.csv'):.2f} s")

    (folder / "bomb.txt.gz").write_bytes(gzip.compress(b"1 2\n" * 2**22) * 1000)
    tracemalloc.start()
    start = time.process_time()
    try:
        read_graph(folder / "bomb.txt.gz")
    except InputError:
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        print(f"a gzip of 17 GB: refused in {time.process_time() - start:.2f} s, with {peak:.0f} MB of memory")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
