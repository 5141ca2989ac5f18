import tracemalloc

import pytest

from slsweep import InputError, SherringtonKirkpatrick, generate, limits
from slsweep.sweep import check_feasible, load

ISING = {"family": "ising", "graph": "square", "size": 4, "beta": 0.3}
MANY = {"start": 0, "stop": 1, "num": 4000}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": ISING | {"beta": MANY | {"num": 10**12}}}, "beta: num = 1000000000000: .*limit"),
        ({"model": ISING | {"size": range(3, 10**30)}}, "size: .*limit"),
        ({"model": ISING | {"beta": MANY, "field": MANY}}, "4,000 field × 4,000 beta: 16,000,000 points"),
        ({"model": ISING | {"couplings": "bimodal"}, "instances": 10**12}, "instances = .*limit"),
        *(
            ({"model": ISING | {"graph": graph, "size": [4, 10**9]} | more}, "size = 1000000000: .*limit")
            for graph, more in {"square": {}, "path": {}, "complete": {}, "tree": {"degree": 3}}.items()
        ),
        ({"model": ISING | {"graph": "erdos_renyi", "size": 10**7, "degree": 10**6}}, "edges, and the limit"),
        ({"model": {"family": "sk", "size": 10**6, "beta": 1}}, "size = 1000000: .*dense matrix"),
        ({"model": {"family": "hardcore", "graph": "complete", "size": 10**6, "fugacity": 1}}, "dense matrix"),
        ({"model": ISING | {"size": 1000}, "covariance": {"matrices": True}}, "matrices = true: .*limit"),
    ],
)
def test_past_a_limit_nothing_is_allocated(keys, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            load(keys)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_past_the_machines_memory(monkeypatch):
    monkeypatch.setattr(limits, "machine_memory", lambda: 10**9)
    for attempt in (
        lambda: check_feasible(load({"model": ISING | {"size": [4, 5000]}})),
        lambda: generate("cubic", 300),
        lambda: SherringtonKirkpatrick(20_000, 1),
    ):
        with pytest.raises(InputError, match=r"size = \d+.*GB of memory is needed, and this machine has 1.0 GB"):
            attempt()


def test_a_measurement_must_fit_the_memory_of_a_local_run_only(monkeypatch):
    monkeypatch.setattr(limits, "machine_memory", lambda: 10**8)
    sweep = load({"model": ISING | {"graph": "cycle", "size": 24}})
    check_feasible(sweep, local=False)
    with pytest.raises(InputError, match=r"\[equilibrium\] at size = 24.*memory"):
        check_feasible(sweep)


def test_a_narrow_graph_is_exact_at_any_size():
    check_feasible(load({"model": ISING | {"graph": "path", "size": 5000}, "covariance": {"method": "exact"}}))


def test_curie_weiss_is_exact_at_any_size():
    sweep = load({"model": ISING | {"graph": "complete", "size": 1000}, "equilibrium": {"method": "exact"}})
    check_feasible(sweep)
    assert sweep.n_sites({"size": 1000}) == 1000


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": ISING | {"size": [3, 4]}, "mixing": {"method": "exact"}}, r"\[mixing\] at size = 4.*exact"),
        *(
            ({"model": ISING | {"size": [3, 30], "boundary": "open"}, name: {"method": "exact"}}, f"{name}.*width 30")
            for name in ("equilibrium", "covariance", "localization")
        ),
        ({"model": ISING | {"size": [3, 10]}, "mixing": {"method": "exact"}}, r"\[mixing\] at size = 10.*exact"),
        ({"model": ISING | {"size": [4, 200], "boundary": "open"}, "covariance": {}}, r"\[covariance\] at size = 200"),
        (
            {
                "model": {"family": "hardcore", "graph": "square", "size": 8, "fugacity": 1, "boundary": "open"},
                "equilibrium": {"sampler": "cluster"},
            },
            r"\[equilibrium\].*cluster",
        ),
    ],
)
def test_settings_that_cannot_serve_the_model(keys, cause):
    with pytest.raises(InputError, match=cause):
        check_feasible(load(keys))
