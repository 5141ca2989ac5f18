"""Moved to `chains.statistics`."""

from slsweep.chains.statistics import site_counts

__all__ = ["site_counts"]
