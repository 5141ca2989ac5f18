import tomllib

import numpy as np
import pytest

from slsweep import InputError
from slsweep.sweep import load

CLEAN = """seed = 7
instances = 2

[model]
family = "hardcore"
graph = "random_bipartite"
degree = 3
size = [16, 8]
fugacity = { start = 0.25, stop = 4, num = 5, scale = "log" }

[covariance]
[mixing]
dynamics = ["glauber", "field"]
"""
ISING = {"family": "ising", "graph": "square", "size": 4, "beta": 0.3}


def load_text(tmp_path, text):
    path = tmp_path / "été 1.toml"
    path.write_bytes(text.encode())
    return load(path)


def test_a_file_gives_its_grid_words_and_sections(tmp_path):
    sweep = load_text(tmp_path, CLEAN)
    assert sweep.dims == {"degree": (3,), "size": (8, 16), "instance": (0, 1), "fugacity": (0.25, 0.5, 1, 2, 4)}
    assert sweep.listed == {"size", "instance", "fugacity"}
    assert sweep.words == {"family": "hardcore", "graph": "random_bipartite", "order_parameter": "two_sublattice"}
    assert list(sweep.sections) == ["covariance", "mixing"]
    assert (sweep.name, sweep.text, sweep.seed, sweep.n_points) == ("été 1", CLEAN, 7, 20)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("hardcore", "HardCore")
        .replace("random_b", " Random B")
        .replace("log", "Log")
        .replace("gl", "Gl"),
        CLEAN.replace("random_b", "random-b").replace("degree = 3", "degree = 3.0").replace("num = 5", "num = 5.0"),
        CLEAN.replace("\n", "  # noté\n\n"),
    ],
)
def test_a_file_as_people_type_it_is_the_same_sweep(tmp_path, text):
    clean, typed = load_text(tmp_path, CLEAN), load_text(tmp_path, text)
    assert (typed.dims, typed.record()) == (clean.dims, clean.record())


def test_a_dict_is_recorded_as_a_file_that_gives_the_same_sweep():
    sweep = load({"model": ISING | {"beta": np.linspace(0.1, 0.5, 5), "size": range(3, 5), "field": np.float32(0.1)}})
    again = load(tomllib.loads(sweep.text))
    assert sweep.dims == again.dims == {"size": (3, 4), "field": (0.1,), "beta": (0.1, 0.2, 0.3, 0.4, 0.5)}
    assert list(sweep.sections) == ["equilibrium"]


def test_a_sections_lists_take_ranges_and_lose_their_noise_too():
    mixing = {"times": {"start": 1, "stop": 100, "num": 3, "scale": "log"}, "tau": np.linspace(0.1, 0.4, 4)}
    section = load({"model": ISING, "mixing": mixing}).sections["mixing"]
    assert (section.times, section.tau) == ((1, 10, 100), (0.1, 0.2, 0.3, 0.4))
    for times, cause in [([1, 1 + 1e-14], "twice"), (range(10**12), "limit"), ([1, np.nan], "finite"), ([], "empty")]:
        with pytest.raises(InputError, match=f"times = .*{cause}"):
            load({"model": ISING, "mixing": {"times": times}})


def test_instances_of_a_fixed_model_are_reported_and_not_run():
    sweep = load({"instances": 5, "model": ISING})
    assert sweep.n_points == 1
    assert "instances = 5 has no effect" in sweep.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("fugacity", "fugacty", r"\[model\]: unknown key 'fugacty'; did you mean 'fugacity'"),
        ("[covariance]", "[covarience]", "unknown section 'covarience'; did you mean 'covariance'"),
        ("[covariance]", "[[covariance]]", "'covariance' must be a section"),
        ("dynamics", "dynamic", r"\[mixing\]: unknown key 'dynamic'; did you mean 'dynamics'"),
        ('"field"', '"feld"', "dynamics = 'feld' is unknown; did you mean 'field'"),
        ("instances", "instance", "did you mean 'instances'"),
        ("[model]\n", "", r"'family' belongs under \[model\]"),
        ("[covariance]", "[covariance]\nseed = 1", "'seed' belongs at the top"),
        ("seed = 7", "ess = 7", r"belongs under \[equilibrium\]"),
        ("seed = 7", "seed = -7", "seed must be a whole number"),
        ("instances = 2", "instances = 0", "instances must be"),
        ('family = "hardcore"\n', "", "'family' is missing"),
        ('"hardcore"', '"hardcor"', "did you mean 'hardcore'"),
        ('"random_bipartite"', '["square", "cubic"]', "graph = .* give one word"),
        ("degree = 3\n", "", "'degree' is missing"),
        ("degree = 3", "degree = 3\nbeta = 1", "'beta' does not apply to family"),
        ("degree = 3", 'degree = 3\nboundary = "open"', "'boundary' does not apply to graph"),
        ("degree = 3", "degree = 5", "degree = 5 with size = 8"),
        ("degree = 3", "degree = true", "degree = True"),
        ("[16, 8]", "[16, 9]", "size = 9: .*even"),
        ("[16, 8]", "[]", "size: the list is empty"),
        ("[16, 8]", "[16, 8.5]", "size = 8.5: it takes whole numbers"),
        ("[16, 8]", "[8, 8.0]", "size: the value 8 is listed twice"),
        ("[16, 8]", "[[16, 8]]", r"size = \[16, 8\]"),
        ("[16, 8]", "16, 8", "line 8.*square brackets"),
        ("[16, 8]", "[16; 8]", "line 8.*with commas"),
        ("num = 5", "steps = 5", "fugacity: unknown key 'steps'"),
        ("num = 5", "num = 1", "fugacity: num = 1"),
        ("start = 0.25", "start = 0", "fugacity: .*above 0"),
        ("stop = 4", "stop = 0.25000000000001", "fugacity: .*(twice|12 digits)"),
        ("0.25", ".25", "line 9.*a digit on each side"),
        ("0.25", "0,25", "line 9.*decimals with a point"),
        ('"hardcore"', "hardcore", "line 5.*in quotes"),
        ('= "hardcore"', '=\xa0"hardcore"', "line 5.*non-breaking"),
        ('"hardcore"', "“hardcore”", "line 5.*straight quotes"),
        ("[covariance]", '[covariance]\nprecision = "0,05"', "precision = '0,05'"),
        ("[covariance]", "[covariance]\nprecision = true", "precision = True: write a number"),
        ("[covariance]", "[equilibrium]\ness = true", "ess = True: write a number"),
        ("[mixing]", "[mixing]\nblock_size = true", "block_size = True: write a number"),
        ("[covariance]", "[covariance]\nconfidence = 95", "confidence = 95"),
        *(
            ('{ start = 0.25, stop = 4, num = 5, scale = "log" }', value, cause)
            for value, cause in {
                "[1, -2]": "fugacity = -2: it must be 0 or more",
                "nan": "fugacity = nan",
                "inf": "fugacity = inf",
                '"0,5"': "fugacity = '0,5'.*decimal point",
                "0,5": "line 9.*decimals with a point",
                "[0,5, 1,25]": "line 9.*decimals with a point",
                "[0,5; 1,25]": "line 9.*decimals with a point",
            }.items()
        ),
    ],
)
def test_a_bad_file_gets_one_message_that_names_the_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        load_text(tmp_path, CLEAN.replace(old, new))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"temperature": 2}, "'beta' and 'temperature', not both"),
        ({"beta": None}, "one of the keys 'beta' and 'temperature'"),
        ({"beta": -0.1}, "beta = -0.1"),
        ({"beta": None, "temperature": [0, 1]}, "temperature = 0: it must be above 0"),
        ({"size": [2, 4]}, "size = 2: a periodic side"),
        ({"graph": "random_regular", "degree": 3, "size": [8, 9]}, "size = 9 with degree = 3"),
        ({"graph": "complete", "couplings": "gaussian"}, 'family = "sk"'),
        ({"family": "SK"}, "'graph' does not apply"),
        ({"family": "sk", "graph": None, "couplings": "ferro"}, "couplings = 'ferro'"),
        ({"sign": "energy"}, "'sign' does not apply"),
    ],
)
def test_bad_ising_keys(change, cause):
    with pytest.raises(InputError, match=cause):
        load({"model": {key: value for key, value in (ISING | change).items() if value is not None}})


def test_a_missing_or_empty_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.toml"):
        load(tmp_path / "absent.toml")
    with pytest.raises(InputError, match=r"\[model\] is missing"):
        load_text(tmp_path, "")
