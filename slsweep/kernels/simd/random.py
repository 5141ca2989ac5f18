"""Random words, sites, and an exact toss for each lane from the binary digits of its probability.

The generator is Blackman and Vigna's xoshiro256++, with a stream in each limb. Its state lives in an array of
STATE_SIZE random uint64. A kernel copies that into registers with `open_generator`, and back with `close_generator`.

A random word gives every lane a fair *coin*. A lane's first head is its k-th coin with chance 2⁻ᵏ, so if the lane then
takes the k-th binary digit of p, it gets a 1 with chance exactly p. That is a *toss*. Coins are handed out in *passes*
of PASS coins, and the rare lanes without a head go on to the next pass. After PASSES passes, which is 70 digits, a lane
gives up and gets a 0. The first FRESH coins of a pass are always new, and the others come from a *pool*.
"""

from typing import Any

import numpy as np

from slsweep.kernels.jit import hot_kernel, inlined, kernel
from slsweep.kernels.simd.vectors import any_set, blend, convert, length, scratch, view, zeros

STATE_SIZE = 64
FRESH, PASSES = 7, 5
PASS = 2 * FRESH
DIGITS = PASS * PASSES
# The words of `coins`: the generator's four, the lanes that have read the pool, the lanes with no head in the pool,
# and then the coins of one pass.
_SPENT, _NO_HEAD, _COINS = 4, 5, 6
COIN_ROOM = _COINS + PASS


@inlined
def open_generator(generator: Any, state: Any) -> None:
    stored = view(state, 0, generator[0])
    for k in range(4):
        generator[k] = stored[k]


@inlined
def close_generator(generator: Any, state: Any) -> None:
    stored = view(state, 0, generator[0])
    for k in range(4):
        stored[k] = generator[k]


@inlined
def random_word(generator: Any) -> Any:
    a, b, c, d = generator[0], generator[1], generator[2], generator[3]
    mixed, turned = a + d, d ^ b
    generator[0], generator[1], generator[2] = a ^ turned, b ^ c ^ a, c ^ a ^ (b << 17)
    generator[3] = (turned << 45) | (turned >> 19)
    return ((mixed << 23) | (mixed >> 41)) + a


@inlined
def uniform_at(key: Any, place: Any) -> float:
    """The uniform number at any place of the SplitMix64 stream (Steele, Lea and Flood) that starts from `key`."""
    word = key + np.uint64(place) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((word ^ (word >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@hot_kernel
def draw_sites(state: Any, n: int, sites: Any) -> None:
    """Fill `sites`, whose length is a multiple of 8, with ⌊nU⌋ for uniforms U of 64 bits."""
    like = zeros(np.uint64, 8)
    generator = scratch(4, like)
    open_generator(generator, state)
    factor, groups = np.uint32(n), view(sites, 0, zeros(np.uint32, 8))
    for group in range(sites.size // 8):
        word = random_word(generator)
        drawn = ((word >> 32) * factor + (((word & 0xFFFFFFFF) * factor) >> 32)) >> 32
        groups[group] = convert(drawn, np.uint32)
    close_generator(generator, state)


@hot_kernel
def draw_uniforms(state: Any, uniforms: Any) -> None:
    """Fill `uniforms`, whose length is a multiple of 8, with numbers strictly between 0 and 1."""
    generator, drawn = scratch(4, zeros(np.uint64, 8)), view(uniforms, 0, zeros(np.float64, 8))
    open_generator(generator, state)
    for k in range(uniforms.size // 8):
        drawn[k] = (convert(random_word(generator) >> 12, np.float64) + 0.5) * 2.0**-52
    close_generator(generator, state)


@inlined
def open_coins(coins: Any, state: Any) -> None:
    """Start a generator with a pool, in COIN_ROOM words. Close it like any generator."""
    open_generator(coins, state)
    coins[_SPENT] = ~(coins[0] ^ coins[0])


@inlined
def draw_fresh(coins: Any) -> None:
    for k in range(FRESH):
        coins[_COINS + k] = random_word(coins)


@inlined
def claim_pool(coins: Any, reading: Any) -> None:
    """Few lanes get past the FRESH coins of a pass, so its other coins are kept from pass to pass.

    They are drawn again only when a lane needs bits that it has read before. Unread bits are still independent of
    everything, so this is exact.
    """
    if any_set(reading & coins[_SPENT]):
        coins[_SPENT], coins[_NO_HEAD] = reading, reading | ~reading
        for k in range(FRESH, PASS):
            coins[_COINS + k] = random_word(coins)
            coins[_NO_HEAD] &= ~coins[_COINS + k]
    coins[_SPENT] |= reading


@inlined
def deal(coins: Any, lanes: Any) -> Any:
    """Give `lanes` PASS new coins each, and return those that have no head among them."""
    draw_fresh(coins)
    for k in range(FRESH):
        lanes &= ~coins[_COINS + k]
    claim_pool(coins, lanes)
    return lanes & coins[_NO_HEAD]


@inlined
def at_head(coins: Any, k: int, digit: Any, later: Any) -> Any:
    """Return `digit` in the lanes whose k-th coin is a head, and `later` in the others.

    Applied from the last coin of a pass to the first, this gives each lane the digit at its first head.
    """
    return blend(coins[_COINS + k], digit, later)


@inlined
def toss(coins: Any, masks: Any, row: int, lanes: Any) -> Any:
    """The part of `lanes` that wins an independent toss each, with the probability in a row of `digit_masks`."""
    none = won = lanes ^ lanes
    for first in range(0, DIGITS, PASS):
        left, digit = deal(coins, lanes), none
        for k in range(PASS - 1, -1, -1):
            digit = at_head(coins, k, none | masks[np.uint64(row), np.uint64(first + k)], digit)
        won, lanes = won | (digit & lanes), left
        if not any_set(lanes):
            break
    return won


@inlined
def compared(coins: Any, k: int, digit: Any, below: Any, tied: Any) -> Any:
    """Compare one more coin with its digit, and return the new `below` and `tied`.

    Applied from the last coin to the first, this finds the lanes whose coins, read as a binary number, are below the
    digits or equal to them. It costs more than `at_head`, but it is monotone: with the same coins, a larger
    probability wins whenever a smaller one does.
    """
    same = coins[_COINS + k] ^ digit
    return blend(same, below, digit), tied & same


@inlined
def spell(log_odds: float, digits: Any) -> None:
    """Fill in the binary digits of 1/(1+exp(-log_odds)), as accurate near 1 as near 0."""
    smaller = 1 / (1 + np.exp(abs(log_odds)))
    for first in range(0, DIGITS, PASS):
        smaller *= 1 << PASS
        whole = int(smaller)
        smaller -= whole
        for k in range(PASS):
            digits[first + k] = (whole >> (PASS - 1 - k) & 1) ^ (log_odds > 0)


@kernel
def digit_masks(log_odds: Any) -> Any:
    """For each of `log_odds`, its probability's digits as limbs of all zeros or all ones."""
    masks = np.empty((log_odds.size, DIGITS), np.int64)
    for row in range(log_odds.size):
        spell(log_odds[row], masks[row])
        for k in range(DIGITS):
            masks[row, k] = -masks[row, k]
    return masks


@inlined
def batch_words(bits: Any, batch: int, like: Any) -> Any:
    """The words of one batch of a (batch, site, limb) array."""
    return view(bits, batch * bits.shape[1] * length(like), like)
