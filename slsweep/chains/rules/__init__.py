"""The heat-bath rules, and the choice among them."""

from slsweep.chains.rules.base import NOTHING, Given, Kind, Levels, Pairing, Rule
from slsweep.chains.rules.counted import FewCounted, SlicedHardcore, SlicedIsing
from slsweep.chains.rules.weighted import CompleteIsing, DenseIsing, FewDense, FewWeighted, SparseIsing
from slsweep.models import CompleteNetwork, Hardcore, SpinModel

__all__ = ["NOTHING", "Given", "Kind", "Levels", "Pairing", "Rule", "rule_for"]


def rule_for(model: SpinModel, pairing: Pairing = None, chains: int = 64, given: Kind = None) -> type[Rule]:
    """The fastest rule that serves the model, for batches of so many chains, and for that part of a `Given`."""
    network, alone = model.network, pairing is None and given is None
    if isinstance(model, Hardcore):
        return FewCounted if alone and chains <= 3 else SlicedHardcore
    if isinstance(network, CompleteNetwork) and (pairing != "bounding" or network.weight > 0):
        return CompleteIsing
    real = given == "tilts" or network.unit is None
    if network.is_dense and pairing is None and (real or chains < 64):
        return FewDense if alone and chains <= 3 else DenseIsing
    if real:
        return FewWeighted if alone and chains <= 2 else SparseIsing
    return FewCounted if alone and chains <= 4 else SlicedIsing
