"""Short names for the types of arrays that occur throughout the package."""

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
Singles = NDArray[np.float32]
Mask = NDArray[np.bool_]
States = NDArray[np.int8]
"""States of a spin model in its own site values, with the sites along the last axis."""
