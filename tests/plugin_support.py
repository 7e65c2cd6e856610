"""Plug-in packages that are visible for one test."""

import shutil
import sys
import tomllib
from pathlib import Path

from support import save_text

from drupe.networks.plugins import ATTENTION_PLUGINS, NETWORK_PLUGINS

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples" / "drupe-simam"


def isolate_registrations(monkeypatch):
    for registry in (NETWORK_PLUGINS, ATTENTION_PLUGINS):
        monkeypatch.setattr(registry, "_factory_by_name", {})


def install_package(monkeypatch, directory, name, entry_points, source=None):
    """Write what pip would for a package of one module. `entry_points` is {group: {name: reference}}."""
    metadata_directory = directory / f"{name}-1.0.dist-info"
    save_text(metadata_directory / "METADATA", f"Name: {name}\nVersion: 1.0\n")
    sections = (f"[{group}]\n" + "\n".join(map(" = ".join, points.items())) for group, points in entry_points.items())
    save_text(metadata_directory / "entry_points.txt", "\n".join(sections))
    if source is not None:
        save_text(directory / f"{name}.py", source)
    monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(directory)


def install_example(monkeypatch, directory):
    project = tomllib.loads((EXAMPLE_DIRECTORY / "pyproject.toml").read_text("utf-8"))["project"]
    source = (EXAMPLE_DIRECTORY / "drupe_simam.py").read_text("utf-8")
    install_package(monkeypatch, directory, "drupe_simam", project["entry-points"], source)


def uninstall_packages(directory):
    shutil.rmtree(directory)
    sys.path.remove(str(directory))
