"""Restricted Gaussian dynamics within the flat of a mixture's centres, as a chain of what it sees.

Given y and a label k, the next y is Gaussian about r·y + (1 - r)·centre_k. Points are columns (axis, chain).
"""

import math
from typing import Any

import numpy as np

from slsweep.chains import Chains
from slsweep.chains.packed import random_bits
from slsweep.models import Mixture
from slsweep.models.continuous import Reals, choose

_LINEAR_MODES = 8


class Flat:
    """For the search of slow modes it is both the dynamics and the space. Its states (batch, row, lane) then hold y,
    and below that the chance of each `watched` label, so that a linear function of them can follow a label.
    """

    steps_per_sweep = 1

    def __init__(self, centres: Reals, model: Mixture, step: float, watched: np.ndarray) -> None:
        self.model, self.step, self._watched = Mixture(centres, model.variance, model.weights), step, watched
        self.centres, self.r = np.ascontiguousarray(centres.T), model.variance / (model.variance + step)
        self.deviation = math.sqrt(step * (1 + self.r))

    def sweep_seconds(self, lanes: int) -> float:
        axes, count = self.centres.shape
        return 1e-9 * lanes * (20 + 14 * axes + 6 * count + 0.1 * axes * count)

    def chances(self, seen: Reals) -> Reals:
        return self.model.posterior_weights(seen.T / self.step, 1 / self.step)

    def pulled(self, seen: Reals, uniforms: Reals) -> tuple[Reals, np.ndarray]:
        """The mean of the next state, and the labels that were drawn."""
        labels = choose(self.chances(seen), uniforms)
        return self.r * seen + ((1 - self.r) * self.centres).take(labels, axis=1), labels

    def stationary(self, count: int, rng: np.random.Generator) -> Reals:
        return self.model.draw(count, rng).T + math.sqrt(self.step) * rng.standard_normal((self.model.n, count))

    def launch(self, batches: int, lanes: int, rng: np.random.Generator) -> Reals:
        return self._states(self.stationary(batches * lanes, rng), batches)

    def _states(self, seen: Reals, batches: int) -> Reals:
        rows = np.vstack([seen, self.chances(seen)[self._watched]])
        return rows.reshape(len(rows), batches, -1).swapaxes(0, 1)

    def advance(self, chains: Chains, steps: int) -> None:
        states: Any = chains.bits
        rng, seen = np.random.default_rng(chains.random), np.hstack(states[:, : self.model.n])
        for _ in range(steps):
            seen = self.pulled(seen, rng.random(len(seen.T)))[0] + rng.normal(0, self.deviation, seen.shape)
        states[:], chains.random[:] = self._states(seen, len(states)), random_bits(rng, chains.random.shape)

    def directions(self) -> Reals:
        every = np.eye(self.model.n + len(self._watched))
        return np.vstack([every[: min(self.model.n, _LINEAR_MODES)], every[self.model.n :]])

    def project(self, states: Reals, vector: Reals) -> Reals:
        return vector @ states

    def energy(self, states: Reals) -> Reals:
        return (states[:, : self.model.n] ** 2).sum(axis=1)


def coupled(first: Reals, second: Reals, deviation: float, rng: np.random.Generator) -> tuple[Reals, Reals]:
    """Gaussians about two means that are equal as often as can be, and otherwise mirror images."""
    noise, apart = rng.standard_normal(first.shape), (first - second) / deviation
    along, squares = (noise * apart).sum(axis=0), (apart * apart).sum(axis=0)
    met = rng.standard_exponential(along.size) >= along + squares / 2
    mirrored = noise - apart * (2 * along / np.maximum(squares, 1e-300))
    moved = first + deviation * noise
    return moved, np.where(met, moved, second + deviation * mirrored)
