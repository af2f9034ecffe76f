"""Layers, containers and wrappers: one family a file."""

# ruff: noqa: F403
import importlib
import pkgutil

from minigrad.module import Module

__all__ = ["Module"]
for _found in pkgutil.iter_modules(__path__):
    _family = importlib.import_module(f"{__name__}.{_found.name}")
    for _name in getattr(_family, "__all__", ()):
        globals()[_name] = getattr(_family, _name)
        __all__.append(_name)
