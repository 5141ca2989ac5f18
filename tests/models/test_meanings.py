"""A number that could be a coupling, a field, a count of sites or a kind of variable is used, or refused."""

import gzip
import io
import itertools

import dimod
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
from dimod.serialization import coo
from scipy import sparse
from scipy.special import logsumexp

from slsweep import Hardcore, InputError, Ising, exact, measure, read_graph
from slsweep.models.readers import parse_graph, text

J = np.array([[0, 0.5, 0, 1], [0.5, 0, -1, 0], [0, -1, 0, 0.25], [1, 0, 0.25, 0]])


def read(content, name="g.txt", **keys):
    return parse_graph(content.encode() if isinstance(content, str) else content, name, **keys)


def log_z(model):
    return model.n * exact.equilibrium_values(model)["log_partition"]


def summed(couplings, fields, values=(-1, 1)):
    """log Σ exp(Σ_edges J x x + Σ h x), term by term."""
    x = np.array(list(itertools.product(values, repeat=len(fields))))
    return logsumexp(np.einsum("si,ij,sj->s", x, np.triu(couplings, 1), x) + x @ fields)


def random_model(seed):
    """Connected couplings, and fields."""
    rng = np.random.default_rng(seed)
    n = 5 + seed
    upper = np.triu(rng.normal(size=(n, n)), 1) * ((rng.random((n, n)) < 0.4) | np.eye(n, k=1, dtype=bool))
    return upper + upper.T, rng.normal(size=n)


def graph_of(couplings, fields=None, weight="weight", field="field", label=lambda k: k):
    graph = nx.from_numpy_array(couplings, edge_attr=weight)
    if fields is not None:
        nx.set_node_attributes(graph, dict(enumerate(fields.tolist())), field)
    return nx.relabel_nodes(graph, {k: label(k) for k in graph})


def frame(matrix):
    names = [f"site {k}" for k in range(len(matrix))]
    return pd.DataFrame(matrix, names, names)


def cell(k):
    return divmod(k, 3)


WITH_FIELDS = {
    "savetxt.txt": lambda j, h, p: np.savetxt(p, j + np.diag(h), header="my couplings"),
    "savetxt.csv.gz": lambda j, h, p: np.savetxt(p, np.triu(j) + np.diag(h), delimiter=","),
    "numbered.csv": lambda j, h, p: pd.DataFrame(j + np.diag(h)).to_csv(p),
    "no index.csv": lambda j, h, p: pd.DataFrame(j + np.diag(h)).to_csv(p, index=False),
    "no header.csv": lambda j, h, p: pd.DataFrame(j + np.diag(h)).to_csv(p, header=False),
    "named.tsv": lambda j, h, p: frame(j + np.diag(h)).to_csv(p, sep="\t"),
    "shuffled.csv": lambda j, h, p: frame(j + np.diag(h)).iloc[:, ::-1].to_csv(p, index_label="site"),
    "no corner.txt": lambda j, h, p: frame(j + np.diag(h)).to_csv(p, sep=" ", index_label=False),
    "g.graphml": lambda j, h, p: nx.write_graphml(graph_of(j, h), p),
    "g.gml.gz": lambda j, h, p: nx.write_gml(graph_of(j, h, label="s{}".format), p),
}
WITHOUT_FIELDS = {
    "g.edgelist": lambda j, p: nx.write_edgelist(graph_of(j), p),
    "tuples.edgelist": lambda j, p: nx.write_edgelist(graph_of(j, label=cell), p),
    "nested.txt.gz": lambda j, p: nx.write_weighted_edgelist(graph_of(j, label=lambda k: (cell(k), "a b")), p),
    "tuples.csv": lambda j, p: nx.to_pandas_edgelist(graph_of(j, label=cell)).to_csv(p),
    "tuples.gml": lambda j, p: nx.write_gml(graph_of(j, label=cell), p),
    "g.mtx": lambda j, p: scipy.io.mmwrite(p, sparse.coo_array(j)),
    "g.npz": lambda j, p: sparse.save_npz(p, sparse.csr_array(j)),
    "g.npy": lambda j, p: np.save(p, j),
}


@pytest.mark.parametrize("seed", range(3))
def test_files_that_libraries_write_give_the_same_partition_function(tmp_path, seed):
    couplings, fields = random_model(seed)
    for name, write in WITH_FIELDS.items():
        write(couplings, fields, tmp_path / name)
        model = read_graph(tmp_path / name).ising(1, sign="physics")
        assert log_z(model) == pytest.approx(summed(couplings, fields), rel=1e-12), name
    for name, write in WITHOUT_FIELDS.items():
        write(couplings, tmp_path / name)
        model = read_graph(tmp_path / name).ising(1, fields[0], sign="energy")
        assert log_z(model) == pytest.approx(summed(-couplings, 0 * fields + fields[0]), rel=1e-12), name


@pytest.mark.parametrize("seed", range(3))
def test_objects_give_the_same_partition_function(seed):
    couplings, fields = random_model(seed)
    table = frame(couplings + np.diag(fields)).iloc[::-1]
    numbered = pd.read_csv(io.StringIO(pd.DataFrame(couplings).to_csv()), index_col=0)
    models = [
        Ising(graph_of(couplings, fields), 1),
        Ising(graph_of(couplings, fields, "J", "h"), 1, weight="J", site_field="h"),
        Ising(graph_of(couplings, fields), 1, dict(enumerate(fields))),
        Ising(table, 1, site_field="diagonal"),
        Ising(sparse.coo_array(couplings + np.diag(fields)), 1, site_field="diagonal"),
        Ising(numbered.iloc[:, ::-1], 1, fields),
    ]
    assert [log_z(model) for model in models] == pytest.approx([summed(couplings, fields)] * len(models), rel=1e-12)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("seed", range(3))
def test_a_model_of_dimod_keeps_every_energy(seed, vartype):
    bqm = dimod.generators.gnp_random_bqm(6, 0.6, vartype, random_state=seed)
    model = Ising.from_dimod(bqm, 0.7)
    spins = exact.states(model)
    energies = bqm.energies((spins if vartype == "SPIN" else (spins + 1) // 2, model.labels.tolist()))
    assert model.energy(spins) == pytest.approx(energies)
    assert log_z(model) == pytest.approx(logsumexp(-0.7 * energies))
    written = read(coo.dumps(bqm, vartype_header=True)).ising(0.7, sign="energy")  # six digits, and no offset
    assert log_z(written) == pytest.approx(logsumexp(-0.7 * (energies - bqm.offset)), abs=1e-4)
    with pytest.raises(InputError, match=r"bias.*from_dimod"):
        Ising(dimod.to_networkx_graph(bqm), 1)


def test_the_constant_of_a_qubo_reaches_the_exact_and_the_sampled_energy():
    bqm = dimod.generators.gnp_random_bqm(10, 0.5, "BINARY", random_state=1)
    bqm.offset = 30
    energies = dimod.ExactSolver().sample(bqm).record.energy
    mean = np.average(energies, weights=np.exp(-energies)) / 10
    enumerated = measure.equilibrium(Ising.from_dimod(bqm, 1))
    assert float(enumerated.energy) == pytest.approx(mean)
    assert float(enumerated.log_partition) == pytest.approx(logsumexp(-energies) / 10)
    sampled = measure.equilibrium(Ising.from_dimod(bqm, 1), method="sampled", seed=1)
    assert abs(sampled.energy - mean) < 5 * sampled.energy_err < 0.05


Q = np.array([[-1, 2, 0], [0, -0.5, 3], [0, 0, 1.5]])
Q_LINES = "0 0 -1\n1 1 -0.5\n2 2 1.5\n0 1 2\n1 2 3\n"


@pytest.mark.parametrize(
    ("content", "keys", "constant"),
    [
        (f"c a note\np qubo 0 3 3 2\n{Q_LINES}", {}, 0),
        (f"c offset 2.5\np qubo 0 3 3 2\n{Q_LINES}", {"name": "g.qubo"}, 2.5),
        (Q_LINES, {"format": "qubo"}, 0),
        (f"# vartype=BINARY\n# offset = -1\n{Q_LINES}", {}, -1),
        (f"# a QUBO\n{Q_LINES}", {"variables": "binary"}, 0),
        ("-1,2,0\n0,-0.5,3\n0,0,1.5\n", {"variables": "binary"}, 0),
        ("-1,2,0\n2,-0.5,3\n0,3,1.5\n", {"variables": "binary", "duplicates": "merge"}, 0),
        ("-1,1,0\n1,-0.5,1.5\n0,1.5,1.5\n", {"variables": "binary", "duplicates": "add"}, 0),
        (Q_LINES.replace("0 1 2", "0 1 0.5\n1 0 1.5"), {"variables": "binary", "duplicates": "add"}, 0),
        (
            "%%MatrixMarket matrix coordinate real symmetric\n3 3 5\n1 1 -1\n2 2 -0.5\n3 3 1.5\n2 1 1\n3 2 1.5\n",
            {"variables": "binary", "duplicates": "add"},
            0,
        ),
    ],
)
def test_a_qubo_in_every_form(content, keys, constant):
    model = read(content, **keys).ising(1, sign="energy")
    assert log_z(model) == pytest.approx(summed(-Q, -Q.diagonal(), (0, 1)) - constant)


@pytest.mark.parametrize(
    "content",
    [
        '"V1" "V2" "V3" "V4"\n"1" 0 0.5 0 1\n"2" 0.5 0 -1 0\n"3" 0 -1 0 0.25\n"4" 1 0 0.25 0\n',
        '"","X10","X20","X30","X40"\n"10",0,0.5,0,1\n"20",0.5,0,-1,0\n"30",0,-1,0,0.25\n"40",1,0,0.25,0\n',
        "Var1,Var2,Var3,Var4\n0,0.5,0,1\n0.5,0,-1,0\n0,-1,0,0.25\n1,0,0.25,0\n",
        "   0.0e+00   5.0e-01   0.0e+00   1.0e+00\n   5.0e-01 0 -1 0\n 0 -1 0 2.5e-01\n 1 0 2.5e-01 0\n",
        "\ufeffMy matrix;;;;\r\n;;;;\r\n;D;C;B;A\r\nA;1;0;0.5;0\r\nB;0;−1;0;0.5\r\nC;0.25;0;−1;0\r\nD;0;0.25;0;1\r\n",
        "4\n0 0.5 0 1\n0 0 -1 0\n0 0 0 0.25\n0 0 0 0\n",
        '"V1" "V2" "V3"\n"1" 1 2 0.5\n"2" 2 3 -1\n"3" 3 4 0.25\n"7" 1 4 1\n',
        '"","V1","V2","V3"\n"1",1,2,0.5\n"2",2,3,-1\n"3",3,4,0.25\n"4",1,4,1\n',
        "source,target,year,weight\n1,2,2019,0.5\n2,3,2020,-1\n3,4,2020,0.25\n1,4,2021,1\n",
        "# i j year J\n1 2 2019 0.5\n2 3 2020 -1\n3 4 2020 0.25\n1 4 2021 1\n",
        "a b {'year': 2019, 'weight': 0.5}\nb c {'weight': -1}\nc d {'weight': 0.25, 'n': 'x y'}\na d {'weight': 1}\n",
        "p sp 4 4\na 1 2 0.5\na 2 3 -1\na 3 4 0.25\na 1 4 1\n",
    ],
)
def test_matrices_and_tables_as_programs_save_them(content):
    assert (read(content).ising(1, sign="physics").network.dense == J).all()


def test_metis_keeps_isolated_sites_and_both_kinds_of_weight():
    plain = read("% a path, and two sites alone\n5 2\n\n3\n% between\n2 4\n3\n", "g.graph")
    assert plain.network.degrees.tolist() == [0, 1, 2, 1, 0]
    assert "0 duplicates" in plain.summary
    model = read("3 2 011\n4 2 7\n5 1 7 3 8\n6 2 8\n", "g.graph", site_field="weight").ising(1, sign="physics")
    assert (model.network.dense[1].tolist(), model.field.tolist()) == ([7, 0, 8], [4, 5, 6])


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("# Nodes: 6 Edges: 2\n1\t2\n2\t3\n", {}),
        ("% a graph of 6 vertices\n0 1\n1 5\n", {}),
        ("N = 6\n4,5\n5,6\n", {}),
        ("6\n1 2\n2 4\n", {}),
        ("1 2\n2 3\n", {"sites": 6}),
        ("c PACE\np tw 6 2\n1 2\n2 3\n", {"name": "g.gr"}),
    ],
)
def test_stated_sites_count_even_without_edges(content, keys):
    assert log_z(read(content, **keys).hardcore(1)) == pytest.approx(np.log(5 * 2**3))


def graphml(graph):
    return "\n".join(nx.generate_graphml(graph))


PAIR, FIELDS = np.array([[0, 0.5], [0.5, 0]]), np.array([1.0, 0.25])
NO_FIELDS = np.zeros(2)


@pytest.mark.parametrize(
    ("content", "name", "cause", "keys", "coupling", "fields"),
    [
        ("source,target,year\n1,2,2019\n", "g.csv", "'year' could hold the couplings", {"weight": False}, 1, NO_FIELDS),
        ("a,b,score\n1,2,0.5\n", "g.csv", 'weight = "score"', {"weight": "score"}, 0.5, NO_FIELDS),
        ("# from to time\n1 2 1700000\n", "g.txt", "'time'", {"weight": False}, 1, NO_FIELDS),
        ("i,j,J,h\n1,2,0.5,1\n2,1,0.5,0.25\n", "g.csv", "'h' could hold the fields", {"site_field": "h"}, 0.5, FIELDS),
        ("i,j,weight,bias\n1,2,0.5,3\n", "g.csv", 'site_field = "bias"', {"site_field": False}, 0.5, NO_FIELDS),
        ("a b {'J': 0.5}\n", "g.edgelist", "attribute 'J'", {"weight": "J"}, 0.5, NO_FIELDS),
        ("# QUBO\n1 2 0.5\n", "g.txt", 'variables = "binary"', {"variables": "spin"}, 0.5, NO_FIELDS),
        ("# Nodes: 9\na b 0.5\n", "g.txt", "sites = 2", {"sites": 2}, 0.5, NO_FIELDS),
        ("0 -2\n-2 0\n", "g.txt", 'format = "matrix" or "edges"', {"format": "matrix"}, -2, NO_FIELDS),
        ("p edge 2 1\nn 1 1\nn 2 0.25\ne 1 2\n", "g.clq", "vertex weights", {"site_field": "weight"}, 1, FIELDS),
        (graphml(graph_of(PAIR, FIELDS, field="h")), "g.graphml", "'h'", {"site_field": "h"}, 0.5, FIELDS),
        (graphml(graph_of(PAIR, weight="J")), "g.graphml", "'J'", {"weight": "J"}, 0.5, NO_FIELDS),
        (
            "%%MatrixMarket matrix array real symmetric\n2 2\n1\n0.5\n0.25\n",
            "g.mtx",
            'site_field = "diagonal"',
            {"site_field": "diagonal"},
            0.5,
            FIELDS,
        ),
    ],
    ids=lambda value: "" if isinstance(value, str) and "\n" in value else None,
)
def test_each_refusal_names_the_key_that_settles_it(content, name, cause, keys, coupling, fields):
    with pytest.raises(InputError, match=cause) as refusal:
        read(content, name).ising(1, sign="physics")
    assert "comma" not in str(refusal.value)
    model = read(content, name, **keys).ising(1, sign="physics")
    assert (model.network.dense[0, 1], model.field.tolist()) == (coupling, fields.tolist())


@pytest.mark.parametrize(
    ("content", "keys", "cause"),
    [
        ("0,1,0,2\n1,0,1,0\n0,3,0,1\n2,0,1,0\n", {}, r"not symmetric: the entry \[1, 2\] is 1"),
        (",a,b,c\na,0,1,0\nb,0,0,1\nc,1,0,0\n", {}, r"not symmetric: the entry \[a, b\]"),
        ("0.5,1,0.25\n2,0.5,1\n0.25,1,0\n", {}, 'format = "matrix"'),
        ("0 1 1\n1 0 1\n1 1 0\n", {}, "a matrix or a list of edges"),
        ("0,0.5,0,1\n0.5,0,-1,0\n0,-1,0,0.25\n", {}, "4 fields"),
        ("0,0.5,0,1\n0.5,0,-1,0\n0,-1,0,0.25\n", {"format": "matrix"}, "3 rows, the last with 4 fields"),
        ("0,0.5,0,1\n0.5,0,NA,0\n0,-1,0,0.25\n1,0,0.25,0\n", {}, "line 2 .*'NA' is not a number"),
        ("V1,V2,V3,V4\n0,1,0,0\n0,0,1,0\n0,0,0,1\n1,0,0,0\n", {}, "not symmetric"),
        (",a,b,c,d\na,0,1,0,0\nb,1,0,1,0\n", {}, "5 fields"),
        ("n/a,0.5,-0.75\n0.5,0,1.5\n-0.75,1.5,0\n", {}, "line 1 .*lacks a number"),
        ("0,1,2,3\n1,0,0.5,0\n2,0.5,0,1\n3,0,1,0\n", {}, "if this row numbers the sites"),
        (",a,b,c,d\na,0,1,0,0\nb,1,0,0,0\nc,0,0,0,1\ne,0,0,1,0\n", {}, "'d' is on one side only"),
        ("a b\n1 1 2\n2 1 3\n3 2 4\n4 3 4\n", {}, "if the first column numbers the rows"),
        ("0,1,2\n1.0,2.0,0.5\n", {}, "pandas numbered the columns"),
        ("0 1 2\n1 0 2\n", {"variables": "binary"}, 'duplicates = "add"'),
        ("1 2 0.5\n", {"weight": "J"}, "names no columns"),
        ("source,target,J\n1,2,0.5\n", {"weight": "j"}, "no column has that name"),
        ("1 2 0.5\n", {"weight": True}, "give the name of a column"),
        ("p qubo 0 3 2 1\n0 0 1\n0 1 1\n", {}, "cut short"),
        ("3 2\n2\n1 3\n1\n", {"format": "metis"}, "not symmetric"),
        ("p qubo 0 2 0 1\n0 1 1\n", {"format": "edges"}, 'format = "qubo"'),
        (gzip.compress(b"1 2\n" * 99)[:-9], {}, "cannot be read as gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_could_be_misread_is_refused_for_its_real_cause(content, keys, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(content, **keys).ising(1, sign="physics")
    assert "comma" not in str(refusal.value)


def test_hardcore_needs_no_answer_about_numbers_and_the_summary_names_them():
    for content, skipped in (
        ("from,to,year\n1,2,9\n2,3,8\n", "'year'"),
        ("p edge 3 2\nn 1 4\ne 1 2\ne 2 3\n", "vertex"),
    ):
        graph = read(content)
        assert log_z(graph.hardcore(1)) == pytest.approx(np.log(5))
        assert skipped in graph.summary


def test_graphs_in_python_follow_the_same_rule():
    with pytest.raises(InputError, match=r'weight = "J".*site_field = "h"'):
        Ising(graph_of(PAIR, FIELDS, "J", "h"), 1)
    bare = Ising(graph_of(PAIR, FIELDS, "J", "h"), 1, weight=False, site_field=False)
    assert (bare.network.dense[0, 1], bare.field.any()) == (1, False)
    assert Hardcore(graph_of(PAIR, FIELDS, "J", "h"), 1).network.n_edges == 1
    with pytest.raises(InputError, match="some edges lack"):
        Ising(nx.Graph([(0, 1, {"J": 2}), (1, 2, {})]), 1, weight="J")
    for graph in (nx.complete_bipartite_graph(2, 3), nx.random_geometric_graph(9, 0.5, seed=1), nx.karate_club_graph()):
        assert not Ising(graph, 1).field.any()


def test_graph_tools_types_and_numbers():
    content = graphml(graph_of(PAIR, FIELDS, field="pos")).replace(">0.5<", ">-0x1.8p+0<").replace(">1.0<", ">1, 2<")
    graph = read(content.replace('"pos" attr.type="double"', '"pos" attr.type="vector_float"'), "g.graphml")
    assert graph.ising(1, sign="physics").network.dense[0, 1] == -1.5


def test_a_gzip_that_expands_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(text, "UNZIPPED_BYTES", 10**6)
    with pytest.raises(InputError, match="once unzipped, and the limit is 1,000,000"):
        read(gzip.compress(b"1 2\n" * 10**5) * 100, "g.txt.gz")


SAMPLES = {
    "a.txt": "# Nodes: 5\nfrom to weight h\n1 2 0.5 1\n2 3 -1 2\n",
    "b.edgelist": "(0, 0) (0, 1) {'weight': 2.0}\n(0, 1) (1, 1) {'weight': -1}\n",
    "c.csv": '"","A","B","C"\n"A",0,0.5,0\n"B",0.5,1,-1\n"C",0,-1,0\n',
    "d.qubo": f"c offset 1\np qubo 0 3 3 2\n{Q_LINES}",
    "e.graph": "% a path and a site alone\n4 2 1\n2 7\n1 7 3 8\n2 8\n\n",
    "f.clq": "p edge 3 2\nn 1 4\ne 1 2\ne 2 3\n",
    "g.gset": "3 2\n1 2 1\n2 3 -1\n",
    "h.mtx": "%%MatrixMarket matrix array real symmetric\n2 2\n0\n0.5\n0\n",
    "i.mtx": "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 1\n2 1 1\n",
    "j.gml": "\n".join(nx.generate_gml(graph_of(PAIR, FIELDS))),
    "k.graphml": graphml(graph_of(PAIR, FIELDS)),
}
PIECES = [*'0129 ,;\t\n\n"#%.-e(){}[]', "nan", "1e999", "9" * 25, "٣", "²", "\xa0", "\x0c", "p ", "c ", "n ", "to", ""]
KEYS = [{}, {}, {"weight": False}, {"site_field": "weight"}, {"variables": "binary", "duplicates": "add"}, {"sites": 7}]


def damaged(content, rng):
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        content = content[:start] + rng.choice(PIECES) + content[start + rng.choice([0, 0, 1, 1, 3, 12, 999]) :]
    return content


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused_cleanly(name):
    rng, count, refused = np.random.default_rng(1), 150, 0
    for _ in range(count):
        try:
            model = read(damaged(SAMPLES[name], rng), name, **rng.choice(KEYS)).ising(1, sign="energy")
        except InputError:
            refused += 1
            continue
        assert (model.network.csr != model.network.csr.T).nnz == 0
        assert np.isfinite([*model.network.csr.data, *model.field, model.offset]).all()
    assert 0 < refused < count
