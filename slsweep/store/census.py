"""A store's points by status, and what to do about those that fell short. It takes no lock."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from slsweep.schema.variables import Status
from slsweep.store import layout
from slsweep.store.checkpoints import Checkpoints
from slsweep.store.latest import listed
from slsweep.store.place import Place
from slsweep.store.tree import Tree

_SHOWN = 3
_MORE_SWEEPS = (
    "fell short of the target within max_sweeps = {budget}. "
    "Set max_sweeps = {more} in [{section}] and run again: only these are retried."
)
_SLOW = "take more than {more} sweeps to mix. Quote t_mix_lower, or set max_sweeps far above it."
_MORE_PATHS = "have a bracket but no mean, as their paths differ too much. Raise `paths`, in a new store."
_UNLIKE_PINNINGS = (
    "have a bracket but no value for eta_pinned, because their pinnings differ too much. "
    "Quote the bracket, or raise `precision`, in a new store."
)
_NO_CHAINS = "met the limit of a method that runs no chains, so no max_sweeps helps. What is stored there holds."


@dataclass(frozen=True)
class Census:
    counts: dict[str, dict[Status, int]]
    advice: list[str]


def census(place: Place) -> Census:
    tree, counts, advice, pending = Tree.existing(place), {}, [], 0
    for section in tree.attrs["sections"].split():
        status = tree[layout.status_path(section)].read()
        counts[section] = {Status(code): int(n) for code, n in enumerate(np.bincount(status.ravel())) if n}
        unfinished = np.isin(status, (*layout.MISSING, *layout.SHORT))
        due = listed(tree, section) & unfinished if unfinished.any() else unfinished
        pending += int((due & (status == Status.PENDING)).sum())
        advice += _on_failed(tree, section, np.argwhere(due & (status == Status.FAILED)).T)
        advice += _on_short(tree, section, np.argwhere(due & np.isin(status, layout.SHORT)).T)
        advice += _on_unlisted(tree, section, status, unfinished & ~due)
        advice += _on_versions(tree, section, ~np.isin(status, layout.MISSING))
    if pending:
        begun = len(Checkpoints(place).units())
        advice.append(
            f"{pending:,} pending{f' ({begun:,} begun, with checkpoints)' * bool(begun)}: unless a run is at work, "
            "run the sweep file again."
        )
    return Census(counts, advice)


def _on_unlisted(tree: Tree, section: str, status: np.ndarray, chosen: np.ndarray) -> list[str]:
    if not chosen.any():
        return []
    found = " and ".join(
        f"{n:,} {Status(code).name.lower()}" for code, n in enumerate(np.bincount(status[chosen])) if n
    )
    return [
        f"[{section}] {found}: not in the latest sweep file, so running it again leaves them. "
        "List them to compute them.",
        f"    at {_places(tree, section, np.argwhere(chosen).T[:, :_SHOWN], int(chosen.sum()))}",
    ]


def _on_failed(tree: Tree, section: str, index: np.ndarray) -> list[str]:
    if not index.shape[1]:
        return []
    lines = [f"[{section}] {index.shape[1]:,} failed. Running the sweep file again retries them."]
    path = layout.error_path(section)
    if path not in tree.nodes:  # a live run declared it after this reader opened the store
        return lines
    errors = np.array([text.strip().rpartition("\n")[2] for text in tree[path].read_cells(index)], object)
    for error, count in Counter(errors).most_common(_SHOWN):
        lines += [f"  {error}", f"    at {_places(tree, section, index[:, errors == error][:, :1], count)}"]
    return [*lines, f"  Each point's full error is in slsweep.open_diagnostics(store).{section}_error."]


def _on_short(tree: Tree, section: str, index: np.ndarray) -> list[str]:
    """Each point gets the first piece of advice that fits it."""
    path = layout.budget_path(section)
    if not index.shape[1] or path not in tree.nodes:
        return []

    def read(name: str) -> np.ndarray:
        return tree[name].read_cells(index)

    def only_bracketed(name: str) -> np.ndarray:
        return (np.isnan(read(name)) & np.isfinite(read(f"{name}_lower"))).any(axis=-1)

    budgets = read(path)
    final = np.isinf(budgets)
    budget, cases = int(np.nan_to_num(budgets[~final]).max(initial=0)), []
    if section == "localization":
        partial = read(layout.status_path(section)) == Status.PARTIAL
        cases.append((final & partial & (only_bracketed("path_cov_norm") | only_bracketed("path_eta")), _MORE_PATHS))
    if section == "covariance" and "eta_pinned" in tree.nodes:
        cases.append((final & only_bracketed("eta_pinned"), _UNLIKE_PINNINGS))
    if section == "mixing":
        cases.append((~final & (read("t_mix_lower") > 10 * budget), _SLOW))
    lines, left = [], np.ones(index.shape[1], bool)
    for fits, advice in (*cases, (~final, _MORE_SWEEPS), (final, _NO_CHAINS)):
        chosen, left = left & fits, left & ~fits
        if count := int(chosen.sum()):
            lines.append(f"[{section}] {count:,} {advice.format(section=section, budget=budget, more=10 * budget)}")
            lines.append(f"    at {_places(tree, section, index[:, chosen][:, :_SHOWN], count)}")
    return lines


def _on_versions(tree: Tree, section: str, finished: np.ndarray) -> list[str]:
    stored = tree[layout.version_path(section)]
    names, counts = stored.attrs["flag_meanings"].split(), np.bincount(stored.read()[finished])
    used = [f"{count:,} from slsweep {name}" for name, count in zip(names, counts, strict=False) if count]
    return [f"[{section}] holds {' and '.join(used)}; {section}_version tells them apart."] * (len(used) > 1)


def _places(tree: Tree, section: str, index: np.ndarray, count: int) -> str:
    axes = {dim: tree[dim].read() for dim in tree[layout.status_path(section)].dims}
    named = (
        ", ".join(f"{dim} = {axis[k]}" for (dim, axis), k in zip(axes.items(), cell, strict=True) if axis.size > 1)
        for cell in index.T
    )
    more = count - index.shape[1]
    return ("; ".join(named) or "the only point") + f"; and {more:,} more" * (more > 0)
