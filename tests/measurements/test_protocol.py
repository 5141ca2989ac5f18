import pickle
from dataclasses import asdict

import numpy as np
import pytest

from slsweep import Hardcore, Ising, SherringtonKirkpatrick
from slsweep.measurements import plan
from slsweep.measurements.covariance.schema import Covariance
from slsweep.measurements.equilibrium.schema import Equilibrium
from slsweep.measurements.localization.schema import Localization
from slsweep.measurements.protocol import complete
from slsweep.models import generate

CASES = {
    "cluster": (Ising(generate("square", 8), 0.5, 0.01), Equilibrium(method="sampled")),
    "eliminated": (Ising(generate("square", 5), 0.5, 0.01), Equilibrium(ess=200_000)),
    "tempering": (SherringtonKirkpatrick(40, beta=1.5, seed=1), Equilibrium(sampler="tempering")),
    "free energy": (Hardcore(generate("cycle", 9), 3.0), Equilibrium(method="sampled", ess=200, free_energy=True)),
    "waves": (Hardcore(generate("triangular", 6), 2.0), Covariance(method="sampled")),
    "pinned": (
        Ising(generate("random_regular", 100, degree=3, seed=1), 0.3),
        Covariance(method="sampled", pinned_fraction=[0.7, 0.9]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_run_resumed_from_a_checkpoint_after_every_round_equals_a_straight_one(name):
    model, settings = CASES[name]
    seed = np.random.SeedSequence(1)

    def settled(state):
        while not plan(model, settings).done(state := pickle.loads(pickle.dumps(state))):
            state = plan(model, settings).advance(state)
        return state

    measurement = plan(model, settings)
    shards = [settled(measurement.start(seed, shard)) for shard in range(measurement.shards)]
    resumed = measurement.finish(settled(measurement.merge(shards)))
    np.testing.assert_equal(asdict(resumed), asdict(complete(plan(model, settings), seed)))


@pytest.mark.parametrize(("max_sweeps", "final"), [(100, False), (10**6, True)])
def test_a_result_is_final_only_where_no_budget_was_met(max_sweeps, final):
    model, keys = Ising(generate("cycle", 24), 0.8), {"method": "sampled", "max_sweeps": max_sweeps}
    paths = Localization(progress=0.1, paths=2, **keys).variant(scheme="gaussian")
    for settings in paths, Covariance(pinned_fraction=0.5, **keys):
        assert complete(plan(model, settings), np.random.SeedSequence(1)).final == final
