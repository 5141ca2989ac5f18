import math

import mpmath
import numpy as np
import pytest
from scipy import sparse

from slsweep import InputError, bounds, exact
from slsweep.exact.curie_weiss import Magnetization
from slsweep.exact.curves import MagnetizationCurve
from slsweep.models import CurieWeiss, Hardcore, Ising, generate
from tests.exact.reference import plain_law, plain_matrix, random_model

CRITICAL = math.log(1 + math.sqrt(2)) / 2
TABLE = [
    (Ising(generate("cycle", 6), 0.3), (0.4629504330, 0.3325236127, 0.4629504330), (0.819893, 0.609691, 0.540416)),
    (CurieWeiss(6, 0.8), (0.3964170906, 0.3817404324, 0.3967489889), (1.165456, 0.756120, 0.513748)),
    (Hardcore(generate("cycle", 6), 1), (0.2928932188, 0.1427352189, 0.3125), (1.215385, 0.898740, 0.811010)),
    (Hardcore(generate("path", 5), 2), (0.2040988659, 0.0798523083, 0.2283966078), (1.270491, 1.126499, 0.875702)),
]


@pytest.mark.parametrize(("model", "gaps", "etas"), TABLE)
def test_gaps_and_their_bounds(model, gaps, etas):
    worst = exact.eta_worst(model)
    lower = bounds.theorems(model, worst)["spectral_independence"].gap
    assert (exact.gap(model), lower, exact.moments(model).gap_upper) == pytest.approx(gaps, abs=1e-9)
    assert worst[:3] == pytest.approx(etas, abs=1e-6)


@pytest.mark.parametrize(("side", "eigenvalue"), [(3, 0.997409385126011), (4, 0.999245567376453)])
def test_gap_of_the_critical_torus(side, eigenvalue):
    assert exact.gap(Ising(generate("square", side), CRITICAL)) == pytest.approx(side**2 * (1 - eigenvalue), rel=1e-9)


@pytest.mark.parametrize(("n", "beta"), [(5, 0), (13, 0), (13, 0.4), (12, 3), (8, 5), (5, 50)])
def test_gap_of_the_cycle(n, beta):
    assert exact.gap(Ising(generate("cycle", n), beta)) == pytest.approx(2 / (1 + math.exp(4 * beta)), rel=1e-8, abs=0)


@pytest.mark.parametrize(("n", "beta"), [(12, 6), (12, 50), (12, 1000), (5, 1000)])
def test_a_gap_below_resolution_is_nan(n, beta):
    assert math.isnan(exact.gap(Ising(generate("cycle", n), beta)))


@pytest.mark.parametrize("seed", range(8))
def test_kernel_gap_and_curves_follow_their_definitions(seed):
    model = random_model(seed, n=5 + seed // 2, strength=2)
    matrix, (_, law, _), transition = plain_matrix(model), plain_law(model), exact.GlauberTransition(model)
    inside = np.ix_(law > 0, law > 0)
    assert transition.matrix == pytest.approx(matrix[inside], abs=1e-13)
    second = np.sort(np.linalg.eigvals(matrix[inside]).real)[-2]
    assert exact.gap(model) == pytest.approx(model.n * (1 - second), abs=1e-10)
    mode = exact.slowest_mode(transition)
    assert (law @ (matrix @ mode - second * mode) ** 2, law @ mode, law @ mode**2) == pytest.approx(
        (0, 0, 1), abs=1e-10
    )
    start = exact.point_law(exact.states(model)[1])
    worst, named = exact.distances(transition), exact.distances(transition, start)
    for steps in (0, 1, 7, 40, 23, 300):
        power = np.linalg.matrix_power(matrix, steps)
        assert exact.glauber_law(model, start, steps) == pytest.approx(power[1], abs=1e-12)
        assert worst(steps) == pytest.approx(np.abs(power - law)[law > 0].sum(axis=1).max() / 2, abs=1e-11)
        assert named(steps) == pytest.approx(np.abs(power[1] - law).sum() / 2, abs=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_iterative_methods_agree_with_dense_ones(seed, monkeypatch):
    model = random_model(seed, n=8, strength=5)
    start, dense = exact.point_law(exact.states(model)[0]), exact.GlauberTransition(model)
    steps = [0, 3, 70, 200, 150, 1000, 30_000, 20_000, 10**6]
    expected = [exact.distances(dense, start)(count) for count in steps]
    gap = exact.gap_of(dense)
    monkeypatch.setattr("slsweep.exact.transitions.DENSE_STATES", 0)
    monkeypatch.setattr("slsweep.exact.gaps.DIRECT_STATES", 0)
    transition = exact.GlauberTransition(model)
    assert list(map(exact.distances(transition, start), steps)) == pytest.approx(expected, abs=1e-8)
    mode = exact.slowest_mode(transition) * transition.root
    if gap > 1e-8:
        assert transition.symmetric_step(mode) == pytest.approx((1 - gap / 8) * mode, abs=1e-8)
    else:
        assert np.isnan(mode).any()
    with pytest.raises(InputError, match="name a start"):
        exact.distances(transition)


def test_another_dynamics_needs_only_a_step_or_a_matrix():
    model = random_model(2, n=12, strength=0.2)
    glauber = exact.GlauberTransition(model)

    class TwoSteps(exact.Transition):
        def step(self, law):
            return glauber.step(glauber.step(law))

    expected = 1 - (1 - exact.gap(model) / 12) ** 2
    assert exact.gap_of(TwoSteps(glauber.log_stationary)) == pytest.approx(expected)
    small = random_model(1)
    lazy = (plain_matrix(small) + np.eye(2**small.n)) / 2
    assert exact.gap_of(exact.MatrixTransition(exact.log_probabilities(small), lazy, small.n)) == pytest.approx(
        exact.gap(small) / 2
    )


@pytest.mark.parametrize(("beta", "field"), [(0, 0), (0.5, 0), (1.5, 0.1), (4, 0.3), (12, 0), (30, 0.05)])
def test_curie_weiss_dynamics_equal_those_of_the_full_chain(beta, field):
    model = CurieWeiss(7, beta, field)
    chain, full = Magnetization(model), exact.GlauberTransition(model)
    assert exact.gap(model) == pytest.approx(exact.gap_of(full), rel=1e-9, abs=0)
    lumped = MagnetizationCurve(chain, np.eye(8)[0], chain.log_gap())
    plain = exact.distances(full, np.eye(128)[0])
    for steps in (0, 5, 100, 3000, round(7 / exact.gap(model))):
        assert lumped(steps) == pytest.approx(plain(steps), abs=1e-8)


@pytest.mark.parametrize(("n", "beta", "field"), [(256, 1.2, 0), (256, 1.5, 0), (300, 2, 0.1), (1000, 3, 0)])
def test_curie_weiss_gap_behind_a_barrier(n, beta, field):
    """Sturm's count of the eigenvalues below a value, in as many digits as it takes."""
    log_gap = Magnetization(CurieWeiss(n, beta, field)).log_gap()
    with mpmath.workdps(60 + int(-log_gap)):
        rises = [1 / (1 + mpmath.exp(-2 * beta * (mpmath.mpf(2 * k - n + 1) / n + field))) for k in range(n)]
        up, down = (
            [(n - k) * p for k, p in enumerate(rises)] + [0],
            [0] + [(k + 1) * (1 - p) for k, p in enumerate(rises)],
        )

        def below(value):
            pivot, count = 1, 0
            for k in range(n + 1):
                pivot = up[k] + down[k] - value - up[k - 1] * down[k] / pivot
                count += pivot < 0
            return count

        assert [below(mpmath.exp(log_gap + shift)) for shift in (-1e-9, 1e-9)] == [1, 2]


def test_curie_weiss_gap_at_a_hundred_thousand_sites():
    n = 10**5
    assert exact.gap(CurieWeiss(n, 0.5)) == pytest.approx(0.5, rel=1e-4)
    m = 0.8585596366401103
    barrier = 1.5 * m**2 / 2 - ((1 + m) * math.log1p(m) + (1 - m) * math.log1p(-m)) / 2
    assert Magnetization(CurieWeiss(n, 1.5)).log_gap() == pytest.approx(-n * barrier, abs=3)


def test_late_curves_in_the_subspace_of_the_slow_modes():
    model = Ising(generate("cycle", 8), 2.0, 0.02)
    matrix, (_, law, _), worst = plain_matrix(model), plain_law(model), exact.distances(exact.GlauberTransition(model))
    for steps in (5000, 12_345, 7777, 45_678, 100):
        truth = np.abs(np.linalg.matrix_power(matrix, steps) - law).sum(axis=1).max() / 2
        assert worst(steps) == pytest.approx(truth, abs=1e-10)
    assert worst._basis is not None


def lifted_walk(n):
    """The walk of Diaconis, Holmes and Neal keeps the uniform law, and is not reversible."""
    return (1 - 2 / n) * np.roll(np.eye(n), 1, axis=1) + 2 / n * np.eye(n)[-np.arange(n)]


def second_modulus(matrix):
    return np.sort(np.abs(np.linalg.eigvals(matrix)))[-2]


class ByStep(exact.Transition):
    def __init__(self, logs, matrix):
        super().__init__(logs)
        self.given = matrix

    def step(self, law):
        return law @ self.given


@pytest.mark.parametrize("kind", [exact.MatrixTransition, ByStep])
@pytest.mark.parametrize("dense_states", [1024, 0])
def test_a_users_chain_is_checked(kind, dense_states, monkeypatch):
    monkeypatch.setattr("slsweep.exact.transitions.DENSE_STATES", dense_states)
    walk, uniform = lifted_walk(16), np.zeros(16)
    for needs_balance in exact.gap_of, exact.slowest_mode:
        with pytest.raises(InputError, match="needs a reversible chain"):
            needs_balance(kind(uniform, walk))
    assert exact.absolute_gap_of(kind(uniform, walk)) == pytest.approx(1 - second_modulus(walk))
    truth = np.abs(np.linalg.matrix_power(walk, 70)[0] - 1 / 16).sum() / 2
    assert exact.distances(kind(uniform, walk), np.eye(16)[0])(70) == pytest.approx(truth)
    faults = [
        (uniform, 0.99 * walk, "sum to 0.99"),
        (uniform, walk - np.eye(16), "not stochastic"),
        (uniform, 2 * walk - np.eye(16), "holds the probability -"),
        (np.arange(16) / 100, walk, "does not keep"),
        (np.full(16, np.nan), walk, "log_stationary must"),
    ]
    for logs, matrix, message in faults:
        for use in exact.gap_of, exact.absolute_gap_of, lambda chain: exact.distances(chain, np.eye(16)[0]):
            with pytest.raises(InputError, match=message):
                use(kind(logs, matrix))


def test_matrices_as_users_give_them():
    model = random_model(2, n=6)
    glauber, logs = exact.GlauberTransition(model), exact.log_probabilities(model)
    for matrix in glauber.matrix, plain_matrix(model).astype(np.float32), sparse.csr_array(plain_matrix(model)):
        assert exact.gap_of(exact.MatrixTransition(logs + 3, matrix, 6)) == pytest.approx(exact.gap(model), rel=1e-5)
    with pytest.raises(InputError, match="transpose it"):
        exact.MatrixTransition(logs, glauber.matrix.T)
    with pytest.raises(InputError, match=r"shape \(3, 3\)"):
        exact.MatrixTransition(logs, np.eye(3))
    with pytest.raises(InputError, match="does not keep"):  # however seldom it moves
        exact.MatrixTransition([0, 1], [[1 - 1e-12, 1e-12], [1e-12, 1 - 1e-12]])
    with pytest.raises(InputError, match="sum to 1"):
        exact.distances(glauber, np.ones(64))


def test_a_nearly_periodic_chain_has_two_different_gaps():
    slow, flip = np.array([[1 - 1e-8, 1e-8], [1e-8, 1 - 1e-8]]), np.array([[1e-11, 1 - 1e-11], [1 - 1e-11, 1e-11]])
    chain = exact.MatrixTransition(np.zeros(4), np.kron(slow, flip))
    assert exact.gap_of(chain) == pytest.approx(2e-8, rel=1e-6)
    assert exact.absolute_gap_of(chain) == pytest.approx(2e-11, rel=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_metropolis_and_scan_follow_their_definitions(seed, monkeypatch):
    model = random_model(seed, n=7, strength=(0.1, 3)[seed % 2])
    law, numbers, upper = plain_law(model)[1], np.arange(128), model.conditional(exact.states(model))
    metropolis, scan = np.zeros((128, 128)), np.eye(128)
    for site in range(7):
        flip = np.minimum(law[numbers ^ 1 << site] / np.maximum(law, 1e-300), 1)
        metropolis[numbers, numbers ^ 1 << site] = flip / 7
        metropolis[numbers, numbers] += (1 - flip) / 7
        resample = np.zeros((128, 128))
        resample[numbers, numbers | 1 << site] += upper[:, site]
        resample[numbers, numbers & ~(1 << site)] += 1 - upper[:, site]
        scan = scan @ resample
    for dense_states in 1024, 0:
        monkeypatch.setattr("slsweep.exact.transitions.DENSE_STATES", dense_states)
        for chain, matrix in (exact.MetropolisTransition(model), metropolis), (exact.ScanTransition(model), scan):
            inside = matrix[np.ix_(law > 0, law > 0)]
            assert chain.matrix == pytest.approx(inside, abs=1e-13)
            assert exact.absolute_gap_of(chain) == pytest.approx(chain.steps_per_sweep * (1 - second_modulus(inside)))
            for steps in 3, 201, 1000:
                truth = np.abs(np.linalg.matrix_power(matrix, steps)[0] - law).sum() / 2
                assert exact.distances(chain, np.eye(128)[0])(steps) == pytest.approx(truth, abs=1e-8)
