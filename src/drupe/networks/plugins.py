"""Factories from outside Drupe: those that a program registers, and the entry points of installed packages."""

import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points
from typing import Any

from torch import nn

from drupe.errors import DrupeError, UsageError

Factory = Callable[..., Any]

_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")  # names become parts of directory names


class PluginRegistry:
    """The factories of one kind, by name.

    A name is only ever looked up, and never imported as a module path, because it may come from a model card.
    An entry point is imported when its factory is first needed, so a broken package affects only its own names.

    Args:
        kind: What the factories create, for error messages.
        group: The entry point group.
    """

    def __init__(self, kind: str, group: str) -> None:
        self._kind = kind
        self._group = group
        self._factory_by_name: dict[str, Factory] = {}

    def register(self, name: str, factory: Factory) -> None:
        """Add a factory, which takes precedence over an entry point of the same name.

        Raises:
            UsageError: `name` is invalid or registered to another factory, or `factory` is not callable.
        """
        if problem := _find_problem(name, factory):
            raise UsageError(problem)
        if self._factory_by_name.setdefault(name, factory) != factory:
            raise UsageError(f"another {self._kind} is already registered as {name!r}; choose another name")

    def list_names(self) -> list[str]:
        """Return the registered names and those of the entry points, without importing any."""
        return sorted({*self._factory_by_name, *entry_points(group=self._group).names})

    def load_factory(self, name: str) -> Factory:
        """Return the factory of one of `list_names`.

        Raises:
            DrupeError: Its entry point cannot be imported or is invalid, or several packages define it.
        """
        if name in self._factory_by_name:
            return self._factory_by_name[name]
        candidates = entry_points(group=self._group, name=name)
        origins = " and ".join(f"{point.value} of {point.dist and point.dist.name}" for point in candidates)
        if len(candidates) > 1:
            raise DrupeError(f"the {self._kind} {name!r} is defined by {origins}; uninstall all but one")
        with convert_errors(f"the {self._kind} {name!r} cannot be loaded from {origins}"):
            factory = candidates[name].load()
            if problem := _find_problem(name, factory):
                raise ValueError(problem)
        return factory

    def serialize(self) -> dict[str, bytes]:
        """Return references to the registered factories for a child process, omitting any that has no import path."""
        references = {}
        for name, factory in self._factory_by_name.items():
            with suppress(pickle.PicklingError, AttributeError, TypeError):
                references[name] = pickle.dumps(factory)
        return references

    def restore(self, references: Mapping[str, bytes]) -> None:
        """Register what the parent process's `serialize` returned, omitting any factory that cannot be imported."""
        for name, reference in references.items():
            with suppress(AttributeError, ImportError):
                self._factory_by_name.setdefault(name, pickle.loads(reference))


NETWORK_PLUGINS = PluginRegistry("network", "drupe.networks")
ATTENTION_PLUGINS = PluginRegistry("attention block", "drupe.attention")


@contextmanager
def convert_errors(context: str) -> Iterator[None]:
    """Raise any exception of outside code as a `DrupeError` that starts with `context`. A `DrupeError` is unchanged."""
    try:
        yield
    except DrupeError:
        raise
    except Exception as error:
        while error.__cause__ and isinstance(error.__cause__, Exception):
            error = error.__cause__  # the ONNX exporter's own message is generic advice
        raise DrupeError(f"{context}: {type(error).__name__}: {str(error).partition('\n')[0]}") from error


def _find_problem(name: object, factory: object) -> str | None:
    if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
        return f"name must be 1 to 64 letters, digits, hyphens or underscores, got {name!r}"
    if not callable(factory) or isinstance(factory, nn.Module):
        return f"factory must be a class or a function, got an instance of {type(factory).__name__}"
    return None
