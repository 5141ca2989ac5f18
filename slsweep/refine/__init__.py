"""`[refine]`: a sweep that chooses its own values and effort, until it has located each transition precisely enough.

It works in rounds. After each, `analysis.transitions` is applied to the store, and `rounds.decide` says what to compute
next. `locating` brings each size to the transition, and `sharpening` then adds samples where they shrink the error
most.
"""

from slsweep.refine.rounds import next_round, rounds

__all__ = ["next_round", "rounds"]
