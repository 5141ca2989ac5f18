"""Each section of a sweep file as a function of one model, with the same keys and the same variables."""

from typing import TYPE_CHECKING, Any

from slsweep.measurements import SECTIONS

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["covariance", "equilibrium", "localization", "mixing"]


def _measured(section: str, model: Any, seed: int | None, keys: dict[str, Any]) -> "xr.Dataset":
    from slsweep.measurements.datasets import measured

    return measured(SECTIONS[section], model, seed, keys)


def equilibrium(model: Any, *, seed: int | None = None, **keys: Any) -> "xr.Dataset":
    """Energy, order, their fluctuations and any `observables`, with errors; NaN where the chains did not converge."""
    return _measured("equilibrium", model, seed, keys)


def covariance(model: Any, *, seed: int | None = None, **keys: Any) -> "xr.Dataset":
    """Spectral independence, the covariance's norm, the matrices, and the bounds that theorems give."""
    return _measured("covariance", model, seed, keys)


def mixing(model: Any, *, seed: int | None = None, **keys: Any) -> "xr.Dataset":
    """Curves that bracket the distance from equilibrium, the mixing time and the relaxation time."""
    return _measured("mixing", model, seed, keys)


def localization(model: Any, *, seed: int | None = None, **keys: Any) -> "xr.Dataset":
    """The posterior covariance along planted localization paths."""
    return _measured("localization", model, seed, keys)
