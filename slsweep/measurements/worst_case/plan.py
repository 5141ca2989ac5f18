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

from slsweep import bounds, exact
from slsweep.bounds.glauber import from_entropy_rate
from slsweep.bounds.spectra import spectral_width
from slsweep.exact.orders import required_tree
from slsweep.limits import EXACT_MOMENT_SITES, EXACT_PINNING_SITES, LOG_SOBOLEV_SITES, SEARCHED_SITES
from slsweep.measurements.protocol import Cost, Measurement, Result, stream
from slsweep.measurements.worst_case import log_sobolev, proved, searches, starts, tilting
from slsweep.measurements.worst_case.schema import PROOF_SOURCES, WITNESS_SOURCES, WorstCase
from slsweep.measurements.worst_case.scoring import Scorer
from slsweep.measurements.worst_case.searches import Finding
from slsweep.models import SpinModel
from slsweep.schema.variables import Status
from slsweep.schemes.spins import reweighted

# The measured bound integrates α(τ) on this grid. It is finest near 0, where α falls fastest.
_ALPHA_GRID = np.linspace(0, 1, 17) ** 2
# A search is named by its kind and an index into the progress values, the pinned fractions or the grid of α.
_KINDS = ("tilted_cov_norm", "tilted_eta", "pinned_eta", "entropic_independence", "log_sobolev", "zero_field")
# These are infima, so a witness gives their upper end. All the other quantities are suprema.
_INFIMA = ("mlsi", "lsi")


@dataclass
class Searches:
    """The state of one shard, which is the part of the searches that one worker runs.

    `waiting` has the numbers of the searches still to run. `findings` is keyed by a quantity and an index, as in
    "pinned_eta 2". `sampled` says that some chain ran, `fell_short` that a larger budget could change a finding, and
    `unproved` that a value rests on chains that were not proved to have mixed.
    """

    seed: SeedSequence
    waiting: list[int]
    findings: dict[str, Finding] = field(default_factory=dict)
    sampled: bool = False
    fell_short: bool = False
    unproved: bool = False


class WorstCases(Measurement[Searches]):
    """Runs one whole search in each call of `advance`. Each has its own random stream, so the shards change nothing."""

    def __init__(self, model: SpinModel, settings: WorstCase) -> None:
        """List the searches, and give each a shard of its own unless the model is quick to solve.

        An unfrustrated Ising model outside the tree-uniqueness region also has α measured on a grid, from which
        `_measured_bound` makes a bound on its gap.
        """
        if settings.method == "exact" and model.n > EXACT_MOMENT_SITES and not exact.by_magnetization(model):
            required_tree(model)  # raises InputError if the model is too wide for variable elimination
        self.model: Any = model
        self.settings = settings
        coords = settings.coords()
        self.progress = coords["progress"]
        self.pinned = [round(fraction * model.n) for fraction in coords["pinned_fraction"]]
        self._searches = [("tilted_cov_norm", k) for k in range(len(self.progress))]
        self._searches += [("pinned_eta", k) for k in range(len(self.pinned))]
        self._searches += [("tilted_eta", 0), ("entropic_independence", 0), ("log_sobolev", 0)]
        if searches.is_unfrustrated(model) and bounds.uniqueness_ratio(self._zero_field(progress=0)) >= 1:
            self._searches += [("zero_field", k) for k in range(_ALPHA_GRID.size - 1)]
        self._is_quick = model.n <= EXACT_PINNING_SITES or exact.by_magnetization(model)
        self.shards = 1 if self._is_quick else len(self._searches)

    @property
    def cost(self) -> Cost:
        """A forecast of the seconds and bytes. The numbers are rough timings, and affect no result."""
        n = self.model.n
        if self._is_quick:
            seconds_a_search = 0.03
        elif searches.is_unfrustrated(self.model):  # only zero field is scored
            seconds_a_search = 0.02 + 5e-4 * n
        elif n <= SEARCHED_SITES:
            seconds_a_search = 0.5 + 5e-3 * n + 1e-8 * n**3
        else:  # only the theorems are evaluated
            seconds_a_search = 0.1
        log_sobolev_seconds = 0.3 + 1e-4 * 2**n if n <= LOG_SOBOLEV_SITES else 0
        seconds = len(self._searches) * seconds_a_search + log_sobolev_seconds
        return Cost(seconds, memory=3e8 + 32 * min(n, SEARCHED_SITES) ** 2)

    def start(self, seed: SeedSequence, shard: int) -> Searches:
        """Deal this shard its searches, which are every `shards`-th one of the list."""
        return Searches(seed, list(range(shard, len(self._searches), self.shards)))

    def done(self, state: Searches) -> bool:
        """Say whether this shard has run all its searches."""
        return not state.waiting

    def _zero_field(self, progress: float) -> SpinModel:
        """Return the Ising model with its couplings multiplied by 1 - `progress`, and its field removed."""
        return reweighted(self.model, 1 - progress, -self.model.beta * self.model.field)

    def _worst_covariance(self, progress: float, scorer: Scorer) -> Finding:
        """Bracket the largest ‖Cov‖ over all tilts of the model that a localization leaves at `progress`.

        An Ising model is left with its couplings multiplied by 1 - progress. A hardcore model has its fugacity
        multiplied by that, which is a tilt of log(1 - progress) at every site. The witness includes that tilt, so as to
        be a tilt of the original model.
        """
        model = self.model
        if model.excludes_neighbours:
            remaining = model.at_level(model.level * (1 - progress))
            uniform_tilt = math.log1p(-progress) if progress < 1 else -math.inf
        else:
            remaining = reweighted(model, 1 - progress, 0.0)
            uniform_tilt = 0.0
        if model.excludes_neighbours and not remaining.level:  # at fugacity 0 every site is empty
            found = Finding(value=0.0, source="exact", witness=np.zeros(model.n))
        else:
            found = searches.worst_tilt(remaining, "cov_norm", scorer)
        if found.witness is not None:
            found.witness = found.witness + uniform_tilt
        found.cap(*proved.cov_norm_limit(remaining))
        return found

    def advance(self, state: Searches) -> Searches:
        """Run the next waiting search to its end, and add its findings to the state."""
        kind, index = self._searches[state.waiting[0]]
        # The searches and the model's own η share the risk, so that all their limits hold together (Bonferroni).
        risk = (1 - self.settings.confidence) / (len(self._searches) + 1)
        scorer = Scorer(self.settings, risk, stream(state.seed, _KINDS.index(kind), index))
        for name, finding in self._search(kind, index, scorer).items():
            state.findings[f"{name} {index}"] = finding
        state.sampled |= scorer.sampled
        state.fell_short |= scorer.fell_short
        state.unproved |= scorer.unproved
        del state.waiting[0]
        return state

    def _search(self, kind: str, index: int, scorer: Scorer) -> dict[str, Finding]:
        """Run one search, and return its findings by the names of their quantities, with the limits known so far."""
        model = self.model
        if kind == "log_sobolev":
            return self._log_sobolev_constants(scorer.rng)
        if kind == "entropic_independence":
            eta = searches.untilted_eta(model, scorer)
            return {kind: searches.entropic_independence(model, eta, scorer), "eta": eta}
        if kind == "tilted_cov_norm":
            found = self._worst_covariance(self.progress[index], scorer)
        elif kind == "tilted_eta":
            found = searches.worst_tilt(model, "eta", scorer)
            found.cap(*proved.eta_limit(model))
        elif kind == "pinned_eta":
            found = searches.worst_pinning(model, self.pinned[index], scorer)
            free_sites = model.n - self.pinned[index]
            found.cap(max(free_sites - 1, 0), "trivial")
        else:  # of α at one point of its grid, only the upper limit is needed
            alpha = searches.worst_tilt(self._zero_field(_ALPHA_GRID[index]), "cov_norm", scorer)
            found = Finding(limit=alpha.limit, proof=alpha.proof)
        return {kind: found}

    def _log_sobolev_constants(self, rng: np.random.Generator) -> dict[str, Finding]:
        """Bracket `mlsi` and `lsi`: from above by test functions if the model is small, and from below by theorems.

        The theorems take the best lower bound on the gap, and the best proved rate at which entropy decays.
        """
        model = self.model
        found = {name: Finding() for name in _INFIMA}
        gap_bounds = [proved.best_gap(bounds.theorems(model))]
        if log_sobolev.is_within_reach(model):
            exact_gap, functions = log_sobolev.test_functions(model, rng)
            gap_bounds.append(exact_gap * (1 - proved.ROUNDING))
            found = {name: Finding(source="unconverged") for name in _INFIMA}
            found |= {name: Finding(function.ratio, "exact", function.log_f) for name, function in functions.items()}
        entropy_rate = 0.0
        if not model.excludes_neighbours:
            # Each theorem that bounds ‖Cov‖ under all tilts gives a rate, by following a localization to its end.
            rates = [bound.decay(1) for bound in bounds.tilted_cov_bounds(model).values()]
            entropy_rate = max(rates, default=0.0)
        for name, limit in proved.log_sobolev_limits(model, np.nanmax(gap_bounds), entropy_rate).items():
            found[name].limit = limit
            found[name].proof = "theorem" if limit else "trivial"
        return found

    def merge(self, states: Sequence[Searches]) -> Searches:
        """Pool the findings of all the shards. A flag is set if any shard set it."""
        return Searches(
            states[0].seed,
            waiting=[],
            findings={key: finding for state in states for key, finding in state.findings.items()},
            sampled=any(state.sampled for state in states),
            fell_short=any(state.fell_short for state in states),
            unproved=any(state.unproved for state in states),
        )

    def finish(self, state: Searches) -> Result:
        """Tighten the findings by one another, and lay them out as the stored variables.

        The status is `partial` if any search has no value, or was cut short by the budget.
        """
        lengths = {"tilted_cov_norm": len(self.progress), "pinned_eta": len(self.pinned)}  # of those that are curves
        found = {}
        for name in (*lengths, "tilted_eta", "entropic_independence", *_INFIMA):
            found[name] = [state.findings[f"{name} {index}"] for index in range(lengths.get(name, 1))]
        self._join_etas(found, untilted=state.findings["eta 0"])
        values = self._measured_bound(state, found)
        values["worst_case_guarantee"] = "checked" if state.unproved else "proved"
        witnesses = {}
        for name, findings in found.items():
            values |= _stored_bracket(name, findings, is_curve=name in lengths)
            if any(each.witness is not None for each in findings):
                rows = [np.full(self.model.n, np.nan) if each.witness is None else each.witness for each in findings]
                witnesses[f"{name}_witness"] = np.array(rows if name in lengths else rows[0])

        status = Status.CONVERGED if state.sampled else Status.EXACT
        if state.fell_short or any(math.isnan(each.value) for findings in found.values() for each in findings):
            status = Status.PARTIAL
        return Result(status, values, matrices=witnesses, final=not state.fell_short)

    def _join_etas(self, found: dict[str, list[Finding]], untilted: Finding) -> None:
        """Tighten, in place, the brackets that are related through η.

        No tilt at all is a tilt, and a pinning is a limit of tilts. So the `untilted` η and those of the pinnings are
        witnesses for `tilted_eta` too, and its upper limit holds for every pinning. Entropic independence is at most n,
        and at most 1 plus the largest η over all tilts.
        """
        model = self.model
        tilted = found["tilted_eta"][0]
        for other in (untilted, *found["pinned_eta"]):
            if other.witness is None or other.value <= tilted.value:
                continue
            tilted.value = other.value
            tilted.source = other.source
            tilted.witness = other.witness
            if model.excludes_neighbours:
                # A hardcore tilt may not occupy a site. Emptying it and its neighbours leaves the same sites free.
                _, free = tilting.tilted_model(model, other.witness)
                tilted.witness = starts.isolating_tilt(model, free=np.isin(np.arange(model.n), free))
        for pinned in found["pinned_eta"]:
            pinned.cap(tilted.limit, tilted.proof)
        entropic = found["entropic_independence"][0]
        entropic.cap(model.n, "trivial")
        if not model.excludes_neighbours:  # this needs all tilts, and not only those that lower the fugacities
            entropic.cap(1 + tilted.limit, tilted.proof)

    def _measured_bound(self, state: Searches, found: dict[str, list[Finding]]) -> dict[str, Any]:
        """Return Chen and Eldan's bounds on the gap and the mixing time, or nothing if α was not measured.

        They prove that variance and entropy decay at the rate exp(-w·∫α(τ)dτ), with τ from 0 to 1. Without frustration
        α is attained in zero field, and falls as τ grows. So an upper limit at one τ holds for all later ones, and a
        sum over the left ends of the grid's intervals is at least the integral.

        The rate also raises the lower limits of `mlsi` and `lsi` in `found`, where it beats them.
        """
        if "zero_field 0" not in state.findings:
            return {}
        alphas = [state.findings[f"zero_field {index}"] for index in range(_ALPHA_GRID.size - 1)]
        upper_limits = np.fmin.accumulate([alpha.limit for alpha in alphas])
        integral = upper_limits @ np.diff(_ALPHA_GRID)
        rate = math.exp(-spectral_width(self.model) * integral) * (1 - proved.ROUNDING)
        if math.isnan(rate):
            return {}
        proof = "theorem" if all(alpha.proof == "theorem" for alpha in alphas) else "measured"
        for name, limit in proved.log_sobolev_limits(self.model, gap=rate, rate=rate).items():
            finding = found[name][0]
            if limit > finding.limit:
                finding.limit = limit
                finding.proof = proof
        return {"measured_gap_lower": rate, "measured_t_mix_upper": from_entropy_rate(self.model, rate).t_mix()}


def _stored_bracket(name: str, findings: list[Finding], is_curve: bool) -> dict[str, Any]:
    """Return a quantity's four stored variables: the two ends of its bracket, and the source of each.

    A curve has a finding for each of its points, and stores arrays, with each source as its number. Any other quantity
    has one finding, and gives its sources as words.
    """
    witness_end, proved_end = ("upper", "lower") if name in _INFIMA else ("lower", "upper")
    values = [_within_limit(each, is_infimum=name in _INFIMA) for each in findings]
    limits = [each.limit for each in findings]
    sources = [WITNESS_SOURCES.index(each.source) for each in findings]
    proofs = [PROOF_SOURCES.index(each.proof) for each in findings]
    return {
        f"{name}_{witness_end}": np.array(values) if is_curve else values[0],
        f"{name}_{witness_end}_source": np.array(sources) if is_curve else findings[0].source,
        f"{name}_{proved_end}": np.array(limits) if is_curve else limits[0],
        f"{name}_{proved_end}_source": np.array(proofs) if is_curve else findings[0].proof,
    }


def _within_limit(finding: Finding, is_infimum: bool) -> float:
    """Return the witness's value, or the proved limit if rounding alone has carried the value past it.

    A larger overshoot is left to be seen, since it would mean that something is wrong.
    """
    overshoot = finding.limit - finding.value if is_infimum else finding.value - finding.limit
    tolerance = proved.ROUNDING * (finding.limit + 1e-3)  # the constant serves a limit of 0
    return finding.limit if 0 < overshoot <= tolerance else finding.value
