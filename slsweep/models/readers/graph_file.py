"""What a graph file holds, whatever its format, and the keys that settle what it means."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.limits import check_memory, check_sparse
from slsweep.models.checks import as_field
from slsweep.models.given import Attributes, diagonal_as_fields
from slsweep.models.hardcore import Hardcore
from slsweep.models.ising import Ising
from slsweep.models.network import Network, symmetric_matrix
from slsweep.models.readers.text import Rows, decoded
from slsweep.schema.parsing import choice

SIGNS = {"physics": 1.0, "energy": -1.0}
_WHOLE = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?|[+-]?[0-9]\.[0-9]+[eE]\+?[01]?[0-9]")
_NO_LABEL = re.compile(r"|[-+\d.]++([\s;]++[-+\d.]++)+")
_OFFSET = re.compile(  # as in "offset = 2.5", but not "index offset = 1"
    r"(?:^|[,;]|energy|binary|spin|qubo) ?(?:offset|constant) *+[=:]? *+([-+]?\d++\.?\d*+(?:e[-+]?\d\d?)?)(?!\w|,\d)",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(repr=False)
class GraphFile:
    """The numbers of a file as they stand there. `ising` and `hardcore` make a model of them.

    `labels` names the sites, and `summary` says what was read, merged and skipped.
    """

    name: str
    network: Network = field(init=False)
    fields: NDArray[np.float64] = field(init=False)
    weighted: bool = False
    variables: str | None = None
    offset: float = 0.0
    sign: str | None = None
    """The sign convention, where the format fixes it."""
    merged: int = 0
    loop: str | None = None
    """Where a site is first paired with itself."""
    remarks: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    """What a key must settle before an Ising model is made. The hardcore model needs only the graph."""

    @property
    def labels(self) -> NDArray[Any]:
        return self.network.labels

    @property
    def summary(self) -> str:
        """One line that says what was read, so that the user can check it."""
        counts = [f"{self.network.n:,} sites", f"{self.network.n_edges:,} edges"]
        counts += [f"{np.count_nonzero(self.fields):,} fields"] if self.fields.any() else []
        counts += ["0/1 variables"] if self.variables == "binary" else []
        counts += [f"the constant {self.offset:g}"] if self.offset else []
        counts += [f"maximum degree {self.network.max_degree:,}", f"{self.merged:,} duplicates merged"]
        return "; ".join([f"{self.name}: {', '.join(counts)}", *self.remarks])

    def __repr__(self) -> str:
        return f"<{self.summary}>"

    def ising(self, beta: float, field: Any = 0.0, *, sign: str | None = None) -> Ising:
        """Take the weights as couplings. `field` adds to the file's own fields, and favours +1 under either sign."""
        if self.questions:
            raise InputError(f"{self.name}: {'. Also, '.join(self.questions)}")
        if not (sign or self.sign) and (self.weighted or self.variables == "binary"):
            raise InputError(
                f"{self.name} has weights, so 'sign' must say what they mean. "
                'sign = "physics": H = -Σ J x x - Σ h x, so a positive weight aligns its spins. '
                'sign = "energy": H = +Σ J x x + Σ h x, as for QUBO, D-Wave, max-cut and most instance files'
            )
        factor = SIGNS[choice("sign", sign or self.sign or "physics", SIGNS)]
        binary = self.variables == "binary"
        model = Ising.from_terms(self.network.scaled(factor), beta, factor * self.fields, self.offset, binary)
        model.field = model.field + as_field(field, self.labels)
        return model

    def hardcore(self, fugacity: float) -> Hardcore:
        """Take the independent sets of the graph. The weights play no part."""
        if self.loop:
            raise InputError(f"{self.name}, {self.loop}: a site is paired with itself; site_field = false drops that")
        return Hardcore(self.network, fugacity)


class Reading:
    """A file while it is read: its bytes, the keys of `read_graph`, and the `graph` that the reader fills in.

    Unless `strict`, it is read as version 0.2 read it, so that a store of that version keeps its models.
    """

    def __init__(self, data: bytes, name: str, keys: dict[str, Any], strict: bool) -> None:
        self.data = data
        self.name = name
        self.keys = keys
        self.strict = strict
        self.weight = keys.get("weight")
        self.site_field = keys.get("site_field")
        self.guessed = "format" not in keys
        self.graph = GraphFile(name, variables=keys.get("variables"))
        self.names_checked = False
        """Whether the reader has looked for the names that `weight` and `site_field` give."""
        self.hint: str | None = None
        """A word in a comment that suggests 0/1 variables."""

    @cached_property
    def text(self) -> str:
        return decoded(self.data, self.name)

    def rows(self, text: str | None = None) -> Rows:
        rows = Rows.of(self.text if text is None else text, self.name)
        self.heed(rows.comments.values())
        return rows

    def heed(self, comments: Iterable[str]) -> None:
        """Take note of comments or titles that give the kind of variables, or a constant in the energy."""
        text = "\n".join(comments) if self.strict else ""
        if stated := re.search(r"vartype\W++(?:vartype\W)?(binary|spin)\b", text, re.I):
            self.graph.variables = self.graph.variables or stated[1].lower()
        elif hint := re.search(r"qubo|\bbinary\b|\b0/1\b", text, re.I):
            self.hint = hint[0]
        if offset := _OFFSET.search(text):
            self.graph.offset = float(offset[1])

    def accept(self, chosen: Attributes, what: str) -> None:
        """Take note of the choice among named columns or attributes: of its open questions, and of what it skips."""
        self.names_checked = True
        self.graph.questions += chosen.questions if self.strict else []
        self.graph.remarks += [f"the {what} {name!r} was not read" for name in chosen.skipped]

    def adds_duplicates(self, found: bool) -> bool:
        """Whether a pair that is given twice counts twice. A QUBO xᵀQx means that, and a list of couplings does not."""
        if found and self.graph.variables == "binary" and "duplicates" not in self.keys:
            self.graph.questions.append(
                'pairs of 0/1 variables are given twice; set duplicates = "add" if both entries count, as in xᵀQx, '
                'or duplicates = "merge" if each pair counts once'
            )
        return self.keys.get("duplicates") == "add"

    def keeps_diagonal(self, where: str | None, usual: bool) -> bool:
        """Whether entries (i, i), the first of them at `where`, are fields. They are `usual` in some formats."""
        self.graph.loop = None if self.site_field is False else where
        if where and self.site_field is False:
            self.graph.remarks.append("entries that pair a site with itself were dropped")
        usual = usual or self.graph.variables == "binary"
        return diagonal_as_fields(self.site_field, where and not usual and f"{self.name}, {where}")

    def take_entries(
        self,
        labels: NDArray[Any],
        ends: NDArray[np.int64],
        weights: NDArray[np.float64] | None,
        place: Callable[[int], str],
        fields_usual: bool = False,
    ) -> None:
        """Fill the graph from pairs of positions in `labels`. `place(k)` says where entry k stands in the file."""
        graph, n, (tails, heads) = self.graph, labels.size, ends.T
        check_sparse(n, tails.size, self.name)
        graph.weighted = weights is not None and self.weight is not False
        weights = np.ones(tails.size) if weights is None else weights if graph.weighted else 1.0 * (weights != 0)
        if (bad := np.flatnonzero(~np.isfinite(weights))).size:
            raise InputError(f"{self.name}, {place(bad[0])}: the weight is {weights[bad[0]]}, and must be finite")
        loops = np.flatnonzero((tails == heads) & (weights != 0))
        keeps = self.keeps_diagonal(place(loops[0]) if loops.size else None, fields_usual or not graph.weighted)
        pairs = np.minimum(tails, heads) * n + np.maximum(tails, heads)
        order = np.argsort(pairs)
        pairs, weights = pairs[order], weights[order]
        first = np.diff(pairs, prepend=-1) != 0
        graph.merged = int(np.count_nonzero(~first))
        if self.adds_duplicates(graph.merged > 0):
            weights[first] = np.add.reduceat(weights, np.flatnonzero(first))
        elif (clashes := np.flatnonzero(~first[1:] & (weights[1:] != weights[:-1]))).size:
            (a, one), (b, other) = sorted((order[k], weights[k]) for k in (clashes[0], clashes[0] + 1))
            raise InputError(
                f"{self.name}: the pair ({labels[tails[a]]}, {labels[heads[a]]}) has the weight {one} at {place(a)} "
                f'and {other} at {place(b)}; if both count, set duplicates = "add"'
            )
        (low, high), weights = np.divmod(pairs[first], n), weights[first]
        edge, graph.fields = low != high, np.zeros(n)
        if graph.weighted and keeps:
            graph.fields[low[~edge]] = weights[~edge]
        elif graph.loop:
            graph.remarks.append(f"{loops.size:,} self-loops dropped")
        if zeros := np.count_nonzero(weights[edge] == 0):
            graph.remarks.append(f"{zeros:,} edges of weight 0 dropped")
        graph.network = Network(symmetric_matrix(n, low[edge], high[edge], weights[edge]), labels)


def number_labels(names: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the distinct labels, sorted so that the order of lines does not matter, and each name's position."""
    low, high = int(names.min()), int(names.max())
    if high - low > 4 * names.size:
        labels, positions = np.unique(names, return_inverse=True)
        return labels, positions.reshape(names.shape)
    present = np.bincount((names - low).ravel()) > 0
    return np.flatnonzero(present) + low, names - low if present.all() else (np.cumsum(present) - 1)[names - low]


def word_labels(names: NDArray[Any], refuse: Callable[[int, str], NoReturn]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the same for rows of text. Where all of it spells whole numbers, the labels are integers."""
    from pandas import factorize

    codes, distinct = factorize(names.ravel())
    words = [" ".join(word.split()).strip('"') for word in distinct]

    def refuse_word(word: int, reason: str) -> NoReturn:
        refuse(int(np.argmax(codes == word)) // names.shape[1], reason)

    for k, word in enumerate(words):
        if _NO_LABEL.fullmatch(word):
            refuse_word(k, f"{word!r} is no site; use one separator throughout" if word else "a site is missing")
    check_memory(12 * len(words) * max(map(len, words)), "the labels of the sites")
    values = np.array(words, str)
    if all(map(_WHOLE.fullmatch, words)) and all(number == int(number) for number in map(Decimal, words)):
        spelled: dict[Decimal, str] = {}
        for k, word in enumerate(words):
            # 1 and 1.0 are one site. 1 and 01, or 1 and 1.000 with its mark of thousands, need not be.
            other = spelled.setdefault(Decimal(word), word)
            if other != word and any(re.search(r"^0[0-9]|\.000$", spelling) for spelling in (word, other)):
                refuse_word(k, f"{word!r} and {other!r} could be one site or two; spell each site one way")
        if not any(re.match("0[0-9]", word) for word in words) and max(map(abs, spelled)) < 2**63:
            values = np.array([int(Decimal(word)) for word in words], np.int64)
    labels, positions = np.unique(values, return_inverse=True)
    return labels, positions[codes].reshape(names.shape)
