"""Names of a package that load on first use."""

import gc
from collections.abc import Callable
from typing import Any

import lazy_loader


def attach(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, from the imports in the stub beside its `file`.

    Editors and type checkers read the same stub.
    """
    load, listed, names = lazy_loader.attach_stub(package, file)

    def find(name: str) -> Any:
        thresholds = gc.get_threshold()
        gc.set_threshold(0)  # importing makes many objects and no garbage, so collecting would only slow it
        try:
            return load(name)
        finally:
            gc.set_threshold(*thresholds)

    return find, listed, names
