"""A store's results by status, and what to do about those that fell short. It takes no lock."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slsweep.schema.variables import Status, guarantee_of
from slsweep.store import format1, layout, provenance, repair
from slsweep.store.arrays import Index
from slsweep.store.cells import cells_of
from slsweep.store.checkpoints import Checkpoints
from slsweep.store.files import Place
from slsweep.store.layout import has_status
from slsweep.store.tree import Tree

_SHOWN = 3
_MORE_SWEEPS = (
    "the chains fell short of the target within max_sweeps = {budget}. "
    "Set max_sweeps = {more} in [{section}] and run again: only these are retried."
)
_SLOW = "the chain takes more than {more} sweeps to mix. Quote t_mix_lower, or set max_sweeps far above it."
_MORE_PATHS = "there is a bracket but no mean, as the paths differ too much. Raise `paths` and run again."
_PINNINGS_DIFFER = (
    "eta_pinned has a bracket but no value, as the pinnings differ too much for any max_sweeps to help. "
    "Quote the bracket, or raise `precision`, in a new store."
)
_BRACKET_ONLY = "{names} has a bracket but no value, which no key of the sweep file changes. Quote the bracket."
_NOT_STATIONARY = "the chain does not keep the measure; stationarity_statistic names what drifts."
_NOT_REFINED = "[refine] has not come to its end: unless a run is at work, run its sweep file again."
_NO_CHAINS = "a method that runs no chains met its limit, so no max_sweeps helps. What is stored there holds."


@dataclass(frozen=True)
class Census:
    """`counts` has each section's results by status. What was lost with the `faults` counts as pending."""

    counts: dict[str, dict[Status, int]]
    advice: list[str]
    faults: dict[str, str]


def census(place: Place) -> Census:
    tree, findings = repair.check_while_live(Tree.existing(place), thorough=False)
    advice = [f"Faulty files: {repair.described(findings.faults)}."] if findings.faults else []
    if findings.unusable:
        lost = repair.Repair(tree).lost
        advice += [f"[{name}] lost {_results(cells.sum())} with them." for name, cells in lost.items() if cells.any()]
    if findings.faults:
        advice.append("Restore the files from a copy, or run the sweep file again, which repairs the store.")
    counts = {}
    pending = 0
    for section in tree.sections:
        status = tree.statuses(section)
        counts[section] = _counted(status)
        if counts[section].keys() & {Status.PENDING, Status.FAILED, *layout.SHORT}:
            unfinished = has_status(status, (Status.PENDING, Status.FAILED, *layout.SHORT))
            due = unfinished & _listed(tree, section)
            pending += int((due & (status == Status.PENDING)).sum())
            advice += _on_failed(tree, section, cells_of(due & (status == Status.FAILED)))
            advice += _on_short(tree, section, cells_of(due & has_status(status, layout.SHORT)))
            advice += _on_unlisted(tree, section, status, unfinished & ~due)
        advice += _on_guarantees(tree, section, counts[section])
        advice += _on_versions(tree, section, status)
        advice += _on_targets(tree, section, status)
    if pending:
        begun = len(Checkpoints(place).units())
        checkpoints = f" ({begun:,} begun, with checkpoints)" if begun else ""
        advice.append(f"{_results(pending)} pending{checkpoints}: unless a run is at work, run the sweep file again.")
    elif "requests" in tree.settings:
        advice += [outcome["text"] for outcome in layout.refine_outcomes(tree.attrs)] or [_NOT_REFINED]
    return Census(counts, advice, findings.faults)


def _results(count: int | np.integer) -> str:
    return f"{count:,} result{'s' * bool(count != 1)}"


def _counted(status: NDArray[np.int8]) -> dict[Status, int]:
    counts = {code: int(np.count_nonzero(status == int(code))) for code in Status}
    return {code: count for code, count in counts.items() if count}


def _listed(tree: Tree, section: str) -> NDArray[np.bool_]:
    """For each cell, whether the latest sweep file lists it."""
    if tree.attrs["format_version"] == 1:
        return format1.listed(tree, section)
    path = layout.unlisted_path(section)
    return tree[path].read() == 0 if path in tree.nodes else np.array(True)


def _on_unlisted(tree: Tree, section: str, status: NDArray[np.int8], chosen: NDArray[np.bool_]) -> list[str]:
    if not chosen.any():
        return []
    found = " and ".join(f"{_results(n)} {code.name.lower()}" for code, n in _counted(status[chosen]).items())
    return [
        f"[{section}] {found}: not in the latest sweep file, so running it again leaves them. "
        "List them to compute them.",
        f"    at {_places(tree, section, cells_of(chosen)[:, :_SHOWN], int(chosen.sum()))}",
    ]


def _on_failed(tree: Tree, section: str, index: Index) -> list[str]:
    if not index.shape[1]:
        return []
    lines = [f"[{section}] {_results(index.shape[1])} failed. Running the sweep file again retries them."]
    if (path := layout.error_path(section)) not in tree.nodes:
        return lines
    errors = np.array([text.strip().rpartition("\n")[2] for text in tree[path].read_cells(index)], object)
    for error, count in Counter(errors).most_common(_SHOWN):
        lines += [f"  {error}", f"    at {_places(tree, section, index[:, errors == error][:, :1], count)}"]
    return [*lines, f"  Each point's full error is in slsweep.open_diagnostics(store).{section}_error."]


def _on_short(tree: Tree, section: str, index: Index) -> list[str]:
    """Each result that is partial or unconverged gets the first piece of advice that fits it."""
    path = layout.budget_path(section)
    if not index.shape[1] or path not in tree.nodes:
        return []
    budgets = tree[path].read_cells(index)
    final = np.isinf(budgets)
    budget = int(np.nan_to_num(budgets[~final]).max(initial=0))
    variables = provenance.results_of(tree, section)
    bracket_only: dict[str, NDArray[np.bool_]] = {}
    for name in variables if final.any() else ():
        if f"{name}_lower" not in variables or f"{name}_upper" not in variables:
            continue
        # A bracket that reaches infinity, such as the trivial one from 1 for t_rel, is not worth quoting.
        lower, upper = (tree[f"{name}_{end}"].read_cells(index) for end in ("lower", "upper"))
        withheld = np.isnan(tree[name].read_cells(index)) & np.isfinite(lower) & ~np.isinf(upper)
        if (found := final & withheld.reshape(final.size, -1).any(axis=1)).any():
            bracket_only[name] = found
    cases = [(bracket_only.pop("eta_pinned"), _PINNINGS_DIFFER)] if "eta_pinned" in bracket_only else []
    if bracket_only:
        advice = _MORE_PATHS if "paths" in tree.settings["sections"][section] else _BRACKET_ONLY
        cases.append((np.any(list(bracket_only.values()), axis=0), advice))
    if "stationarity_statistic" in variables:
        cases.insert(0, (final & (tree["stationarity_statistic"].read_cells(index) != 0), _NOT_STATIONARY))
    if "t_mix_lower" in variables:
        cases.append((~final & (tree["t_mix_lower"].read_cells(index) > 10 * budget), _SLOW))
    lines = []
    left = np.ones(index.shape[1], bool)
    for fits, advice in (*cases, (~final, _MORE_SWEEPS), (final, _NO_CHAINS)):
        chosen = left & fits
        left &= ~fits
        if count := int(chosen.sum()):
            text = advice.format(section=section, budget=budget, more=10 * budget, names=" or ".join(bracket_only))
            lines += [
                f"[{section}] For {_results(count)}, {text}",
                f"    at {_places(tree, section, index[:, chosen][:, :_SHOWN], count)}",
            ]
    return lines


def _on_guarantees(tree: Tree, section: str, counts: dict[Status, int]) -> list[str]:
    path = guarantee_of(section).name
    if path not in tree.nodes or not counts.keys() & {Status.CONVERGED, Status.PARTIAL}:
        return []
    checked = np.count_nonzero(tree[path].read() == tree[path].flags.index("checked"))
    text = f"[{section}] For {_results(checked)}, convergence is only checked, and not proved: see {path}."
    return [text] if checked else []


def _on_versions(tree: Tree, section: str, status: NDArray[np.int8]) -> list[str]:
    lines = []
    versions = tree[layout.version_path(section)]
    if len(versions.flags) > 2:  # the first is "none"
        counts = np.bincount(versions.read()[~has_status(status, layout.MISSING)])
        used = [f"{count:,} from slsweep {name}" for name, count in zip(versions.flags, counts, strict=False) if count]
        if len(used) > 1:
            lines.append(f"[{section}] holds {' and '.join(used)}; {section}_version tells them apart.")
    cells, names = provenance.lacking(tree, section, set(provenance.results_of(tree, section)))
    if names:
        shown = ", ".join(name for name in names if name.removesuffix("_err") == name or name[:-4] not in names)
        lines.append(
            f"[{section}] {_results(cells.sum())} came from a version of slsweep that did not compute {shown}. "
            "To fill them in, run `slsweep redo STORE` and then the sweep file."
        )
    return lines


def _on_targets(tree: Tree, section: str, status: NDArray[np.int8]) -> list[str]:
    if (path := layout.target_path(section)) not in tree.nodes:
        return []
    counts = np.bincount(tree[path].read()[has_status(status, (Status.CONVERGED, *layout.SHORT))])
    used = [f"{count:,} at {word}" for word, count in zip(tree[path].flags, counts, strict=False) if count]
    if section == "equilibrium" and "requests" in tree.settings:  # [refine] gives each run a target of its own
        return []
    return [f"[{section}] holds sampled results of several targets: {' and '.join(used)}."] if len(used) > 1 else []


def _places(tree: Tree, section: str, index: Index, count: int) -> str:
    """Name some cells by their values, and say how many more of the `count` there are."""
    sizes = tree[layout.status_path(section)].sizes
    points = (tree.labels_at(sizes, cell) for cell in index.T)
    named = (layout.point_text({dim: value for dim, value in point.items() if sizes[dim] > 1}) for point in points)
    more = count - index.shape[1]
    return ("; ".join(named) or "the only point") + (f"; and {more:,} more" if more > 0 else "")
