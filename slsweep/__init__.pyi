# The public names. Each is imported when it is first used: see lazy.py.

from . import analysis as analysis
from . import bounds as bounds
from . import exact as exact
from . import localization as localization
from . import measure as measure
from . import models as models
from . import plot as plot
from . import report as report
from . import store as store
from . import thresholds as thresholds
from .api import plan as plan
from .api import run as run
from .dynamics import Chain as Chain
from .dynamics import sample as sample
from .errors import InputError as InputError
from .models import CurieWeiss as CurieWeiss
from .models import Hardcore as Hardcore
from .models import Ising as Ising
from .models import LogConcave as LogConcave
from .models import Mixture as Mixture
from .models import Polytope as Polytope
from .models import SherringtonKirkpatrick as SherringtonKirkpatrick
from .models import generate as generate
from .models import read_graph as read_graph
from .sampling.states import equilibrium_samples as equilibrium_samples
from .store import open as open
from .store import open_diagnostics as open_diagnostics
from .store import open_matrices as open_matrices
from .store import open_witnesses as open_witnesses
from .store.points import model_at as model_at
from .store.points import open_samples as open_samples

__version__: str
