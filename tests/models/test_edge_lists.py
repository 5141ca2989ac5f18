import contextlib
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from slsweep import InputError, exact, read_graph
from slsweep.models.readers import parse_graph

SEEDED = settings(derandomize=True, deadline=None, database=None, phases=[Phase.generate])
WEIGHTED = {(1, 2): 0.5, (2, 3): -0.001, (1, 3): 2.0}
PLAIN = dict.fromkeys(WEIGHTED, 1.0)


def read(text, format=None):
    return parse_graph(text if isinstance(text, bytes) else text.encode(), "g.txt", format)


def edges(graph):
    labels, matrix = graph.labels.tolist(), graph.network.csr.tocoo()
    return {(labels[i], labels[j]): w for i, j, w in zip(*matrix.coords, matrix.data, strict=True) if i < j}


@pytest.mark.parametrize(
    "text",
    [
        "1 2 0.5\n2 3 -1e-3\n1 3 2",
        "\ufeff1 2 0.5\r\n2 3 -1E-3\r\n\r\n1 3 2\r\n",
        "1 2 .5\r2 3 -0.001\r1 3 +2.\r",
        "  1   2\t0.5  \n2\t\t3 -0.001\t\n1\xa03 2\n",
        "1\t2\t0.5\n2\t3\t-0.001\n1\t3\t2\n",
        "1, 2, 0.5\n2, 3, -0.001\n1, 3, 2\n",
        "1,2,0.5,,\n,,,,\n2,3,-0.001,,\n1,3,2,,\n",
        "sep=;\ni;j;w\n1;2;0.5\n;;\n2;3;-0.001\n1;3;2\n",
        "1 2 0.5;\n2 3 -0.001;\n1 3 2;\n",
        "1 2 0.5\n2,3,-0.001\n1;3;2\n",
        '"i","j","J"\n"1","2","0.5"\n"2","3","-0.001"\n"1","3","2"\n',
        "# a comment\n% another\n1 2 0.5 # trailing\n  # indented\n2 3 -0.001 #tight\n1 3 2\n",
        "Couplings of sample 7, from the lab\n\nsite a,site b,coupling (K)\n1,2,0.5\n2,3,-0.001\n1,3,2\n",
        "Instance 1\n1 2 0.5\n2 3 -0.001\n1 3 2\n",
        "weight,target,source\n0.5,1,2\n-0.001,2,3\n2,1,3\n",
        "Source,Target,Type,Id,Label,Weight\n1,2,Undirected,0,,0.5\n2,3,Undirected,1,,-0.001\n1,3,Undirected,2,,2\n",
        "1 2 5.0D-01\n2 3 −0.001\n1 3 2\n",
        "1.0 2 0.5\n2.0 3 -0.001\n1 3.0 2\n",
        "3 1 2\n2 1 0.5\n1 2 0.50\n3 2 -0.001\n",
    ],
)
def test_a_weighted_file_as_people_save_it(text):
    assert edges(read(text)) == WEIGHTED


@pytest.mark.parametrize(
    "text",
    ["1 2\n2 3\n1 3\n", "gene partner\n1 2\n2 3\n1 3", "My graph\nfrom to\n1 2\n2 3\n1 3", "Edges\n1;2\n2;3\n1;3"],
)
def test_an_unweighted_file_as_people_save_it(text):
    graph = read(text)
    assert edges(graph) == PLAIN
    assert not graph.weighted


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda graph, path: nx.write_edgelist(graph, path),
        lambda graph, path: nx.write_weighted_edgelist(graph, path),
        lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path),
        lambda graph, path: nx.to_pandas_edgelist(graph, "a", "b").to_csv(path),
        lambda graph, path: pd.DataFrame(nx.to_pandas_edgelist(graph).to_numpy()).to_csv(path),
        lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path, index=False, sep="\t"),
        lambda graph, path: np.savetxt(path, nx.to_pandas_edgelist(graph).to_numpy()),
    ],
)
def test_files_that_libraries_write(tmp_path, write, weighted):
    graph = nx.Graph([(*edge, {"weight": np.float64(w)} if weighted else {}) for edge, w in WEIGHTED.items()])
    write(graph, tmp_path / "mes données.CSV")
    assert edges(read_graph(tmp_path / "mes données.CSV")) == (WEIGHTED if weighted else PLAIN)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("São Paulo,Zürich\nZu\u0308rich, New York\n", ["New York", "São Paulo", "Zürich"]),
        ("São Paulo\tZürich\nZürich\tNew York\n", ["New York", "São Paulo", "Zürich"]),
        ('"São Paulo" Zürich\nZürich "New York"\n', ["New York", "São Paulo", "Zürich"]),
        ('source,target\n"Doe, J",C#\nC#,Room #5\n', ["C#", "Doe, J", "Room #5"]),
        ("j\tSite 12\t-2.5\ne\tj\t1\n", ["Site 12", "e", "j"]),
        ("from,to,note\nNew\xa0York,a,\nA,New  York,checked\n", ["A", "New York", "a"]),
        ("NA nan\nnan null\n", ["NA", "nan", "null"]),
        ("i j\nj k\n", ["i", "j", "k"]),
        ("node1 node2\na b\nb c\n", ["a", "b", "c"]),
        ("i j w\ni j 1\nj k 1\n", ["i", "j", "k"]),
        ("1_12 11_2\n11_2 3_3\n", ["11_2", "1_12", "3_3"]),
        ("007 010\n010 100\n", ["007", "010", "100"]),
        ("0,0 0,1\n0,1 1,1\n", ["0,0", "0,1", "1,1"]),
        ("hub 1\nhub 2\n", ["1", "2", "hub"]),
        ("-5 100\n-5 9000000000000000001\n", [-5, 100, 9000000000000000001]),
    ],
)
def test_labels_are_kept(text, labels):
    graph = read(text)
    assert graph.labels.tolist() == labels
    assert graph.network.n_edges == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1;2;0,5\n2;3;1,5\n", "line 1 .*decimals with a point"),
        ("1 2 1\n2 3 1\n3 4 0,5\n", "line 3 .*decimals with a point"),
        ("1\t2\t0,5\n2\t3\t1,5\n", "line 1 .*decimals with a point"),
        ("a b 0,5\nb c 1,5\n", "line 1 .*decimals with a point"),
        ("1,2,0,5\n2,3,1,5\n", "line 1 .*decimals with a point"),
        ('1,2,"0,5"\n2,3,"1,5"\n', "line 1 .*decimals with a point"),
        ("1 2 1\n\n# note\n2 3 abc\n3 4 1\n", "line 4 .*'abc' is not a number"),
        ("1 2 oops\n2 3 1\n3 4 1\n", "line 1 .*'oops' is not a number"),
        ("a b oops\nb c 1\nc d 1\n", "line 1 .*'oops' is not a number"),
        ("New York b 1\nb c 1\nc d 1\n", "line 1 .*4 fields where 3"),
        ("Oslo Paris\nPARIS Rome\nRome Oslo\n", "'PARIS' at line 2 and 'Paris' at line 1"),
        ("All the genes\ngene partner\nTP53 MDM2\nMDM2 ATM\n", "line 2 .*header or an edge"),
        ("source,target,weight\n1,2,\n2,3,1\n", "line 2 .*2 fields where 3"),
        ("a b\nb c 1\nc d 1\n", "line 1 .*2 fields where 3"),
        ("1 2 1\n2 3 1\n3 4 1\n4 5\n", "line 4 .*2 fields where 3"),
        ("1,2,1\n2,,1\n3,4,1\n", "line 2 .*a site is missing"),
        ("1 2 1\n2 3 nan\n", "line 2: the weight is nan"),
        ("1 2 1\n2 3 1e999\n", "line 2: the weight is inf"),
        ("1 2 1\n2 3 1\n\n2 1 -1\n", r"\(1, 2\) has the weight 1.0 at line 1 and -1.0 at line 4"),
        ("1 1 1\n1 2 3\n1 1 2\n", "line 1 and 2.0 at line 3"),
        ("1 2\n2 3\n3 l\n1 3\n", "line 3 .*other sites are numbers"),
        ("1 2\n2 3\n1 3\nTotal 3\n", "line 4 .*other sites are numbers"),
        ("1 2\n2 3\n01 3\n", "line 3 .*'01' and '1'"),
        ("1 0.5\n2 0.25\n", "line 1 .*a weight stands where"),
        ("gene partner\nTP53 MDM2\nMDM2 ATM\n", "line 1 .*header or an edge"),
        ("source target\nsource a\na target\n", "line 1 .*header or an edge"),
        ('a,b\nb,"c\nc,a\n', "line 2 .*quotation mark"),
        ("1,2 1\n2,3 -1\n", "line 1 .*one separator"),
        ("from to\n1 1 2\n2 2 3\n", "line 1 .*names 2 columns"),
        ("i j\n1 1 2\n2 2 3\n", "line 1 .*names 2 columns"),
        ("2\n1 2\n2 3\n1 3\n", "2 could be the number of sites, and the edges name 3"),
        ("4 2\n1 2 1\n2 3 -1\n", 'line 1 .*format = "gset"'),
        ("4 2\n1 2\n2 3\n", 'line 1 .*format = "gset"'),
        ("3 3 2\n2 1 0.5\n3 2 1\n", "line 1 .*counts the rows"),
        ("a b red\nb c blue\nc a red\n", "line 3 .*'red' is not a number"),
        ("c formula\np cnf 3 2\n1 2 0\n2 3 0\n", "p edge n m"),
        ("# nothing\n\n", "no edges"),
        ("source,target\n", "no edges"),
        ("i,j,w\n", "no edges"),
        ("a b\né b\n".encode("latin-1"), "line 2: this is not UTF-8"),
        ("1 2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_naming_the_format_settles_doubts():
    assert read("4 2\n1 2\n2 3\n", "edges").network.n_edges == 3
    assert read("Oslo Paris\nPARIS Oslo\n", "edges").network.n == 3
    assert read("4 2\n1 2\n2 3\n", "gset").network.n_edges == 2
    with pytest.raises(InputError, match=r"line 1 .*gset"):
        read("4 2\n1 2 1\n2 3 1\n", "edges")


def test_the_summary_reports_all_that_was_merged_or_dropped():
    summary = read("Title\n1 2\n2 1\n2 3\n3 3\n").summary
    assert summary == (
        "g.txt: 3 sites, 2 edges, maximum degree 2, 1 duplicates merged; "
        "line 1 was read as a heading; 1 self-loops dropped"
    )


@pytest.mark.parametrize(("sign", "factor"), [("physics", -1), ("Energy", 1)])
def test_the_sign_gives_the_stated_hamiltonian(sign, factor):
    model = read("# 3 spins\n1 1 0.25\n1 2 0.5\n2 3 -1\n1 3 2\n").ising(0.7, field=0.1, sign=sign)
    x = exact.states(model).T
    energy = factor * (0.25 * x[0] + 0.5 * x[0] * x[1] - x[1] * x[2] + 2 * x[0] * x[2]) - 0.1 * x.sum(axis=0)
    assert 3 * exact.equilibrium_values(model)["log_partition"] == pytest.approx(np.log(np.exp(-0.7 * energy).sum()))


def test_weights_need_a_sign_even_where_all_are_1():
    with pytest.raises(InputError, match=r'sign = "physics".*sign = "energy"'):
        read("1 2 1\n").ising(1)
    assert read("1 2\n").ising(1).couplings[0, 1] == 1


def test_hardcore_refuses_a_loop():
    with pytest.raises(InputError, match="line 2: a site is paired with itself"):
        read("1 2\n2 2\n").hardcore(1)


NAMES = st.sampled_from(
    [st.integers(-50, 10**12), st.sampled_from(["A", "B", "é", "Zoë K", "Site 1", "Site 12", "x_1", "NA", "e", "1a"])]
).flatmap(lambda names: st.lists(names, min_size=2, max_size=8, unique=True))


@settings(SEEDED, max_examples=150)
@given(NAMES, st.sampled_from([" ", "\t", ",", ";", ", ", "   "]), st.sampled_from(["\n", "\r\n"]), st.data())
def test_any_graph_survives_any_way_of_writing_it(names, separator, newline, data):
    pairs = st.lists(st.sampled_from(names), min_size=2, max_size=2, unique=True).map(lambda pair: tuple(sorted(pair)))
    weighted = data.draw(st.booleans())
    weights = st.floats(-1e9, 1e9).filter(bool) if weighted else st.just(1.0)
    expected = data.draw(st.dictionaries(pairs, weights, min_size=1))
    lines = []
    for pair in [*expected, *data.draw(st.lists(st.sampled_from(list(expected))))]:
        ends = [f'"{end}"' if " " in str(end) and not separator.strip(" ") else str(end) for end in pair]
        lines.append(separator.join(data.draw(st.permutations(ends)) + [repr(expected[pair])] * weighted))
    lines = data.draw(st.permutations(lines + data.draw(st.lists(st.sampled_from(["", " ", "# 1 2", "% x"])))))
    if data.draw(st.booleans()) or (not weighted and isinstance(names[0], str)):
        lines = [separator.join(["source", "target"] + ["weight"] * weighted), *lines]
    assert edges(read(data.draw(st.sampled_from(["", "\ufeff"])) + newline.join(lines), "edges")) == expected


@settings(SEEDED, max_examples=200)
@given(
    st.integers(0, 11), st.sampled_from([" ", ",", ";", "\t"]), st.sampled_from(["x", "1.2.3", "--1", "1e", "NaN", "?"])
)
def test_a_spoilt_weight_is_always_found_on_its_line(row, separator, spoilt):
    lines = [separator.join([str(k), str(k + 1), spoilt if k == row else "0.5"]) for k in range(12)]
    with pytest.raises(InputError, match=re.compile(rf"line {row + 1}\b")):
        read("\n".join(lines))


@settings(SEEDED, max_examples=600)
@given(
    st.lists(st.sampled_from([*'012 ,;\t\n\n"#.-e', "a", "source", "to", "p edge ", " 1 ", "\xa0"]), max_size=25),
    st.sampled_from([None, "edges", "gset", "dimacs", "mtx", "npy", "npz", "graphml"]),
)
def test_any_text_is_read_or_refused_cleanly(pieces, format):
    with contextlib.suppress(InputError):
        matrix = read("".join(pieces), format).network.csr
        assert (matrix != matrix.T).nnz == 0
        assert np.isfinite(matrix.data).all()
