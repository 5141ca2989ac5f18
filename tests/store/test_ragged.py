"""Designs that are not rectangles."""

import numpy as np
import pytest

import slsweep
from slsweep import InputError
from slsweep.schema.variables import Status
from slsweep.sweep import load
from tests.fakes import assert_same, run_fake, sweep_of


def test_each_size_gets_its_own_number_of_instances(tmp_path):
    assert run_fake(sweep_of(instances={4: 3, 6: 1}), tmp_path / "a").total == 8
    ds = slsweep.open(tmp_path / "a").sel(beta=0.2)
    done, not_asked = Status.CONVERGED, Status.UNREQUESTED
    assert ds.equilibrium_status.values.tolist() == [[done] * 3, [done, not_asked, not_asked]]
    np.testing.assert_array_equal(ds.energy.notnull(), ds.equilibrium_status == done)
    assert run_fake(sweep_of(instances=3), tmp_path / "a").total == 4
    run_fake(sweep_of(instances=3), tmp_path / "whole")
    assert_same(tmp_path / "a", tmp_path / "whole")


def test_a_function_is_called_only_at_requested_points(tmp_path):
    def pair(size, instance, beta):
        coupling = {2: [1.0, 2.0, 3.0], 3: [4.0]}[size][instance]
        return slsweep.Ising(coupling * (1 - np.eye(size)), beta)

    keys = {"instances": {"2": 3, "3": 1}, "model": {"function": pair, "size": [2, 3], "beta": 0.1}}
    for _ in range(2):
        ds = slsweep.run(keys, tmp_path / "a", workers=0, report=False)
    assert ds.energy.count("instance").values.tolist() == [3, 1]
    assert ds.n_sites.values.tolist() == [[2] * 3, [3] * 3]


@pytest.mark.parametrize(
    ("instances", "message"),
    [
        ({4: 3}, "counts for the sizes 4, and the sizes are 4, 6"),
        ({4: 3, 6: 1, 8: 1}, "counts for the sizes 4, 6, 8"),
        ({4: 3, 6: 0}, "instances of size 6"),
        ({"small": 3}, "a count for each size"),
        ({}, "a count for each size"),
    ],
)
def test_a_bad_table_of_counts_is_refused(instances, message):
    with pytest.raises(InputError, match=message):
        load(sweep_of(instances=instances))
