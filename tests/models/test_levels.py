import networkx as nx
import numpy as np
import pytest
from scipy.special import softmax

import slsweep
from slsweep.exact.enumeration import probabilities, states


@pytest.mark.parametrize(
    "model", [slsweep.Ising(nx.cycle_graph(5), 0.3, field=0.2), slsweep.Hardcore(nx.cycle_graph(5), 0.3)]
)
def test_the_level_and_the_energy_give_the_law(model):
    colder = model.at_level(1.7)
    assert (model.level, colder.level) == (0.3, 1.7)
    law = probabilities(colder)
    possible = np.flatnonzero(law)
    beta = model.inverse_temperature(1.7)
    np.testing.assert_allclose(softmax(-beta * model.energy(states(model, possible))), law[possible])
    assert model.level_at(beta) == pytest.approx(1.7)
