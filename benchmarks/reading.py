"""The time to read graph files, how it grows with their length, and how fast a gzip bomb is refused.

Run: python benchmarks/reading.py. Times are CPU seconds, the best of two.
"""

import gzip
import io
import time
import tracemalloc

import numpy as np

from slsweep import InputError
from slsweep.models.readers import parse_graph

LINES = 100_000


def seconds(data, name, repeats=2):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        parse_graph(data, name)
        times.append(time.process_time() - start)
    return min(times)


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


def main():
    short, long = ring_files(LINES), ring_files(10 * LINES)
    for name in short:
        times = seconds(short[name].encode(), name), seconds(long[name].encode(), name)
        print(
            f"{name:18} {LINES:,} lines {times[0]:.3f} s, ten times more {times[1]:.2f} s: {times[1] / times[0]:.1f}×"
        )

    upper, stream = np.triu(np.random.default_rng(1).normal(size=(2000, 2000)), 1), io.BytesIO()
    np.savetxt(stream, upper + upper.T, delimiter=",")
    print(f"2,000 × 2,000 matrix of {stream.tell() / 1e6:.0f} MB: {seconds(stream.getvalue(), 'matrix.csv'):.2f} s")

    bomb = gzip.compress(b"1 2\n" * 2**22) * 1000
    tracemalloc.start()
    start = time.process_time()
    try:
        parse_graph(bomb, "bomb.txt.gz")
    except InputError as error:
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        print(f"17 GB of gzip: refused in {time.process_time() - start:.2f} s with {peak:.0f} MB of memory ({error})")


if __name__ == "__main__":
    main()
