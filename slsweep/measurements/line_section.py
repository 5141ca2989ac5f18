"""What the sections share that draw equilibrium states and may take them from the ladder of a whole line."""

from typing import Any

from slsweep.schema.section import SPIN_FAMILIES, Grouping, Section, Study
from slsweep.stats.energy_tables import COARSE, FINE, Resolution

MANY_INSTANCES = 16
"""From this many instances on, temperatures share a ladder. Their errors are then correlated, which a fit can allow
for only by resampling whole instances, and that needs about so many. So many lines also keep the workers busy."""


def stored_resolution(instances: int) -> Resolution:
    """Return the resolution at which a store keeps the tables for reweighting, where there are so many instances."""
    return COARSE if instances >= MANY_INSTANCES else FINE


class LineSection(Section):
    """A section whose points run together along β or the fugacity, where there are many instances.

    Its measurements say through `Measurement.share_ladder` whether they could use a ladder. `lines.py` runs them.
    """

    def may_group(self, study: Study) -> bool:
        """Say whether the sweep has enough disorder instances for the temperatures of each to be run together."""
        return study.instances >= MANY_INSTANCES

    def grouping(self, model: Any, study: Study) -> Grouping | None:
        """Return the rule that runs all the temperatures of one instance together, or None if each runs alone.

        They run together if there are several, and if the measurement of this spin `model` may need parallel tempering.
        """
        from slsweep.measurements.lines import can_share_ladder

        if model.family in SPIN_FAMILIES and study.levels > 1 and can_share_ladder(model, self, study.levels):
            return Grouping(share_levels=True, most_lines=1)
        return None

    def plan_group(self, lines: Any, study: Study) -> Any:
        """Return the computation that measures all the temperatures of one instance, with one tempering run."""
        from slsweep.measurements.lines import SharedLadder

        return SharedLadder(lines, self)
