"""The ladder's kernels in each layout, against exact laws and against sums over unpacked states."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numba import njit
from numba.core.codegen import get_host_cpu_features

from slsweep import CurieWeiss, Hardcore, Ising, SherringtonKirkpatrick, exact, generate
from slsweep.chains.layout import CompleteLayout, CountedLayout, DenseLayout, HardcoreLayout, WeightedLayout, layout_for
from slsweep.chains.packed import unpack
from slsweep.kernels.ladder.rules import FIRST_SITE, MOMENTS, PROPOSED
from slsweep.kernels.ladder.sums import find_energies
from slsweep.kernels.ladder.tempering import sweep_parts, temper
from slsweep.kernels.ladder.weighted import LOG2_ERROR, cell_limits
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.kernels.simd.vectors import view, zeros
from slsweep.sampling.ladder.engines import observed
from tests.oracle import FIVE_SIGMA, p_value, small_models

RNG = np.random.default_rng(0)
REAL_COUPLINGS = {
    WeightedLayout: Ising(generate("square", 7, couplings="gaussian", random_field=0.5, seed=1), 1),
    DenseLayout: SherringtonKirkpatrick(70, 1, field=RNG.normal(size=70) / 3, seed=1),
    CompleteLayout: CurieWeiss(90, 1, field=RNG.normal(size=90) / 3),
}
LARGER = [
    *REAL_COUPLINGS.items(),
    (DenseLayout, Ising(generate("erdos_renyi", 41, degree=20.0, couplings="gaussian", seed=1), 1)),
    (CountedLayout, Ising(generate("square", 18, couplings="bimodal", seed=1), 1)),
    (HardcoreLayout, Hardcore(generate("erdos_renyi", 300, degree=3.0, seed=1), 1)),
]


def start(layout, parts, seed=0):
    """Random spins, or no particles, and the state of a generator."""
    bits = np.random.default_rng(seed).bit_generator.random_raw
    return layout.words_of(bits((parts, layout.model.n)) * layout.model.spins_can_flip), bits(STATE_SIZE)


def states_of(layout, words):
    bits = words[:, FIRST_SITE::2, None][:, np.argsort(layout.sites)]
    return unpack(bits, layout.model.values).reshape(-1, layout.model.n)


@pytest.mark.parametrize("kind", REAL_COUPLINGS)
def test_sweeps_of_real_couplings_reach_the_exact_law_of_each_rung(kind):
    model = small_models()["complete antiferromagnet" if kind is CompleteLayout else "real couplings"]
    layout = kind(model)
    betas = model.beta * np.tile(np.repeat([1.0, 1.15], 8), 2000)
    words, generator = start(layout, parts=2000)
    sweep_parts(words, generator, 40, layout.rule(betas))
    states = states_of(layout, words).reshape(-1, 2, 32, model.n)
    hotter, colder = (exact.probabilities(model.at_level(beta)) for beta in betas[[0, -1]])
    assert p_value(states[:, 0], hotter) > FIVE_SIGMA
    assert p_value(states[:, 1], colder) > FIVE_SIGMA
    assert p_value(states[:, 1], hotter) < FIVE_SIGMA


def assert_choices_are_those_of_double_precision(layout, coldest, sweeps):
    """An infinite bound on the rounding error sends every lane to double precision, with the same random numbers."""
    rule = layout.rule(np.linspace(0, 1, 16) ** 3 * coldest)
    distrusting = rule._replace(temperatures=rule.temperatures._replace(error_factors=np.array([np.inf])))
    first, second = start(layout, parts=1), start(layout, parts=1)
    sweep_parts(*first, sweeps, rule)
    sweep_parts(*second, sweeps, distrusting)
    assert np.array_equal(first[0], second[0])
    assert not np.array_equal(first[0], start(layout, parts=1)[0])


@pytest.mark.parametrize("kind", REAL_COUPLINGS)
@pytest.mark.parametrize("coldest", [2.0, 500.0])
def test_single_precision_never_changes_a_choice(kind, coldest):
    assert_choices_are_those_of_double_precision(kind(REAL_COUPLINGS[kind]), coldest, sweeps=150)


@pytest.mark.parametrize(("n", "scale"), [(1101, 1.0), (30, 1e-45), (30, 1e45)])
def test_tables_of_dense_couplings_hold_for_long_rows_and_any_scale(n, scale):
    """Rows of over 1,024 sites are summed in several pieces. These scales lie outside single precision."""
    upper = np.triu(np.random.default_rng(1).normal(size=(n, n)), 1) * scale / np.sqrt(n)
    model = Ising(upper + upper.T, 1 / scale)
    layout = DenseLayout(model)
    assert_choices_are_those_of_double_precision(layout, coldest=2 / scale, sweeps=2)
    words, _ = start(layout, parts=1)
    energies = np.empty(64)
    find_energies(words, layout.hamiltonian, energies)
    assert energies / scale == pytest.approx(model.energy(states_of(layout, words)) / scale, abs=1e-13 * n)


@pytest.mark.parametrize("features", ["", "+avx2", "+avx2,+avx512f,+avx512bw,+avx512vl,+avx512vbmi,+avx512vnni"])
def test_tables_are_looked_up_rightly_by_each_kind_of_processor(features):
    """A row of 1,101 sites takes the processors without VBMI more than one piece."""
    if not set(features.split(",")) <= {"", *get_host_cpu_features().split(",")}:
        pytest.skip("this processor lacks those instructions")
    program = """
import numpy as np
from numba import njit
from slsweep.kernels.ladder.quartets import GROUP_OFFSET, groups_of, read_patterns, sum_tables, tabulate
from slsweep.kernels.ladder.rules import FIRST_SITE
from slsweep.kernels.simd.vectors import view

@njit
def sum_first_row(words, tables, groups, sums):
    read_patterns(words, tables.patterns)
    found = sum_tables(tables.entries, 0, groups, tables.patterns)
    view(sums, 0, found)[0] = found

rng, n, sums = np.random.default_rng(0), 1101, np.empty(64, np.uint32)
couplings, words = rng.normal(size=(n, n)), rng.bit_generator.random_raw(FIRST_SITE + 2 * n)
tables = tabulate(couplings, digits=1)
sum_first_row(words, tables, groups_of(n), sums)
spins = 2.0 * (words[FIRST_SITE::2, None] >> np.arange(64, dtype=np.uint64) & 1) - 1
by_quartet = np.add.reduceat(couplings[0, :, None] * spins, np.arange(0, n, 4))
assert (sums == np.rint(by_quartet / tables.steps[0]).sum(axis=0) + GROUP_OFFSET * groups_of(n)).all()
"""
    processor = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", program], env=os.environ | processor, check=True)


def test_the_limits_of_every_cell_of_a_uniform_enclose_its_logarithm():
    @njit
    def fill(cells, tops, heights):
        like = zeros(np.float32, 64)
        for k in range(cells.size // 64):
            view(tops, 0, like)[k], view(heights, 0, like)[k] = cell_limits(view(cells, 0, like)[k])

    cells = np.arange(2**16)
    tops, heights = np.empty((2, cells.size), np.float32)
    fill(cells.astype(np.float32), tops, heights)
    assert np.abs(tops - np.log2((cells + 1) / 2**16 / PROPOSED)).max() < 0.85 * LOG2_ERROR
    assert (heights[1:] >= np.log2(1 + 1 / cells[1:])).all()
    assert heights[0] > 1e38


@pytest.mark.parametrize(("kind", "model"), LARGER)
def test_the_moments_are_those_of_the_states(kind, model):
    assert layout_for(model) is kind
    layout, rungs = kind(model), np.linspace(0.1, 1.5, 32)
    sums = np.zeros((1, len(MOMENTS), 128))
    kept = np.empty((1, 2, model.n), np.uint64)
    tables = layout.rule(rungs), rungs, np.zeros(2, np.uint64), layout.hamiltonian, observed(layout)
    temper(*start(layout, parts=2), (0, 1, 1, 1), 4, *tables, sums, kept)
    found = dict(zip(MOMENTS, sums[0], strict=True))

    states = unpack(kept[0][:, np.argsort(layout.sites), None], model.values).reshape(-1, model.n)
    spins = np.where(states > 0, 1.0, -1.0)
    products = spins * spins[np.arange(128) ^ 1]
    assert found["energy"] == pytest.approx(model.energy(states) / model.n, abs=1e-13)
    assert found["magnetization"] == pytest.approx(spins.mean(axis=1), abs=1e-13)
    assert found["overlap2"] == pytest.approx(products.mean(axis=1) ** 2, abs=1e-13)
    if isinstance(model, Ising):
        tails, heads, _ = model.network.edge_list()
        assert found["link_overlap"] == pytest.approx((products[:, tails] * products[:, heads]).mean(axis=1), abs=1e-13)
    if lattice := model.network.geometry:
        waves = products @ np.exp(1j * lattice.wave_phases().T) / model.n
        assert found["order2_k"] == pytest.approx((abs(waves) ** 2).mean(axis=1), abs=1e-13)


def test_the_complete_graph_needs_no_matrix():
    model = CurieWeiss(100_000, 1, field=RNG.normal(size=100_000))
    layout = layout_for(model)(model)
    sweep_parts(*start(layout, parts=1), 1, layout.rule(np.ones(16)))
    assert len(observed(layout).terms.pairs) + len(layout.hamiltonian.terms.pairs) == 5 * model.n
    assert not {"dense", "csr"} & vars(model.network).keys()
