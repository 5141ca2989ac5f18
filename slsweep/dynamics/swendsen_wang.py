"""Swendsen–Wang dynamics: observe satisfied edges, then draw the sign of each cluster that they join."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from slsweep.chains.base import Chains, Dynamics
from slsweep.chains.packed import Bits, aligned_zeros
from slsweep.models import CompleteNetwork, Ising
from slsweep.schema.dynamics import Definition
from slsweep.schema.section import ISING_FAMILIES

if TYPE_CHECKING:
    from slsweep.chains.bonds import Bonds
    from slsweep.exact import Transition

# Up to this many chains are quicker one at a time than 16 at once.
_FEW_CHAINS = 6
# A kernel call updates about so many spins, so that Ctrl-C is heard.
_CALL_SPINS = 1 << 23


class SwendsenWang(Dynamics):
    """The cluster algorithm of Swendsen and Wang, for any couplings and fields. A sweep is one step."""

    model: Ising
    widths = (64,)
    shares_sites = False

    def __init__(self, model: Ising) -> None:
        self.model = model
        self._workspaces: dict[int, tuple[Any, ...]] = {}

    @cached_property
    def bonds(self) -> "Bonds":
        """The edges, ready to be given bonds in all the lanes of a batch."""
        from slsweep.chains.bonds import Bonds

        return Bonds(self.model)

    @cached_property
    def _edges(self) -> tuple[Any, Any]:
        """The edges as `single_steps` takes them, and the chance that each has no bond when it is satisfied."""
        lower = sparse.tril(self.model.network.csr, format="coo")
        edges = np.stack([lower.col, lower.row, lower.data > 0], axis=1).astype(np.uint32)
        return edges, np.exp(-2 * self.model.beta * np.abs(lower.data))

    def _workspace(self, lanes: int) -> tuple[Any, ...]:
        """Return the arrays `parents`, `fields`, `flips` and `sums` that the kernels need for so many lanes."""
        if lanes not in self._workspaces:
            model, size = self.model, -(-self.model.n * lanes // 512) * 512
            fields = np.zeros(0) if model.flip_symmetric else model.beta * model.field
            parents, flips = aligned_zeros((model.n * lanes,), np.uint32), np.zeros(size // 16, np.uint16)
            self._workspaces[lanes] = parents, fields, flips, aligned_zeros((fields.size and size,), np.float64)
        return self._workspaces[lanes]

    def sweep_seconds(self, lanes: int) -> float:
        model, network = self.model, self.model.network
        edges = network.n_edges / 2
        if isinstance(network, CompleteNetwork):
            edges *= 60 * min(2 * model.beta * network.unit, 1)
        return 1e-5 + 1e-9 * lanes * (3 * model.n + edges)

    def advance(self, chains: Chains, steps: int) -> None:
        most = math.ceil(_CALL_SPINS / (self.model.n * chains.live))
        for bits in chains.bits:
            for done in range(0, steps, most):
                self._steps(bits, chains, min(most, steps - done))

    def _steps(self, bits: Bits, chains: Chains, steps: int) -> None:
        """Advance one batch (site, limb)."""
        from slsweep.kernels.cluster.swendsen_wang import LANES, bonded_step, complete_steps, single_steps

        network = self.model.network
        spins = bits.view(np.uint16)
        live, random = chains.live, chains.random
        if isinstance(network, CompleteNetwork):
            complete_steps(spins, live, random, steps, self.model.beta * network.weight, *self._workspace(LANES))
        elif live > _FEW_CHAINS:
            bonds, arrays = self.bonds, (*self.bonds.earlier_links, *self._workspace(LANES))
            for _ in range(steps):
                bonded_step(spins, live, random, bonds.draw(bits, random).view(np.uint16), *arrays)
        else:
            for lane in range(live):
                before = (spins[:, 0] >> lane & 1).astype(np.uint8)
                single_steps(after := before.copy(), random, steps, *self._edges, *self._workspace(1))
                spins[:, 0] ^= (after ^ before) << lane

    @property
    def transition_seconds(self) -> float:
        from slsweep.schemes.enumerated import count_states

        return 1e-3 + 1e-8 * 6**self.model.n if count_states(self.model) < math.inf else math.inf

    def transition(self) -> "Transition":
        from slsweep import exact
        from slsweep.exact.transitions import ResamplingMatrix
        from slsweep.kernels.cluster.transition import cluster_matrix

        model = self.model
        matrix = cluster_matrix(np.ascontiguousarray(model.beta * model.network.dense), model.beta * model.field)
        return ResamplingMatrix(exact.log_probabilities(model), matrix)


SWENDSEN_WANG = Definition("swendsen_wang", SwendsenWang, ISING_FAMILIES)
