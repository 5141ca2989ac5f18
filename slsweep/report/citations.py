"""The papers behind the methods, and which of them a store used.

`python -m slsweep.report.citations > docs/bibliography.md` writes the manual's bibliography.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

import slsweep
from slsweep.schema.variables import Status


class Paper(NamedTuple):
    """`authors` are as BibTeX lists them. A detail that could not be confirmed is left empty."""

    authors: str
    title: str
    year: str = ""
    venue: str = ""
    arxiv: str = ""
    doi: str = ""

    @property
    def names(self) -> str:
        *others, last = (author.partition(",")[0] for author in self.authors.split(" and "))
        return f"{', '.join(others)} and {last}" if others else last

    @property
    def short(self) -> str:
        return f"{self.names}, {self.year}" if self.year else self.names

    def __str__(self) -> str:
        parts = self.short, self.title, self.venue, self.arxiv and f"arXiv:{self.arxiv}", self.doi and f"doi:{self.doi}"
        return ". ".join(filter(None, parts))


# fmt: off
PAPERS = {
    "anari2020": Paper("Anari, N. and Liu, K. and Oveis Gharan, S.", "Spectral independence in high-dimensional expanders and applications to the hardcore model", "2020", "FOCS", "2001.00303"),
    "anari2022": Paper("Anari, N. and Jain, V. and Koehler, F. and Pham, H. T. and Vuong, T.-D.", "Entropic independence I: modified log-Sobolev inequalities for fractionally log-concave distributions and high-temperature Ising models", "2022", "STOC", "2106.04105"),
    "anari2024": Paper("Anari, N. and Koehler, F. and Vuong, T.-D.", "Trickle-down in localization schemes and applications", "2024", "STOC", "2407.16104"),
    "bauerschmidt2024": Paper("Bauerschmidt, R. and Dagallier, B.", "Log-Sobolev inequality for near critical Ising models", "2024", "Comm. Pure Appl. Math. 77, 2568", "2202.02301"),
    "bauerschmidt_bodineau2024": Paper("Bauerschmidt, R. and Bodineau, T. and Dagallier, B.", "Stochastic dynamics and the Polchinski equation: an introduction", "2024", "Probab. Surveys 21, 200", "2307.07619"),
    "binder1981": Paper("Binder, K.", "Finite size scaling analysis of Ising model block distribution functions", "1981", "Z. Phys. B 43, 119", doi="10.1007/BF01293604"),
    "biswas2019": Paper("Biswas, N. and Jacob, P. E. and Vanetti, P.", "Estimating convergence of Markov chains with L-lag couplings", "2019", "NeurIPS", "1905.09971"),
    "challa1986": Paper("Challa, M. S. S. and Landau, D. P. and Binder, K.", "Finite-size effects at temperature-driven first-order transitions", "1986", "Phys. Rev. B 34, 1841", doi="10.1103/PhysRevB.34.1841"),
    "chen_eldan2022": Paper("Chen, Y. and Eldan, R.", "Localization schemes: a framework for proving mixing bounds for Markov chains", "2022", "FOCS", "2203.04163"),
    "chen_feng2024": Paper("Chen, X. and Feng, W. and Yin, Y. and Zhang, X.", "Rapid mixing of Glauber dynamics via spectral independence for all degrees", "2024", "SIAM J. Comput.", "2105.15005", "10.1137/22M1474734"),
    "chib1995": Paper("Chib, S.", "Marginal likelihood from the Gibbs output", "1995", "J. Amer. Statist. Assoc. 90, 1313", doi="10.1080/01621459.1995.10476635"),
    "dechter1999": Paper("Dechter, R.", "Bucket elimination: a unifying framework for reasoning", "1999", "Artificial Intelligence 113, 41", doi="10.1016/S0004-3702(99)00059-4"),
    "diaconis1996": Paper("Diaconis, P. and Saloff-Coste, L.", "Logarithmic Sobolev inequalities for finite Markov chains", "1996", "Ann. Appl. Probab. 6, 695", doi="10.1214/aoap/1034968224"),
    "ding2023": Paper("Ding, J. and Song, J. and Sun, R.", "A new correlation inequality for Ising models with external fields", "2023", "Probab. Theory Related Fields"),
    "el_alaoui_montanari2022": Paper("El Alaoui, A. and Montanari, A.", "An information-theoretic view of stochastic localization", "2022", "IEEE Trans. Inform. Theory 68, 7423"),
    "el_alaoui_sellke2022": Paper("El Alaoui, A. and Montanari, A. and Sellke, M.", "Sampling from the Sherrington-Kirkpatrick Gibbs measure via algorithmic stochastic localization", "2022", "FOCS"),
    "eldan2013": Paper("Eldan, R.", "Thin shell implies spectral gap up to polylog via a stochastic localization scheme", "2013", "Geom. Funct. Anal. 23, 532"),
    "eldan2022": Paper("Eldan, R. and Koehler, F. and Zeitouni, O.", "A spectral condition for spectral gap: fast mixing in high-temperature Ising models", "2022", "Probab. Theory Related Fields 182, 1035", "2007.08200"),
    "ferrenberg1989": Paper("Ferrenberg, A. M. and Swendsen, R. H.", "Optimized Monte Carlo data analysis", "1989", "Phys. Rev. Lett. 63, 1195", doi="10.1103/PhysRevLett.63.1195"),
    "fisher1967": Paper("Fisher, M. E.", "Critical temperatures of anisotropic Ising lattices II. General upper bounds", "1967", "Phys. Rev. 162, 480"),
    "gelman1992": Paper("Gelman, A. and Rubin, D. B.", "Inference from iterative simulation using multiple sequences", "1992", "Statistical Science 7, 457", doi="10.1214/ss/1177011136"),
    "glauber1963": Paper("Glauber, R.", "Time-dependent statistics of the Ising model", "1963", "J. Math. Phys. 4, 294", doi="10.1063/1.1703954"),
    "hayes2006": Paper("Hayes, T.", "A simple condition implying rapid mixing of single-site dynamics on spin systems", "2006", "FOCS"),
    "hukushima1996": Paper("Hukushima, K. and Nemoto, K.", "Exchange Monte Carlo method and application to spin glass simulations", "1996", "J. Phys. Soc. Jpn. 65, 1604", "cond-mat/9512035", "10.1143/JPSJ.65.1604"),
    "lee2021": Paper("Lee, Y. T. and Shen, R. and Tian, K.", "Structured logconcave sampling with a restricted Gaussian oracle", "2021", "COLT"),
    "levin2017": Paper("Levin, D. A. and Peres, Y.", "Markov Chains and Mixing Times", "2017", "American Mathematical Society, second edition", doi="10.1090/mbk/107"),
    "metropolis1953": Paper("Metropolis, N. and Rosenbluth, A. W. and Rosenbluth, M. N. and Teller, A. H. and Teller, E.", "Equation of state calculations by fast computing machines", "1953", "J. Chem. Phys. 21, 1087", doi="10.1063/1.1699114"),
    "montanari2023": Paper("Montanari, A.", "Sampling, diffusions, and stochastic localization", "2023", arxiv="2305.10690"),
    "noe2013": Paper("Noé, F. and Nüske, F.", "A variational approach to modeling slow processes in stochastic dynamical systems", "2013", "Multiscale Model. Simul. 11, 635", "1211.7103", "10.1137/110858616"),
    "propp1996": Paper("Propp, J. G. and Wilson, D. B.", "Exact sampling with coupled Markov chains and applications to statistical mechanics", "1996", "Random Structures Algorithms 9, 223"),
    "sherrington1975": Paper("Sherrington, D. and Kirkpatrick, S.", "Solvable model of a spin-glass", "1975", "Phys. Rev. Lett. 35, 1792", doi="10.1103/PhysRevLett.35.1792"),
    "shi_tian_zhang": Paper("Shi, B. and Tian, K. and Zhang, M. S.", "Perspectives on stochastic localization"),
    "shirts2008": Paper("Shirts, M. R. and Chodera, J. D.", "Statistically optimal analysis of samples from multiple equilibrium states", "2008", "J. Chem. Phys. 129, 124105", doi="10.1063/1.2978177"),
    "swendsen1987": Paper("Swendsen, R. H. and Wang, J.-S.", "Nonuniversal critical dynamics in Monte Carlo simulations", "1987", "Phys. Rev. Lett. 58, 86", doi="10.1103/PhysRevLett.58.86"),
    "wolff1989": Paper("Wolff, U.", "Collective Monte Carlo updating for spin systems", "1989", "Phys. Rev. Lett. 62, 361", doi="10.1103/PhysRevLett.62.361"),
}
# fmt: on

Used = Callable[[xr.Dataset], bool]


def _measured(name: str, **where: str) -> Used:
    """Whether a variable holds a number, at the given labels if there are any."""

    def used(ds: xr.Dataset) -> bool:
        if name not in ds or not where.keys() <= ds.coords.keys():
            return False
        found = ds[name].notnull()
        for dim, label in where.items():
            found = found & (ds[dim] == label)
        return bool(found.any())

    return used


def _flagged(ending: str, *words: str) -> Used:
    """Whether a variable of flags, whose name has this ending, holds one of the words."""

    def used(ds: xr.Dataset) -> bool:
        for name, variable in ds.data_vars.items():
            if str(name).endswith(ending):
                codes = np.flatnonzero(np.isin(variable.attrs.get("flag_meanings", "").split(), words))
                if variable.isin(codes).any():
                    return True
        return False

    return used


def _clusters(hardcore: bool) -> Used:
    """Whether the cluster sampler ran, on a hardcore model or else on an Ising model. Its moves differ between them."""
    ran = _flagged("_sampler", "cluster")
    return lambda ds: ran(ds) and bool((ds["family"] == "hardcore").any()) == hardcore


def _dynamics(name: str) -> Used:
    """Whether a section ran this built-in dynamics, and not a user's own chain of the same name."""

    def used(ds: xr.Dataset) -> bool:
        if name in json.loads(ds.attrs.get("settings", "{}")).get("chains", {}):
            return False
        ran = Status.EXACT, Status.CONVERGED, Status.PARTIAL
        statuses = [ds[key] for key in ds.data_vars if str(key).endswith("_status")]
        # Where one dynamics was selected, its name is a coordinate of every variable.
        statuses = [status for status in statuses if "dynamics" in status.coords and status.name in _DYNAMIC]
        return any((status.isin(ran) & (status["dynamics"] == name)).any() for status in statuses)

    return used


_DYNAMIC = ("mixing_status", "quench_status")


def _theorem(name: str) -> Used:
    return _measured("gap_lower", theorem=name)


# Each method: whether a store used it, a sentence for the report, and its papers.
METHODS: list[tuple[Used, str, tuple[str, ...]]] = [
    (lambda ds: bool((ds["family"] == "sk").any()), "The model is the SK spin glass", ("sherrington1975",)),
    (_flagged("_status", "exact"), "Points whose status is exact were computed without sampling", ()),
    (
        _flagged("_sampler", "glauber", "cluster", "tempering"),
        "Equilibrium states came from independent heat-bath chains, run from opposed starts until they agreed",
        ("glauber1963", "gelman1992"),
    ),
    (
        _flagged("_sampler", "direct"),
        "Some states were perfect samples, from a closed form, enumeration or variable elimination",
        (),
    ),
    (_clusters(hardcore=False), "Some chains also flipped clusters", ("swendsen1987", "wolff1989")),
    (
        _clusters(hardcore=True),
        "In some chains particles also hopped, and on two sublattices made Heringa and Blöte's geometric cluster move",
        (),
    ),
    (_flagged("_sampler", "tempering"), "Some chains used parallel tempering", ("hukushima1996",)),
    (
        lambda ds: "log_partition_err" in ds and bool((ds["log_partition_err"] > 0).any()),
        "Sampled free energies came from multiple-histogram reweighting along a path from high temperature",
        ("ferrenberg1989", "shirts2008"),
    ),
    (_measured("binder"), "The Binder cumulant is 1 - ⟨o⁴⟩/(3⟨o²⟩²), for the order parameter o", ("binder1981",)),
    (
        lambda ds: _measured("binder")(ds) and ds.sizes.get("size", 1) > 1,
        "Transitions were sought by finite-size scaling, on reweighted curves where the runs allowed, and tested for "
        "first order by the two peaks of the energy's distribution and the growth of its variance",
        ("binder1981", "ferrenberg1989", "challa1986"),
    ),
    (
        _measured("eta_lower"),
        "Spectral independence η is the largest eigenvalue of the influence matrix",
        ("anari2020",),
    ),
    (_theorem("spectral"), "The spectrum of the couplings gave proved bounds", ("eldan2022", "chen_eldan2022")),
    (_theorem("trickle_down"), "The trickle-down theorem gave proved bounds", ("anari2024",)),
    (
        _theorem("susceptibility"),
        "The zero-field covariance gave proved bounds",
        ("ding2023", "bauerschmidt2024", "fisher1967"),
    ),
    (_theorem("dobrushin"), "Dobrushin's condition, in its spectral form, gave proved bounds", ("hayes2006",)),
    (
        _measured("t_mix_lower"),
        "The mixing time is bracketed by a lower and an upper curve of the total variation from equilibrium",
        ("levin2017",),
    ),
    (_flagged("upper_source", "bounding_chain"), "Upper curves came from chains that bound all others", ("propp1996",)),
    (_flagged("upper_source", "lagged_coupling"), "Upper curves came from a lagged coupling", ("biswas2019",)),
    (
        _flagged("mixing_status", "converged", "partial"),
        "Sampled relaxation times are those of the slowest mode that a variational search found",
        ("noe2013",),
    ),
    (_dynamics("glauber"), "Glauber dynamics resamples one random site at a time", ("glauber1963",)),
    (_dynamics("metropolis"), "Metropolis dynamics proposes a change at one random site", ("metropolis1953",)),
    (_dynamics("swendsen_wang"), "Swendsen–Wang dynamics resamples the signs of all clusters", ("swendsen1987",)),
    (_dynamics("gaussian"), "The gaussian dynamics is that of Eldan's localization", ("chen_eldan2022",)),
    (_dynamics("field"), "Field dynamics pins some sites and lowers the others' field", ("chen_feng2024",)),
    (_dynamics("restricted_gaussian"), "Restricted Gaussian dynamics observes the state in noise", ("lee2021",)),
    (
        _measured("path_count"),
        "Localization paths observed a planted equilibrium state, which needs no time stepping",
        ("eldan2013", "el_alaoui_montanari2022", "chen_eldan2022"),
    ),
    (
        _measured("tilted_eta_upper"),
        "Worst cases are bracketed between a witness that a search found, and a theorem or an exhaustive search",
        ("chen_eldan2022", "anari2022", "diaconis1996"),
    ),
]


def methods(ds: xr.Dataset) -> tuple[list[str], dict[str, Paper]]:
    """A sentence for each method that the results used, and the papers that those sentences cite."""
    sentences = []
    papers: dict[str, Paper] = {}
    for used, sentence, keys in METHODS:
        if used(ds):
            cited = "; ".join(PAPERS[key].short for key in keys)
            sentences.append(f"{sentence} ({cited})." if keys else f"{sentence}.")
            papers |= {key: PAPERS[key] for key in keys}
    return sentences, dict(sorted(papers.items()))


def bibtex(ds: xr.Dataset | None = None) -> str:
    """Entries for slsweep and, given results, for the methods that they used."""
    version = slsweep.__version__ if ds is None else ds.attrs.get("slsweep_version", slsweep.__version__)
    title = "slsweep: sweeps of Markov-chain mixing, spectral independence and stochastic localization"
    own = {"author": "{The slsweep developers}", "title": f"{{{title}}}", "note": f"Version {version}"}
    entries = [_entry("slsweep", own)]
    for key, paper in ({} if ds is None else methods(ds)[1]).items():
        fields = {"author": paper.authors, "title": f"{{{paper.title}}}", "year": paper.year}
        fields |= {"howpublished": paper.venue, "eprint": paper.arxiv, "archiveprefix": paper.arxiv and "arXiv"}
        entries.append(_entry(key, fields | {"doi": paper.doi}))
    return "\n\n".join(entries).replace("é", r"{\'e}").replace("ü", r"{\"u}")


def _entry(key: str, fields: dict[str, str]) -> str:
    return "\n".join([f"@misc{{{key},", *(f"  {name} = {{{text}}}," for name, text in fields.items() if text), "}"])


def bibliography() -> str:
    """The text of docs/bibliography.md."""
    head = """# Bibliography

<!-- Generated by `python -m slsweep.report.citations > docs/bibliography.md`. -->

`slsweep cite STORE` prints BibTeX for slsweep and for the methods that a store used, and the report lists the same
papers. `slsweep cite` alone gives slsweep's own entry, as does `CITATION.cff`.

The details below were checked against other works' lists of references, and not against the papers themselves. A paper
whose details could not be confirmed is named in the manual by its authors only.
"""
    lines = [head]
    for paper in sorted(PAPERS.values(), key=lambda paper: paper.short):
        links = [paper.arxiv and f"[arXiv:{paper.arxiv}](https://arxiv.org/abs/{paper.arxiv})"]
        links += [paper.doi and f"[doi:{paper.doi}](https://doi.org/{paper.doi})"]
        lines.append("- " + ". ".join(filter(None, [paper.short, f"*{paper.title}*", paper.venue, *links])) + ".")
    return "\n".join(lines)


if __name__ == "__main__":
    print(bibliography())
