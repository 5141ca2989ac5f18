"""Names of a package that load on first use."""

import gc
from collections.abc import Callable, Mapping
from importlib import import_module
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


def on_demand(package: str, homes: Mapping[str, str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `homes` gives each name's submodule; a submodule is its own home."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        thresholds = gc.get_threshold()
        gc.set_threshold(0)  # importing makes many objects and no garbage
        try:
            home = import_module(f"{package}.{homes[name]}")
        finally:
            gc.set_threshold(*thresholds)
        return home if homes[name] == name else getattr(home, name)

    return find, lambda: sorted(homes)
