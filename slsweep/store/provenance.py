"""Where a store's results came from: the sweep files, the versions of slsweep, and the targets such as `ess`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slsweep.schema.targets import target_word
from slsweep.schema.variables import Status, Variable
from slsweep.store import layout
from slsweep.store.structure import add_array, add_record, flag_codes
from slsweep.store.tree import Tree


def note_listed(tree: Tree, section: str, listed: NDArray[np.bool_]) -> None:
    """Record which cells the latest sweep file lists, so that `slsweep status` knows what running it would compute."""
    unlisted = np.asarray((tree.statuses(section) != Status.UNREQUESTED) & ~listed)
    if unlisted.any() or layout.unlisted_path(section) in tree.nodes:
        variable = Variable("", "whether the latest sweep file leaves out a cell that an earlier one listed")
        add_record(tree, section, layout.unlisted_path(section), np.int8, variable).write(unlisted.astype(np.int8))


def sweep_files(attrs: Mapping[str, Any]) -> list[dict[str, str]]:
    """Every sweep file that has run on a store, oldest first. Format 1 kept only the latest."""
    if "sweep_files" in attrs or not attrs:
        return json.loads(attrs.get("sweep_files", "[]"))
    return [{"name": attrs["name"], "text": attrs["sweep_file"], "slsweep_version": attrs["slsweep_version"]}]


def target_words(tree: Tree, section: str) -> list[str]:
    """The targets with which a section's cells were computed. Until one has changed, all have that of the settings."""
    path = layout.target_path(section)
    return tree[path].flags if path in tree.nodes else [target_word(tree.settings["sections"][section])]


def target_codes(tree: Tree, section: str, words: Sequence[str]) -> NDArray[Any]:
    """Return the integer that stands for each of these targets. The store's first target is 0."""
    known = target_words(tree, section)
    if known == list(words) and len(known) == 1:
        return np.zeros(1, np.int16)
    variable = Variable("", f"target with which [{section}] was computed", flags=tuple(known))
    return flag_codes(add_record(tree, section, layout.target_path(section), np.int16, variable), words)


def results_of(tree: Tree, section: str) -> list[str]:
    """The variables that `slsweep.open` shows for a section, apart from its status and version."""
    records = (layout.status_path(section), layout.version_path(section))
    return [path for path in tree.arrays(section) if "/" not in path and path not in records]


def add_result(tree: Tree, path: str, sizes: Mapping[str, int], dtype: DTypeLike, attrs: Mapping[str, Any]) -> None:
    """Declare a variable of a section, and note that the versions which the store knows so far did not compute it."""
    earlier = tree[layout.version_path(attrs["section"])].flags[1:]
    attrs = {key: value for key, value in attrs.items() if key != "not_computed_by"}
    add_array(tree, path, sizes, dtype, attrs | ({"not_computed_by": " ".join(earlier)} if earlier else {}))


def computed_by(tree: Tree, section: str, word: str) -> set[str]:
    """The variables that were computed at the cells that have this word as their version."""
    paths = results_of(tree, section)
    return {path for path in paths if word not in tree.nodes[path]["attributes"].get("not_computed_by", "").split()}


def lacking(tree: Tree, section: str, variables: set[str]) -> tuple[NDArray[np.bool_], list[str]]:
    """Find the results that were computed without one of these variables, and name the variables that they lack."""
    versions = tree[layout.version_path(section)]
    absent = {code: variables - computed_by(tree, section, word) for code, word in enumerate(versions.flags) if code}
    cells = np.zeros(versions.shape, bool)
    names: set[str] = set()
    if any(absent.values()):
        codes = versions.read()
        has_values = ~layout.has_status(tree.statuses(section), (*layout.MISSING, Status.NOT_APPLICABLE))
        for code in filter(absent.get, absent):
            if (found := has_values & (codes == code)).any():
                cells |= found
                names |= absent[code]
    return cells, sorted(names)


def version_code(tree: Tree, section: str, version: str, computed: set[str]) -> int:
    """Return the integer that `<section>_version` holds for a version of slsweep that computes these variables.

    The code can gain a variable between two releases. It then gets a word of its own, such as `0.3.0+2`.
    """
    array = tree[layout.version_path(section)]
    alike = [word for word in array.flags if word.partition("+")[0] == version]
    word = next((word for word in alike if computed_by(tree, section, word) == computed), None)
    if word is None:
        word = f"{version}+{len(alike) + 1}" if alike else version
        for path in set(results_of(tree, section)) - computed:
            attrs = tree.nodes[path]["attributes"]
            attrs["not_computed_by"] = f"{attrs.get('not_computed_by', '')} {word}".strip()
    return int(flag_codes(array, [word])[0])
