from .base import Chains as Chains
from .base import Dynamics as Dynamics
from .glauber import Glauber as Glauber
from .statistics import Statistics as Statistics
