"""Parallel tempering. Each lane is a ladder of its own, and neighbouring rungs swap by masks, in turn even and odd."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.base import Chains
from slsweep.chains.glauber import Glauber, level_of
from slsweep.chains.packed import ALL, Bits, pack_lanes, unpack_lanes, width
from slsweep.chains.starts import start_bits
from slsweep.chains.statistics import Statistics
from slsweep.kernels.simd.lanes import swap_lanes
from slsweep.models import Ising
from slsweep.sampling.samplers.local import Sampler, Walk, opposed_starts
from slsweep.sampling.samplers.symmetry import accepted
from slsweep.sampling.site_memory import Memory

_PILOT_LOOKS, _PILOT_STRIDE, _HOT_MEMORY = 16, 2, 0.35


@dataclass
class Ladder(Walk):
    """`rungs` are β or log λ, rising to the model's. `renewed` marks the replicas that have been on the first."""

    rungs: NDArray[np.float64]
    renewed: Bits
    turn: int = 0


class Tempering(Sampler):
    name: ClassVar[str] = "tempering"

    def __init__(self, statistics: Statistics) -> None:
        super().__init__(statistics)
        self.sweeps_per_move = 4 if self.model.network.is_dense else 2

    def _glauber_at(self, rungs: NDArray[np.float64]) -> Glauber:
        return Glauber(self.model, levels=rungs if isinstance(self.model, Ising) else np.exp(rungs))

    def _pilot(self, chains: Chains, rung: float) -> tuple[float, bool]:
        """The spread of the energy at a rung, and whether local moves forget quickly there."""
        glauber = self._glauber_at(np.array([rung]))
        glauber.scan(chains, _PILOT_LOOKS * _PILOT_STRIDE)
        memory, looks = Memory.of(chains.bits[0]), []
        for _ in range(_PILOT_LOOKS):
            glauber.scan(chains, _PILOT_STRIDE)
            looks.append(chains.bits[0].copy())
        memory.add(self.statistics, np.array(looks))
        return float(self.statistics.energy(np.array(looks)).std()), memory.strongest < _HOT_MEMORY

    def _find_rungs(self, rng: np.random.Generator) -> NDArray[np.float64]:
        """Cool in steps of one over the energy's spread, which accepts about half the swaps.

        The ladder starts at the last rung before local moves first became slow.
        """
        target, rungs = level_of(self.model), [0.0]
        if not isinstance(self.model, Ising):
            target = np.log(target) if target else -np.inf
            rungs = [min(target, -np.log1p(self.model.network.max_degree))]
        chains = Chains.start(start_bits(self.model, "random", 1, self.glauber.widths[0], rng), rng)
        step, all_hot = np.inf, True
        while rungs[-1] < target:
            spread, hot = self._pilot(chains, rungs[-1])
            all_hot &= hot
            if all_hot:
                del rungs[:-1]
            step = min(2 * step, 1 / spread if spread else np.inf)
            rungs.append(min(target, rungs[-1] + step))
        return np.array(rungs)

    def start(self, lanes: int, rng: np.random.Generator) -> Ladder:
        rungs = self._find_rungs(rng)
        chains = Chains.start(opposed_starts(self.model, rungs.size, lanes, rng), rng)
        return Ladder(chains, rng, rungs, np.zeros((rungs.size, lanes // 64), np.uint64))

    def move(self, walk: Walk, moves: int) -> None:
        assert isinstance(walk, Ladder)
        if "ladder" not in walk.chains.cache:
            walk.chains.cache["ladder"] = self._glauber_at(walk.rungs)
        for _ in range(moves):
            walk.chains.cache["ladder"].scan(walk.chains, self.sweeps_per_move)
            walk.renewed[0] = ALL
            self._swap(walk)

    def _swap(self, walk: Ladder) -> None:
        hot, cold = slice(walk.turn, -1, 2), slice(walk.turn + 1, None, 2)
        energy = self.statistics.energy(walk.chains.bits)
        log_ratio = (walk.rungs[cold] - walk.rungs[hot])[:, None] * (energy[cold] - energy[hot])
        swaps = pack_lanes(accepted(log_ratio, walk.rng))
        for words in walk.chains.bits, walk.renewed[:, None]:
            swap_lanes(words[walk.turn :], width(words), swaps)
        walk.turn ^= 1

    def unrenewed(self, walk: Walk) -> float:
        assert isinstance(walk, Ladder)
        return float(1 - unpack_lanes(walk.renewed[-1]).mean())
