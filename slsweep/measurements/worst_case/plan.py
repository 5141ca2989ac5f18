"""`[worst_case]`: a list of independent searches, whose findings are joined with the theorems at the end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import SeedSequence
from scipy.special import expit

from slsweep import bounds, exact
from slsweep.bounds.families import log_rarest
from slsweep.bounds.glauber import from_entropy_rate
from slsweep.bounds.spectra import spectral_width
from slsweep.exact.orders import required_tree
from slsweep.limits import EXACT_MOMENT_SITES, EXACT_PINNING_SITES, SEARCHED_SITES
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.measurements.worst_case import log_sobolev, searches, starts
from slsweep.measurements.worst_case.schema import PROOF_SOURCES, WITNESS_SOURCES, WorstCase
from slsweep.measurements.worst_case.scoring import Scorer
from slsweep.measurements.worst_case.searches import Finding
from slsweep.models import Network, SpinModel
from slsweep.schema.variables import Status
from slsweep.schemes.spins import reweighted

# The measured bound sums α(τ) over the left ends of these pieces. They are shortest near 0, where α falls fastest.
_PIECES = np.linspace(0, 1, 17) ** 2
# A search is a kind, and its place in the list of the progress, the pinned fractions or the pieces.
_KINDS = ("tilted_cov_norm", "tilted_eta", "pinned_eta", "entropic_independence", "log_sobolev", "zero_field")
# An exact witness may pass a bound that it attains by this much, from rounding alone.
_ROUNDING = 1e-7


@dataclass
class Searches:
    """The state of a shard: the numbers of the searches that are `waiting`, and the findings by name and place."""

    seed: SeedSequence
    waiting: list[int]
    findings: dict[str, Finding] = field(default_factory=dict)
    sampled: bool = False
    fell_short: bool = False
    unproved: bool = False


class WorstCases(Measurement[Searches]):
    """A round is one whole search. Each has its own random stream, so the shards change nothing."""

    def __init__(self, model: SpinModel, settings: WorstCase) -> None:
        if settings.method == "exact" and model.n > EXACT_MOMENT_SITES and not exact.by_magnetization(model):
            required_tree(model)
        self.model: Any = model
        self.settings = settings
        self.progress, fractions = settings.coords().values()
        self.pinned = [round(fraction * model.n) for fraction in fractions]
        self._searches = [("tilted_cov_norm", k) for k in range(len(self.progress))]
        self._searches += [("pinned_eta", k) for k in range(len(self.pinned))]
        self._searches += [("tilted_eta", 0), ("entropic_independence", 0), ("log_sobolev", 0)]
        if searches.is_unfrustrated(model) and bounds.uniqueness_ratio(self._zero_field(0)) >= 1:
            self._searches += [("zero_field", k) for k in range(_PIECES.size - 1)]
        self.shards = 1 if model.n <= EXACT_PINNING_SITES or exact.by_magnetization(model) else len(self._searches)

    @property
    def cost(self) -> Cost:
        n = self.model.n
        if n <= EXACT_PINNING_SITES or exact.by_magnetization(self.model):
            each = 0.03
        elif searches.is_unfrustrated(self.model):
            each = 0.02 + 5e-4 * n
        else:
            each = 0.5 + 5e-3 * n + 1e-8 * n**3 if n <= SEARCHED_SITES else 0.1
        constants = 0.3 + 1e-4 * 2**n if n <= 16 else 0
        return Cost(len(self._searches) * each + constants, 3e8 + 32 * min(n, SEARCHED_SITES) ** 2)

    def start(self, seed: SeedSequence, shard: int) -> Searches:
        return Searches(seed, list(range(shard, len(self._searches), self.shards)))

    def done(self, state: Searches) -> bool:
        return not state.waiting

    def _zero_field(self, progress: float) -> SpinModel:
        return reweighted(self.model, 1 - progress, -self.model.beta * self.model.field)

    def _remaining(self, progress: float) -> tuple[SpinModel, float]:
        """The model that the family's scheme leaves, and the tilt of every site that is part of it."""
        if not self.model.excludes_neighbours:
            return reweighted(self.model, 1 - progress, 0.0), 0.0
        common = math.log1p(-progress) if progress < 1 else -math.inf
        return self.model.at_level(self.model.level * (1 - progress)), common

    def advance(self, state: Searches) -> Searches:
        kind, place = self._searches[state.waiting[0]]
        # The limits of all the searches hold together at the stated confidence.
        error = (1 - self.settings.confidence) / (len(self._searches) + 1)
        scorer = Scorer(self.settings, error, stream(state.seed, _KINDS.index(kind), place))
        state.findings |= self._search(kind, place, scorer)
        state.sampled |= scorer.sampled
        state.fell_short |= scorer.fell_short
        state.unproved |= scorer.unproved
        del state.waiting[0]
        return state

    def _search(self, kind: str, place: int, scorer: Scorer) -> dict[str, Finding]:
        model, key = self.model, f"{kind} {place}"
        if kind == "tilted_cov_norm":
            remaining, common = self._remaining(self.progress[place])
            empty = model.excludes_neighbours and not remaining.level
            found = (
                Finding(0.0, "exact", np.zeros(model.n))
                if empty
                else searches.worst_tilt(remaining, "cov_norm", scorer)
            )
            found.witness = None if found.witness is None else found.witness + common
            return {key: _with_limit(found, *_proved(remaining)[0])}
        if kind == "tilted_eta":
            return {key: _with_limit(searches.worst_tilt(model, "eta", scorer), *_proved(model)[1])}
        if kind == "pinned_eta":
            found = searches.worst_pinning(model, self.pinned[place], scorer)
            return {key: _with_limit(found, max(model.n - self.pinned[place] - 1, 0), "trivial")}
        if kind == "entropic_independence":
            return dict(zip((key, "eta 0"), searches.entropic_independence(model, scorer), strict=True))
        if kind == "zero_field":
            found = searches.worst_tilt(self._zero_field(_PIECES[place]), "cov_norm", scorer)
            return {key: Finding(limit=found.limit, proof=found.proof)}
        return self._constants(scorer.rng)

    def _constants(self, rng: np.random.Generator) -> dict[str, Finding]:
        """The two log-Sobolev constants, each with the best lower bound that needs no samples."""
        model, gap = self.model, math.nan
        found = {"mlsi": Finding(), "lsi": Finding()}
        if log_sobolev.is_within_reach(model):
            gap, functions = log_sobolev.test_functions(model, rng)
            for name in found:
                ratio, log_f = functions.get(name, (math.nan, None))
                found[name] = Finding(ratio, "unconverged" if log_f is None else "exact", log_f)
        gap = np.nanmax([0, gap * (1 - _ROUNDING), *(bound.gap for bound in bounds.theorems(model).values())])
        tilted = [] if model.excludes_neighbours else bounds.tilted_cov_bounds(model).values()
        lower = _lower_bounds(model, gap, max((bound.decay(1) for bound in tilted), default=0.0))
        for name, limit in lower.items():
            found[name].limit, found[name].proof = limit, "theorem" if limit else "trivial"
        return {f"{name} 0": finding for name, finding in found.items()}

    def merge(self, states: Sequence[Searches]) -> Searches:
        findings = {key: finding for state in states for key, finding in state.findings.items()}
        sampled, fell_short = any(state.sampled for state in states), any(state.fell_short for state in states)
        return Searches(states[0].seed, [], findings, sampled, fell_short, any(state.unproved for state in states))

    def finish(self, state: Searches) -> Result:
        counts = {"tilted_cov_norm": len(self.progress), "pinned_eta": len(self.pinned)}
        names = (*counts, "tilted_eta", "entropic_independence", "mlsi", "lsi")
        found = {name: [state.findings[f"{name} {k}"] for k in range(counts.get(name, 1))] for name in names}
        self._join_etas(found, state.findings["eta 0"])
        result = Result(Status.CONVERGED if state.sampled else Status.EXACT, final=not state.fell_short)
        result.values = self._measured_bound(state, found)
        result.values["worst_case_guarantee"] = "checked" if state.unproved else "proved"
        for name, findings in found.items():
            witness_end, other_end = ("upper", "lower") if name.endswith("lsi") else ("lower", "upper")
            found_end = [_rounded(each, witness_end) for each in findings], [each.source for each in findings]
            proved_end = [each.limit for each in findings], [each.proof for each in findings]
            ends = (witness_end, *found_end, WITNESS_SOURCES), (other_end, *proved_end, PROOF_SOURCES)
            for end, numbers, words, flags in ends:
                result.values[f"{name}_{end}"] = np.array(numbers) if name in counts else numbers[0]
                result.values[f"{name}_{end}_source"] = (
                    np.array([*map(flags.index, words)]) if name in counts else words[0]
                )
            if any(each.witness is not None for each in findings):
                rows = [np.full(self.model.n, np.nan) if each.witness is None else each.witness for each in findings]
                result.matrices[f"{name}_witness"] = np.array(rows if name in counts else rows[0])
        missing = [math.isnan(each.value) for findings in found.values() for each in findings]
        if state.fell_short or any(missing):
            result.status = Status.PARTIAL
        return result

    def _join_etas(self, found: dict[str, list[Finding]], own: Finding) -> None:
        """A pinning is a limit of tilts, and so is the model itself. Each end for one serves the other."""
        (tilted,), (entropic,) = found["tilted_eta"], found["entropic_independence"]
        for other in (own, *found["pinned_eta"]):
            if other.witness is not None and not other.value <= tilted.value:
                tilted.value, tilted.source, tilted.witness = other.value, other.source, other.witness
                if self.model.excludes_neighbours:  # to occupy a site is to empty it and its neighbours
                    free = starts.tilted_model(self.model, other.witness)[1]
                    tilted.witness = starts.isolating_tilt(self.model, np.isin(np.arange(self.model.n), free))
        for pinned in found["pinned_eta"]:
            _with_limit(pinned, tilted.limit, tilted.proof)
        _with_limit(entropic, self.model.n, "trivial")
        if not self.model.excludes_neighbours:  # this needs all tilts, and not only those that lower the fugacities
            _with_limit(entropic, 1 + tilted.limit, tilted.proof)

    def _measured_bound(self, state: Searches, found: dict[str, list[Finding]]) -> dict[str, Any]:
        """Chen and Eldan's rate exp(-w∫α), with α from the upper limits in zero field. α falls as τ grows."""
        pieces = [finding for key, finding in sorted(state.findings.items()) if key.startswith("zero_field")]
        if not pieces:
            return {}
        alphas = np.array([state.findings[f"zero_field {k}"].limit for k in range(len(pieces))])
        rate = math.exp(-spectral_width(self.model) * (np.fmin.accumulate(alphas) @ np.diff(_PIECES))) * (1 - _ROUNDING)
        if math.isnan(rate):
            return {}
        proof = "theorem" if all(piece.proof == "theorem" for piece in pieces) else "measured"
        for name, limit in _lower_bounds(self.model, rate, rate).items():
            if limit > (finding := found[name][0]).limit:
                finding.limit, finding.proof = limit, proof
        return {"measured_gap_lower": rate, "measured_t_mix_upper": from_entropy_rate(self.model, rate).t_mix()}


def _with_limit(finding: Finding, limit: float, proof: str) -> Finding:
    """Keep the smaller of two upper ends."""
    if not finding.limit <= limit:
        finding.limit, finding.proof = limit, proof
    return finding


def _rounded(finding: Finding, end: str) -> float:
    """The witness's value, unless rounding alone has carried it past the other end."""
    excess = (finding.value - finding.limit) * (1 if end == "lower" else -1)
    return finding.limit if 0 < excess <= _ROUNDING * (finding.limit + 1e-3) else finding.value


def _proved(model: SpinModel) -> tuple[tuple[float, str], tuple[float, str]]:
    """Upper bounds on ‖Cov‖ and on η under every tilt, or under every lowering of the fugacities, with their sources.

    Each theorem holds for all of those. Glauber's gap is at most 1/(1 + η), and by the Poincaré inequality ‖Cov‖ is at
    most a site's largest variance over the gap.
    """
    theorems = bounds.theorems(model).values()
    gap = max((bound.gap for bound in theorems), default=0.0)
    if model.excludes_neighbours:
        chance = min(float(expit(model.site_log_odds.max())), 0.5)
        variance, norms = chance * (1 - chance), []
    else:
        variance, norms = 1.0, [bound.cov for bound in theorems]
    norm, eta = (min([variance / gap, *norms]), 1 / gap - 1) if gap else (min(norms, default=math.inf), math.inf)
    return min((model.n * variance, "trivial"), (norm, "theorem")), min((model.n - 1.0, "trivial"), (eta, "theorem"))


def _two_point_constant(log_odds: float) -> float:
    """(1 - 2p)/log((1 - p)/p): the log-Sobolev constant of a fresh draw, if the rarest state has the chance p."""
    return math.tanh(log_odds / 2) / log_odds if log_odds > 1e-8 else 0.5


def _largest_row_sum(network: Network) -> float:
    if network.unit is not None:
        return network.unit * network.max_degree
    return float(abs(network.weights).sum(axis=1).max())


def _lower_bounds(model: Any, gap: float, rate: float) -> dict[str, float]:
    """From a lower bound on the gap, and a `rate` c with c·Ent f ≤ Σ_i E Ent(f given the sites other than i).

    The gap gives `lsi` through the rarest state (Diaconis and Saloff-Coste), and the rate gives it through the rarest
    value of one site. `mlsi` is at least the rate, and at least four times `lsi`.
    """
    lsi = gap * _two_point_constant(log_rarest(model))
    if rate:
        strongest = 2 * model.beta * (np.abs(model.field).max() + _largest_row_sum(model.network))
        lsi = max(lsi, rate * _two_point_constant(strongest))
    return {"mlsi": max(rate, 4 * lsi) * (1 - _ROUNDING), "lsi": lsi * (1 - _ROUNDING)}
