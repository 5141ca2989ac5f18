"""Users' functions, packed so that a worker needs no copy of their source."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from slsweep.errors import InputError


class Portable:
    """A function that pickles by value, together with what it uses from the modules in its own folder."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function: Callable[..., Any] = function.function if isinstance(function, Portable) else function
        self._packed: bytes | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Portable) and self.function == other.function

    def __hash__(self) -> int:
        return hash(name_of(self.function))

    def __reduce__(self) -> tuple[Any, ...]:
        self._packed = self._packed or _pack(self.function)
        return _unpack, (self._packed,)


def innermost(function: Any) -> Any:
    """The function inside a `Portable`, and inside any partial applications and decorators."""
    function = function.function if isinstance(function, Portable) else function
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function)


def name_of(function: Any) -> str:
    function = innermost(function)
    return getattr(function, "__name__", type(function).__name__)


def _pack(function: Callable[..., Any]) -> bytes:
    """Pickle a function together with the modules that lie beside its file, which a worker could not import."""
    import cloudpickle

    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _modules_beside(function) if module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(function)
    except Exception as error:
        raise InputError(
            f"the function {name_of(function)} cannot be sent to workers ({error}); "
            "make such objects inside the function, or run with workers=0"
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@functools.lru_cache(maxsize=32)
def _unpack(packed: bytes) -> Portable:
    """Rebuild a packed function. It keeps its bytes, so that it can be sent on without being packed again."""
    import cloudpickle

    portable = Portable(cloudpickle.loads(packed))
    portable._packed = packed
    return portable


def _modules_beside(function: Callable[..., Any]) -> list[ModuleType]:
    """The loaded Python modules in the function's folder, unless that is an installed library's."""
    home = sys.modules.get(getattr(innermost(function), "__module__", ""))
    folder = Path(getattr(home, "__file__", None) or "notebook").absolute().parent
    library = {"site-packages", "dist-packages"} & set(folder.parts) or folder.is_relative_to(
        Path(inspect.__file__).parent
    )
    if library or folder.is_relative_to(Path(__file__).parent):
        return []
    named = [
        module for name, module in list(sys.modules.items()) if inspect.ismodule(module) and module.__name__ == name
    ]
    files = ((module, Path(vars(module).get("__file__") or "").absolute()) for module in named)
    return [module for module, file in files if file.suffix == ".py" and file.parent == folder]
