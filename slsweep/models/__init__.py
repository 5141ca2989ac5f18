"""Graphs, model families and file readers."""

from slsweep.models.continuous import Mixture, Target
from slsweep.models.generated import generate
from slsweep.models.given import as_network
from slsweep.models.hardcore import Hardcore
from slsweep.models.ising import Ising
from slsweep.models.lattice import Lattice
from slsweep.models.log_concave import LogConcave
from slsweep.models.mean_field import CurieWeiss, SherringtonKirkpatrick
from slsweep.models.network import CompleteNetwork, Network
from slsweep.models.order import Order
from slsweep.models.polytope import Polytope
from slsweep.models.readers import GraphFile, read_graph
from slsweep.models.spins import SpinModel

__all__ = [
    "CompleteNetwork",
    "CurieWeiss",
    "GraphFile",
    "Hardcore",
    "Ising",
    "Lattice",
    "LogConcave",
    "Mixture",
    "Network",
    "Order",
    "Polytope",
    "SherringtonKirkpatrick",
    "SpinModel",
    "Target",
    "as_network",
    "generate",
    "read_graph",
]
