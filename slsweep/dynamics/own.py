"""A user's own chain: a function `step(model, states, rng)` that runs one sweep on plain arrays of spins."""

import hashlib
import math
from collections import namedtuple
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import States
from slsweep.chains.base import Chains, Dynamics
from slsweep.chains.packed import Bits, random_bits
from slsweep.errors import InputError
from slsweep.models import SpinModel
from slsweep.portable import Portable, name_of
from slsweep.schema.dynamics import Definition
from slsweep.schema.section import SPIN_FAMILIES
from slsweep.schema.values import is_number

# The numbers of chains on which a function is tried. They are multiples of 4, since numpy draws bytes in fours.
_TRIAL_CHAINS = (4, 8, 12, 16)
# A trial that compares two runs makes at least so many site updates. It then sees a change that affects one update
# in a thousand, except with probability exp(-16).
_TRIAL_UPDATES = 1 << 14
# One call gets at most about so many spins, unless a single batch has more.
_SPINS_A_CALL = 1 << 20


class Chain:
    """Your own Markov chain on spins, with what you declare about it.

    Wherever a `dynamics` is asked for, the plain function will do as well. It then has the defaults below.

    Parameters
    ----------
    step : callable
        The function `step(model, states, rng)`, in numpy or numba. It runs one sweep of every chain in `states`, an
        int8 array (chain, site) that it may change in place, and returns the new states. All its random numbers
        must come from `rng`, a `numpy.random.Generator`, and it must remember nothing between calls.
    name : str, optional
        The chain's label along the dimension `dynamics`. The default is the function's name.
    reversible : bool, default False
        Whether a whole sweep satisfies detailed balance. Updates of random sites usually do, and scans do not.
    step_cost : float | callable, optional
        The cost of a sweep in site updates, or a function of the model that gives it. The default is `model.n`.

    References
    ----------
    Metropolis, Rosenbluth, Rosenbluth, Teller and Teller, for the rule in the example.

    Examples
    --------
    >>> import slsweep
    >>> import numpy as np
    >>> def metropolis(model, states, rng):
    ...     couplings, chains = model.network.dense, np.arange(len(states))
    ...     for _ in range(model.n):
    ...         sites = rng.integers(model.n, size=len(states))
    ...         pull = (couplings[sites] * states).sum(axis=1) + model.field[sites]
    ...         flip = rng.random(len(states)) < np.exp(-2 * model.beta * pull * states[chains, sites])
    ...         states[chains[flip], sites[flip]] *= -1
    ...     return states
    >>> mine = slsweep.Chain(metropolis, name="mine", reversible=True)
    >>> ring = slsweep.Ising(slsweep.generate("cycle", 8), beta=0.3)
    >>> slsweep.sample(ring, chains=10, sweeps=5, dynamics=mine, seed=1).attrs["dynamics"]
    'mine'
    """

    def __init__(
        self,
        step: Callable[[Any, States, np.random.Generator], Any],
        name: str | None = None,
        reversible: bool = False,
        step_cost: float | Callable[[Any], float] | None = None,
    ) -> None:
        if not callable(step):
            raise InputError(f"Chain: step = {step!r}: give a function step(model, states, rng)")
        if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise InputError(f"Chain: name = {name!r}: give a word")
        if not isinstance(reversible, bool | np.bool_):
            raise InputError(f"Chain: reversible = {reversible!r}: give True or False")
        self.step = Portable(step)
        self.name = self.__name__ = name or name_of(step)
        self.reversible = bool(reversible)
        self.step_cost = Portable(step_cost) if callable(step_cost) else step_cost
        if step_cost is not None and not callable(step_cost):
            _checked_cost(step_cost, self.name)

    def __call__(self, model: Any, states: States, rng: np.random.Generator) -> Any:
        return self.step(model, states, rng)

    def __repr__(self) -> str:
        return f"Chain({self.name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Chain) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def definition(self) -> Definition:
        """The chain as the table of the dynamics would list it."""
        return Definition(self.name, lambda model: OwnDynamics(model, self), SPIN_FAMILIES)


def _checked_cost(cost: Any, name: str) -> float:
    if not (is_number(cost) and 0 < cost < math.inf):
        raise InputError(f"the chain '{name}': step_cost = {cost!r}: give a positive number of site updates")
    return float(cost)


class OwnDynamics(Dynamics):
    """A user's `Chain` on one model. It unpacks the states, calls the function, and checks what comes back."""

    widths = (64,)
    known_stationary = False
    nonnegative_spectrum = False
    flip_equivariant = False
    monotone = False

    def __init__(self, model: SpinModel, chain: Chain) -> None:
        self.model = model
        self.name = chain.name
        self.reversible = chain.reversible
        self._chain = chain
        # One generator is reseeded for each call, since numba takes much longer over a generator that is new to it.
        self._rng = np.random.Generator(np.random.SFC64(0))

    @property
    def step_cost(self) -> float:
        cost = self._chain.step_cost
        if cost is None:
            return self.model.n
        return _checked_cost(cost(self.model) if callable(cost) else cost, self.name)

    def sweep_seconds(self, lanes: int) -> float:
        return 2e-8 * self.model.n * lanes

    def advance(self, chains: Chains, steps: int) -> None:
        """Each call of the function gets one batch, or several if it is known to keep its chains independent."""
        if steps <= 0:
            return
        bits = chains.bits
        together = max(1, _SPINS_A_CALL // (self.model.n * chains.live)) if self.draws_for_each_chain else 1
        firsts = range(0, len(bits), together)
        source = np.random.SFC64(chains.random)
        chains.random[:] = source.random_raw(chains.random.size)
        for first, seed in zip(firsts, source.random_raw((len(firsts), 3)), strict=True):
            self._advance_batches(bits[first : first + together], chains.live, steps, seed)

    def for_sample(self, chains: int, share_sites: bool) -> Dynamics:
        self.shares_sites = not self.draws_for_each_chain
        return super().for_sample(chains, share_sites)

    def coupled(self) -> Dynamics:
        return _CoupledOwnDynamics(self)

    @cached_property
    def draws_for_each_chain(self) -> bool:
        """Whether the chains of one call share no random number, such as a site that all of them update.

        That holds if the function draws exactly k times as many numbers for k times as many chains. This also tries
        the function before its first use, and raises an InputError if its randomness does not come from `rng`.
        """
        drawn = [self._trial(count, 1)[1] for count in _TRIAL_CHAINS]
        if not np.array_equal(self._first_long_trial, self._long_trial()):
            raise InputError(
                f"the chain '{self.name}' gave different results for the same states and the same rng. Draw every "
                "random number from its argument rng, not from np.random, random or a generator of its own, and "
                "keep nothing between calls"
            )
        if not any(drawn):
            raise InputError(
                f"the chain '{self.name}' drew no random number from its argument rng, so every sweep would repeat "
                "the same choices. Draw from rng, and seed no generator of your own"
            )
        return len({numbers / count for numbers, count in zip(drawn, _TRIAL_CHAINS, strict=True)}) == 1

    def fingerprint(self) -> str:
        """Return a hash of what the chain does to fixed states with fixed random numbers, and of what it declares."""
        self.draws_for_each_chain  # noqa: B018 (it raises if the function cannot be repeated)
        declared = f"{self.reversible} {self.step_cost:.12g}".encode()
        return hashlib.sha256(self._first_long_trial.tobytes() + declared).hexdigest()[:16]

    @cached_property
    def _first_long_trial(self) -> Bits:
        return self._long_trial()

    def _long_trial(self) -> Bits:
        count = _TRIAL_CHAINS[-1]
        return self._trial(count, -(-_TRIAL_UPDATES // (count * self.model.n)))[0]

    def _trial(self, count: int, sweeps: int) -> tuple[Bits, int]:
        """Run so many chains from fixed random states.

        Return their states after every sweep, and how many 32-bit random numbers the last sweep drew.
        """
        from slsweep.chains.starts import feasible_part

        source = np.random.Generator(np.random.SFC64(count))
        bits = feasible_part(self.model, random_bits(source, (1, self.model.n, 1)))
        history = []
        for seed in random_bits(source, (sweeps, 3)):
            self._advance_batches(bits, count, 1, seed)
            history.append(bits & np.uint64((1 << count) - 1))
        state: Any = self._rng.bit_generator.state
        return np.array(history), 2 * int(state["state"]["state"][3]) - state["has_uint32"]

    def _advance_batches(self, bits: Bits, live: int, sweeps: int, seed: Bits) -> None:
        """Advance the first `live` chains of these batches, all in each call of the function."""
        from slsweep.chains.starts import feasible_part
        from slsweep.kernels.simd.lanes import read_lanes, write_lanes

        model = self.model
        states = np.empty((len(bits) * live, model.n), np.int8)
        read_lanes(bits, *model.values, states)
        # SFC64's state is three words and a count of its draws.
        words = {"state": np.append(seed, np.uint64(0))}
        self._rng.bit_generator.state = {"bit_generator": "SFC64", "state": words, "has_uint32": 0, "uinteger": 0}
        for _ in range(sweeps):
            states = self._sweep(states)
        if not write_lanes(states, *model.values, bits):
            raise self._wrong_values(states)
        if not np.array_equal(feasible_part(model, bits), bits):
            raise InputError(f"the chain '{self.name}' returned an infeasible state: it occupies two neighbours")

    def _sweep(self, states: States) -> States:
        model = self._model_argument
        try:
            result = self._chain.step.function(model, states, self._rng)
        except Exception as error:
            raise InputError(
                f"the chain '{self.name}', called as step(model, states, rng) with int8 states of shape "
                f"(chain, site) = {states.shape}, raised {type(error).__name__}: {error}"
            ) from error
        if result is None:
            raise InputError(f"the chain '{self.name}' returned None; end it with `return states`")
        if result is states:
            return states
        shape = getattr(result, "shape", None)
        if shape != states.shape:
            found = f"a {type(result).__name__}" if shape is None else f"the shape {shape}"
            raise InputError(
                f"the chain '{self.name}' must return an array of the shape (chain, site) = {states.shape} that it "
                f"was given, and returned {found}"
            )
        result = np.asarray(result)
        lower, upper = self.model.values
        if result.dtype != np.int8 and not ((result == lower) | (result == upper)).all():
            raise self._wrong_values(result)
        return np.array(result, np.int8, order="C")

    def _wrong_values(self, states: NDArray[Any]) -> InputError:
        lower, upper = self.model.values
        wrong = states[(states != lower) & (states != upper)][0]
        return InputError(
            f"the chain '{self.name}' returned the value {wrong}, and the sites of this model hold {lower} or {upper}"
        )

    @cached_property
    def _model_argument(self) -> Any:
        """The model itself, or for a numba function a named tuple that has its numbers under the same names."""
        from numba.extending import is_jitted

        model = self.model
        if not is_jitted(self._chain.step.function):
            return model
        matrix = model.network.csr
        csr = _named_tuple(indptr=matrix.indptr, indices=matrix.indices, data=matrix.data)
        keys: list[str] = ["n", "values", "beta", "field", "fugacity"]
        numbers = {key: getattr(model, key) for key in keys if key in dir(model)}
        if "couplings" in dir(model):
            numbers["couplings"] = model.network.dense if model.network.is_dense else csr
        return _named_tuple(**numbers, network=_named_tuple(csr=csr, degrees=model.network.degrees))


@cache
def _tuple_class(names: tuple[str, ...]) -> Any:
    """There is one class for each set of names, since numba compiles again for each class."""
    return namedtuple("Arrays", names)


def _named_tuple(**values: Any) -> Any:
    return _tuple_class(tuple(values))(**values)


class _CoupledOwnDynamics(Dynamics):
    """Two copies of a user's chain, whose generators start every sweep in the same state.

    How many numbers the function draws may depend on the states, so one pair can put the later pairs of its call out
    of step. A pair that has met is therefore kept equal by copying, which leaves each half the user's chain.
    """

    widths = OwnDynamics.widths

    def __init__(self, single: OwnDynamics) -> None:
        self.model = single.model
        self._single = single

    @property
    def step_cost(self) -> float:
        return self._single.step_cost

    def sweep_seconds(self, lanes: int) -> float:
        return 2 * self._single.sweep_seconds(lanes)

    def advance(self, chains: Chains, steps: int) -> None:
        first, second = (np.ascontiguousarray(half) for half in np.split(chains.bits, 2, axis=1))
        for _ in range(steps):
            apart = np.bitwise_or.reduce(first ^ second, axis=1, keepdims=True)
            random = chains.random.copy()
            self._single.advance(chains.part(first, 0), 1)
            if apart.any():
                self._single.advance(Chains(second, random, chains.live), 1)
            second = (second & apart) | (first & ~apart)
        chains.bits[...] = np.concatenate([first, second], axis=1)
