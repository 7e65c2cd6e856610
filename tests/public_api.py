"""Collects the public names of whichever Drupe is importable. `test_public_api.py` compares them with a release's."""

import csv
import inspect
import io
import json
from contextlib import redirect_stdout, suppress
from pathlib import Path

import typer

import drupe
from drupe.cli.main import build_app, main

DOCUMENTED_KEYWORDS = {
    "load": "accurate threads region flip zooms merge runtime",
    "estimate": "trees detector fruit_grams blocks counts hand_counts area_ha views borrow_factor drop_percent",
    "locate": "reach transform depth_unit size_mm mass confidence seconds depth_seconds max_skew_seconds",
    "Frame": "color depth intrinsics seconds depth_seconds transform",
    "Intrinsics": "fx fy cx cy size_wh distortion lens",
}
COMMANDS = {
    "count": "count DATA/images/val row.mp4 --fruit litchi --out counted",
    "estimate": "estimate survey.csv --trees 100 --fruit-grams 20 --area 1 --out estimated",
    "plan": "plan --trees 100 --out sheet.csv",
    "locate": "locate color.png depth.png --intrinsics camera.json --fruit mango --out located",
    "evaluate": "evaluate DATA --fruit litchi --out evaluated",
    "check": "data check DATA --out checked",
    "networks": "networks yolov5n",
}


def collect_python_names():
    names = [f"drupe.{name}" for name in drupe.__all__]
    for name, keywords in DOCUMENTED_KEYWORDS.items():
        parameters = inspect.signature(getattr(drupe, name)).parameters
        names += [f"drupe.{name}({keyword}=)" for keyword in keywords.split() if keyword in parameters]
    return names


def collect_command_options(command=None, prefix="drupe"):
    command = command or typer.main.get_command(build_app())
    names = [f"{prefix} {flag}" for option in command.params for flag in option.opts if flag.startswith("--")]
    for name, subcommand in getattr(command, "commands", {}).items():
        names += collect_command_options(subcommand, f"{prefix} {name}")
    return names


def collect_key_paths(value, prefix):
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, f"{prefix}[]")}
    if isinstance(value, dict):
        return {prefix}.union(*(collect_key_paths(item, f"{prefix}.{key}") for key, item in value.items()))
    return {prefix}


def collect_output_names():
    """File names, JSON key paths and CSV columns of `COMMANDS`, run on the inputs in the current directory."""
    names = set()
    for name, command in COMMANDS.items():
        with redirect_stdout(io.StringIO()) as stdout, suppress(SystemExit):
            main([*command.split(), "--json"])
        names |= collect_key_paths(json.loads(stdout.getvalue()), name)
    for path in Path().glob("*ed/**/[!.]*.*"):
        names.add(path.as_posix())
        if path.suffix in (".json", ".geojson"):
            names |= collect_key_paths(json.loads(path.read_bytes()), f"{path.as_posix()}:")
        elif path.suffix == ".csv":
            header = next(csv.reader(path.read_text("utf-8-sig").splitlines()))
            names |= {f"{path.as_posix()}:{column}" for column in header}
    return sorted(names)
