"""`[worst_case]`: a list of independent searches, whose findings are joined with the theorems at the end.

Each quantity is a supremum or an infimum, and is given as a bracket. One end is the value of a witness: a tilt, a
pinning or a test function that a search found. The other end is the `limit`, which a proof gives. A tilt multiplies the
measure by exp(v·x), and a pinning fixes some sites. ‖Cov‖ is the top eigenvalue of the covariance, and η is that of the
correlation matrix, less 1. `lsi` and `mlsi` are the log-Sobolev constant and its modified form.

α(τ) is the largest ‖Cov‖ over all tilts of the model with its couplings multiplied by 1 - τ, where τ is the progress. w
is the distance between the extreme eigenvalues of βJ.
"""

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
# A search is named by its kind and its `place`: an index into the progress values, pinned fractions or pieces.
_KINDS = ("tilted_cov_norm", "tilted_eta", "pinned_eta", "entropic_independence", "log_sobolev", "zero_field")
# An exact witness may pass a bound that it attains by this much, from rounding alone.
_ROUNDING = 1e-7


@dataclass
class Searches:
    """The state of a shard: the numbers of the searches that are `waiting`, and the findings by "name place".

    `sampled` says that some chain ran, `fell_short` that a larger budget could change a finding, and `unproved` that a
    value rests on chains that were not proved to have mixed.
    """

    seed: SeedSequence
    waiting: list[int]
    findings: dict[str, Finding] = field(default_factory=dict)
    sampled: bool = False
    fell_short: bool = False
    unproved: bool = False


class WorstCases(Measurement[Searches]):
    """A round is one whole search. Each has its own random stream, so the shards change nothing."""

    def __init__(self, model: SpinModel, settings: WorstCase) -> None:
        """List the searches, and give each a shard of its own unless the model is quick to solve.

        An unfrustrated Ising model outside the tree-uniqueness region also gets a search at each of the `_PIECES`, for
        `_measured_bound`.
        """
        if settings.method == "exact" and model.n > EXACT_MOMENT_SITES and not exact.by_magnetization(model):
            required_tree(model)  # raises InputError if the model is too wide for variable elimination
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
        """A rough forecast of the seconds and bytes."""
        n = self.model.n
        if n <= EXACT_PINNING_SITES or exact.by_magnetization(self.model):
            seconds_a_search = 0.03
        elif searches.is_unfrustrated(self.model):
            seconds_a_search = 0.02 + 5e-4 * n
        else:
            seconds_a_search = 0.5 + 5e-3 * n + 1e-8 * n**3 if n <= SEARCHED_SITES else 0.1
        log_sobolev_seconds = 0.3 + 1e-4 * 2**n if n <= 16 else 0
        return Cost(
            len(self._searches) * seconds_a_search + log_sobolev_seconds, 3e8 + 32 * min(n, SEARCHED_SITES) ** 2
        )

    def start(self, seed: SeedSequence, shard: int) -> Searches:
        return Searches(seed, list(range(shard, len(self._searches), self.shards)))

    def done(self, state: Searches) -> bool:
        return not state.waiting

    def _zero_field(self, progress: float) -> SpinModel:
        """Return the Ising model with its couplings multiplied by 1 - `progress`, and its field removed."""
        return reweighted(self.model, 1 - progress, -self.model.beta * self.model.field)

    def _remaining(self, progress: float) -> tuple[SpinModel, float]:
        """Return the model whose tilts are searched at `progress`, and the uniform tilt that it already includes.

        An Ising model has its couplings multiplied by 1 - progress. A hardcore model has its fugacity multiplied by
        that, which is a tilt of log(1 - progress) at every site. Witnesses include it, so as to be tilts of the
        original model.
        """
        if not self.model.excludes_neighbours:
            return reweighted(self.model, 1 - progress, 0.0), 0.0
        uniform_tilt = math.log1p(-progress) if progress < 1 else -math.inf
        return self.model.at_level(self.model.level * (1 - progress)), uniform_tilt

    def advance(self, state: Searches) -> Searches:
        """Run the next waiting search to its end, and add its findings to the state."""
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
        """Run one search, and return its findings by "name place", each with the best limit that is known so far.

        The search for entropic independence also gives "eta 0", the η of the model itself.
        """
        model, key = self.model, f"{kind} {place}"
        if kind == "tilted_cov_norm":
            remaining, uniform_tilt = self._remaining(self.progress[place])
            empty = model.excludes_neighbours and not remaining.level
            found = (
                Finding(0.0, "exact", np.zeros(model.n))
                if empty
                else searches.worst_tilt(remaining, "cov_norm", scorer)
            )
            found.witness = None if found.witness is None else found.witness + uniform_tilt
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
        """Bracket `mlsi` and `lsi`: from above by test functions if the model is small, and from below by theorems.

        The theorems take the best lower bound on the gap, and the best proved rate at which entropy decays.
        """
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
        """Tighten the findings by one another, and lay them out as the stored variables.

        A quantity in `counts` has an array of findings, with its sources as numbers, and any other has one finding. A
        witness gives the lower end of a supremum, and the upper end of a log-Sobolev constant. The status is `partial`
        if any search has no value, or was cut short by the budget.
        """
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
        """Tighten, in place, the brackets that are related through η.

        The model itself, whose finding is `own`, is a tilt, and a pinning is a limit of tilts. So their witnesses serve
        `tilted_eta` too, and its upper limit holds for every pinning. Entropic independence is at most n, and at most 1
        plus the largest η over all tilts.
        """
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
        """Return Chen and Eldan's bounds on the gap and the mixing time, from the measured upper limits on α.

        Their rate is exp(-w·∫α(τ)dτ) over [0, 1]. Without frustration α is attained in zero field, and falls as τ
        grows. So a sum over the left ends of the pieces is an upper bound, and each limit also holds for all later
        pieces. The rate also raises the lower limits of `mlsi` and `lsi` in `found`, where it beats them.
        """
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
    """Give the finding this upper `limit` and its `proof`, unless it has one that is no larger, and return it."""
    if not finding.limit <= limit:
        finding.limit, finding.proof = limit, proof
    return finding


def _rounded(finding: Finding, end: str) -> float:
    """Return the witness's value, or the proved limit if rounding alone has carried the value past it."""
    excess = (finding.value - finding.limit) * (1 if end == "lower" else -1)
    return finding.limit if 0 < excess <= _ROUNDING * (finding.limit + 1e-3) else finding.value


def _proved(model: SpinModel) -> tuple[tuple[float, str], tuple[float, str]]:
    """Return upper bounds on ‖Cov‖ and on η that hold under every tilt, each with its source.

    For a hardcore model they hold under every lowering of the fugacities. Each theorem's bound on the gap holds for all
    of those. Glauber's gap is at most 1/(1 + η), and by the Poincaré inequality ‖Cov‖ is at most a site's largest
    variance over the gap. The trivial bounds are n times that variance, and n - 1.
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
    """Return (1 - 2p)/log((1 - p)/p), given `log_odds` = log((1 - p)/p).

    It is the log-Sobolev constant of drawing a state afresh, if the rarest state has the chance p. It falls as the log
    odds grow, so any upper bound on them gives a lower bound on the constant.
    """
    return math.tanh(log_odds / 2) / log_odds if log_odds > 1e-8 else 0.5


def _largest_row_sum(network: Network) -> float:
    """Return the largest Σ_j |J_ij| over the sites i."""
    if network.unit is not None:
        return network.unit * network.max_degree
    return float(abs(network.weights).sum(axis=1).max())


def _lower_bounds(model: Any, gap: float, rate: float) -> dict[str, float]:
    """Return lower bounds on `mlsi` and `lsi`, from a lower bound on the `gap` and from a `rate`.

    The rate is a c with c·Ent f ≤ Σ_i E Ent(f given the sites other than i), or 0 if none is known.

    The gap gives `lsi` through the rarest state (Diaconis and Saloff-Coste), and the rate gives it through the rarest
    value of one site. `mlsi` is at least the rate, and at least four times `lsi`.
    """
    lsi = gap * _two_point_constant(log_rarest(model))
    if rate:
        largest_site_log_odds = 2 * model.beta * (np.abs(model.field).max() + _largest_row_sum(model.network))
        lsi = max(lsi, rate * _two_point_constant(largest_site_log_odds))
    return {"mlsi": max(rate, 4 * lsi) * (1 - _ROUNDING), "lsi": lsi * (1 - _ROUNDING)}
