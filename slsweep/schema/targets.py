"""The keys that say how precise a section's results should be. Tightening one refines a store's points in place."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple


class Refinable(NamedTuple):
    """How a key refines results.

    `achieved` names the variable that says how far a run got. It decides for a point that was computed without the key.
    A key that `refines_short_points` also reruns the points that used up their budget, since it changes their method.
    """

    larger_is_tighter: bool
    achieved: str | None = None
    refines_exact_points: bool = False
    refines_short_points: bool = False
    instances_share_default: bool = False


TARGETS = {
    "ess": Refinable(larger_is_tighter=True, achieved="ess", instances_share_default=True),
    "paths": Refinable(larger_is_tighter=True, achieved="path_count"),
    "precision": Refinable(larger_is_tighter=False),
    "chains": Refinable(larger_is_tighter=True),
    "samples": Refinable(larger_is_tighter=True, refines_exact_points=True),
    "free_energy": Refinable(larger_is_tighter=True, refines_exact_points=True, refines_short_points=True),
}


def is_tighter(key: str, value: float | None, other: float | None) -> bool:
    """Say whether one value of a key asks for more than another. Any value asks for more than None."""
    if not value or not other:
        return bool(value)
    return value > other if TARGETS[key].larger_is_tighter else value < other


def target_word(keys: Mapping[str, Any]) -> str:
    """Return a section's targets as one word, such as `paths=8,precision=0.06`."""
    return ",".join(f"{key}={json.dumps(keys[key])}" for key in TARGETS if keys.get(key)) or "none"


def read_target_word(word: str) -> dict[str, float]:
    pairs = (part.split("=") for part in word.split(",") if "=" in part)
    return {key: json.loads(value) for key, value in pairs}
