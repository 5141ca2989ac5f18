"""GraphML and GML, which networkx parses. Their nodes and edges carry named attributes."""

import io
import re
from typing import Any, NoReturn

import numpy as np

from slsweep.errors import InputError
from slsweep.models.given import choose_graph_attributes
from slsweep.models.readers.graph_file import Reading, word_labels
from slsweep.models.readers.text import refusing_faults, to_number


def read_graphml(reading: Reading) -> None:
    """Read a GraphML file into `reading`. Its nodes' ids are the sites' labels."""
    import networkx

    # Every value is taken as text, because networkx knows neither graph-tool's types nor its hexadecimal numbers.
    data = re.sub(rb"""attr\.type=(["'])\w++\1""", b'attr.type="string"', reading.data)
    with refusing_faults(reading.name, "GraphML"):
        graph = networkx.read_graphml(io.BytesIO(data), force_multigraph=True)
    _take_graph(reading, graph, list(graph))


def read_gml(reading: Reading) -> None:
    """Read a GML file into `reading`.

    The sites take the nodes' labels if all have distinct ones, and else their ids.
    """
    import networkx

    # networkx refuses a repeated edge, which many files hold, unless the graph is declared a multigraph.
    text = re.sub(r"^\s?[ \t]*+graph\s*+\[", "graph [ multigraph 1 ", reading.text, count=1, flags=re.M)
    with refusing_faults(reading.name, "GML"):
        graph = networkx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label=None)
    names = [str(label) for _, label in graph.nodes(data="label", default="")]
    _take_graph(reading, graph, names if all(names) and len(set(names)) == len(names) else list(map(str, graph)))


def _take_graph(reading: Reading, graph: Any, names: list[str]) -> None:
    """Enter a parsed graph into `reading`, with its attributes as weights and fields, and `names` as labels."""

    def refuse(row: int, reason: str) -> NoReturn:
        raise InputError(f"{reading.name}, node {row + 1}: {reason}")

    def place(edge: int) -> str:
        return f"edge {edge + 1}, from {pairs[edge][0]!r} to {pairs[edge][1]!r}"

    if not names:
        raise InputError(f"{reading.name}: the graph has no nodes")
    labels, positions = word_labels(np.array(names, object)[:, None], refuse)
    position, pairs = dict(zip(graph, positions.ravel(), strict=True)), list(graph.edges())
    with refusing_faults(reading.name, "a graph with numbers for weights and fields"):
        edges = [graph.graph.get("edge_default", {}) | values for _, _, values in graph.edges(data=True)]
        nodes = [graph.graph.get("node_default", {}) | values for _, values in graph.nodes(data=True)]
        chosen = choose_graph_attributes(edges, nodes, reading.weight, reading.site_field if reading.strict else False)
        weights = np.array([_number(edge.get(chosen.weight, 1)) for edge in edges]) if chosen.weight else None
        fields = [_number(node.get(chosen.site_field, 0)) for node in nodes]
    reading.heed(f"{key} = {value}" for key, value in (nodes[0] | graph.graph).items() if key in ("vartype", "offset"))
    ends = np.array([(position[u], position[v]) for u, v in pairs], np.int64).reshape(-1, 2)
    reading.take_entries(labels, ends, weights, place)
    np.add.at(reading.graph.fields, positions.ravel(), fields)
    reading.graph.weighted |= any(fields)
    reading.accept(chosen, "attribute")


def _number(value: Any) -> float:
    text = str(value).strip()
    return float.fromhex(text) if "0x" in text.lower() else to_number(text)
