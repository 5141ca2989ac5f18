# The public names. Each is imported when it is first used: see lazy.py.

from .algorithmic import approximate_sk_samples as approximate_sk_samples
from .conserved import conservation as conservation
from .planted import paths as paths
from .planted import tilted as tilted
from .stability import entropic_stability as entropic_stability
from .transport import bridge as bridge
from .views import measure_sde as measure_sde
from .views import planted_observation as planted_observation
from .views import polchinski_flow as polchinski_flow
from .views import renormalized_potential as renormalized_potential
from .views import reverse_diffusion as reverse_diffusion
from .views import tilt_sde as tilt_sde
