"""The rounds of `[refine]`: what each row computes next, and when it stops.

A row is one combination of the keys other than the refined one, `size` and `instance`. A round's requests are written
to the store before any of them runs, and the next round is decided only when all are done. Each decision therefore
depends on the stored results alone, and not on the workers, on seconds, or on a kill.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import slsweep
from slsweep.analysis.critical import VERDICTS
from slsweep.refine import locating, sharpening
from slsweep.refine.row import Row
from slsweep.schema.values import spelling
from slsweep.store.files import Place
from slsweep.store.tree import stored_settings
from slsweep.sweep import Sweep, grid_points
from slsweep.sweep.refinement import Request, recorded_requests
from slsweep.threads import one_thread

_NO_TRANSITION = ("disordered", "ordered", "outside", "drifting", "no_symmetry", "needs_covariance")
# Such a verdict spares the larger sizes once it rests on so many sizes, whose numbers of sites span such a factor.
# Three pairs of sizes are the fewest that show whether a crossing slows down.
_CONVINCING_SIZES, _CONVINCING_SPAN = 4, 8

# The drift stops a row if noise makes up less than this share of the variance, and if so many times the samples would
# not reach the precision. The variance is taken to fall as the samples to the power of minus that share. The limit is
# low because more samples also narrow down the corrections to scaling, which counts as drift.
_LITTLE_NOISE, _HOPELESS_FACTOR = 0.1, 100
_OVERRUN = 1.2  # a run ends only with a block of its record, and so may cost this much more than its `ess` needs
_LEAST_ALLOWANCE = 0.1  # the budget is spent once a row may add less than this share of what it has cost


@dataclass(frozen=True)
class StopReason:
    """Why a row has stopped, as one word and as a sentence for the user."""

    stopped_by: Literal["precision", "drift", "max_updates", "no_transition", "unresolved"]
    text: str


def rounds(sweep: Sweep, place: Place) -> Iterator[Sweep]:
    """Yield the sweep of each round, which holds the requests of that round and of all before it.

    The caller holds the store's lock, and must compute every point of one sweep before it asks for the next. The first
    continues what the store has recorded. The last has no new points, and carries the outcome of each row.
    """
    requests = recorded_requests(stored_settings(place.name))
    first = [request for at in _row_keys(sweep) for request in locating.first_requests(sweep, at)]
    new = [request for request in first if request not in requests]
    while True:
        requests += new
        current = sweep.with_requests(requests, outcomes=[] if new else None)
        yield current
        with one_thread():  # more threads would change the last digits of a fit, and so perhaps a decision
            ds = slsweep.open(place.name)
            rows = [Row(current, ds, at) for at in _row_keys(sweep)]
            steps = _decide_all(rows)
        if not (new := [request for step in steps if isinstance(step, list) for request in step]):
            break
    outcomes = [_as_stored(row, step) for row, step in zip(rows, steps, strict=True) if isinstance(step, StopReason)]
    yield sweep.with_requests(requests, outcomes)


def next_round(sweep: Sweep, place: Place) -> Sweep:
    """Return the sweep with the points that are chosen already, which is the first that `rounds` would yield."""
    return next(rounds(sweep, place))


def _row_keys(sweep: Sweep) -> Iterator[dict[str, Any]]:
    """Yield each row's values of the keys other than the refined one, `size` and `instance`."""
    return grid_points({key: sweep.dims[key] for key in sweep.dims if key not in (sweep.along, "size", "instance")})


def _as_stored(row: Row, outcome: StopReason) -> dict[str, Any]:
    """Return an outcome as the store keeps it, with the row's values of the keys that the file lists several of."""
    at = {key: value for key, value in row.at.items() if len(row.sweep.dims[key]) > 1}
    place = ", ".join(f"{key} = {spelling(value)}" for key, value in at.items())
    text = f"[refine] {f'at {place}: ' * bool(at)}{outcome.text}."
    if row.unconverged and outcome.stopped_by != "precision":
        text += f" Points that did not converge: {row.unconverged:,}; a larger max_sweeps may help."
    return {"row": at, "stopped_by": outcome.stopped_by, "text": text}


def _decide_all(rows: list[Row]) -> list[list[Request] | StopReason]:
    """Decide for every row. Those that want more share equally what is left of the budget."""
    refine = rows[0].sweep.refine
    assert refine
    left = (refine.max_updates - sum(row.updates.sum() for row in rows)) / _OVERRUN
    steps = [decide(row, refine.precision, math.inf) for row in rows]
    wanting = sum(isinstance(step, list) for step in steps)
    return [
        decide(row, refine.precision, left / wanting) if isinstance(step, list) else step
        for row, step in zip(rows, steps, strict=True)
    ]


def decide(row: Row, precision: float, allowance: float) -> list[Request] | StopReason:
    """Return a row's next requests, which are forecast to cost at most `allowance` site updates, or why it stops.

    The sizes are surveyed first, in ascending order. If the budget does not reach to the next, what is left of it goes
    to the smaller ones.
    """
    waiting = [size for size in range(len(row.sizes)) if size not in row.surveyed]
    if row.verdict in _NO_TRANSITION and (not waiting or _has_convincing_sizes(row)):
        return StopReason("no_transition", f"stopped at size {row.sizes[row.surveyed[-1]]}: {VERDICTS[row.verdict]}")
    if waiting and row.cost(requests := locating.survey(row, waiting)) <= allowance:
        return requests
    if row.error <= precision:
        return StopReason("precision", f"reached the precision {precision:g}, with a relative error of {row.error:.2g}")
    step = _sharpen(row, precision, allowance) if row.is_fitted else _search(row, allowance)
    return _out_of_budget(row) if waiting and isinstance(step, StopReason) else step


def _has_convincing_sizes(row: Row) -> bool:
    sites = row.sites[row.surveyed]
    return len(sites) >= _CONVINCING_SIZES and sites.max() >= _CONVINCING_SPAN * sites.min()


def _sharpen(row: Row, precision: float, allowance: float) -> list[Request] | StopReason:
    """Return a round of further samples for a row that has a scaling fit, unless the drift or the budget forbids it."""
    noise = sharpening.noise_shares(row).sum()
    gaps = locating.fill_windows(row)
    if not noise or (noise < _LITTLE_NOISE and row.error * _HOPELESS_FACTOR ** (-noise / 2) > precision):
        return _confirm_drift(row, precision, gaps + sharpening.double(row), allowance)
    if allowance < _LEAST_ALLOWANCE * row.updates.sum():
        return _out_of_budget(row)
    requests = sharpening.sharpen(row, precision, allowance - row.cost(gaps))
    return _with_new_points(row, gaps + requests) if requests else _out_of_budget(row)


def _confirm_drift(row: Row, precision: float, checks: list[Request], allowance: float) -> list[Request] | StopReason:
    """Stop a row for its drift, but first run the `checks` once, since noise or a gap in a window can mimic a drift."""
    last_round = {request.purpose for request in row.requests if request.round == row.requests[-1].round}
    checks = row.unmet(checks)
    if checks and not last_round <= {"fill", "confirm"}:
        return checks if row.cost(checks) <= allowance else _out_of_budget(row)
    return StopReason(
        "drift",
        f"stopped by the drift with size at a relative error of {row.error:.2g}, which more samples would hardly "
        f"shrink. Add size {_size_to_add(row, precision)} and run again",
    )


def _search(row: Row, allowance: float) -> list[Request] | StopReason:
    """Return another attempt at a row that has no scaling fit, unless the attempts or the budget are used up."""
    surveyed_in = max(request.round for request in row.requests if request.purpose == "survey")
    attempts = len({each.round for each in row.requests if each.purpose == "search" and each.round > surveyed_in})
    if attempts >= locating.SEARCHES:
        return _unresolved(row)
    requests = locating.search(row, attempts + 1)
    return _with_new_points(row, requests) if row.cost(requests) <= allowance else _out_of_budget(row)


def _with_new_points(row: Row, requests: list[Request]) -> list[Request] | StopReason:
    """Return those of the requests that add a point. If none does, another round would only repeat this one."""
    return row.unmet(requests) or _unresolved(row)


def _unresolved(row: Row) -> StopReason:
    return StopReason("unresolved", f"gave up, since more values and samples did not help: {VERDICTS[row.verdict]}")


def _out_of_budget(row: Row) -> StopReason:
    reached = f"at a relative error of {row.error:.2g}" if row.error > 0 else "before it located a transition"
    return StopReason("max_updates", f"stopped by the budget {reached}. Raise max_updates and run again")


def _size_to_add(row: Row, precision: float) -> int:
    """Return a size that should bring the drift down to the precision, between 1.5 and 4 times the largest.

    The drift falls at least as fast as the critical window, which is continued as a power of the size. The result is a
    multiple of the sizes' common divisor, so that their sublattices fit it too.
    """
    power = np.diff(np.log(row.windows[-2:]))[0] / np.diff(np.log(row.sizes[-2:]))[0]
    factor = np.clip((precision / row.error) ** (1 / power), 1.5, 4)
    divisor = math.gcd(*row.sizes)
    return divisor * math.ceil(factor * row.sizes[-1] / divisor)
