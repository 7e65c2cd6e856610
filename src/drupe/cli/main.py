"""The `drupe` command."""

import importlib
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import drupe
from drupe.cli.console import print_message, print_warning
from drupe.detection.runtime import list_installed_runtimes
from drupe.errors import DrupeError, UsageError

_MODULES_BY_EXTRA = {
    "train": {
        "accelerate",
        "huggingface_hub",
        "onnx_ir",
        "onnxscript",
        "safetensors",
        "tensorboard",
        "timm",
        "torch",
        "torchvision",
    },
    "web": {"fastapi", "fastapi_offline", "ifaddr", "python_multipart", "segno", "starlette", "uvicorn"},
    "ray": {"pyarrow", "ray"},
    "ros": {"rosbags"},
    "realsense": {"pyrealsense2"},
}

_COMMANDS = (
    *("count", "plan", "estimate", "locate", "live", "demo", "models"),
    *("train", "evaluate", "export", "networks", "ablate", "serve", "data"),
)

# What help shows in place of an option's Python type.
_LABEL_BY_TYPE_NAME = {
    "bool": "",
    "int": "N",
    "int range": "N",
    "float": "NUMBER",
    "float range": "NUMBER",
    "str": "TEXT",
}


def _relabel_parameter(parameter: Any, context: Any) -> None:
    """Replace the type that help shows for `parameter`. Typer has no setting that does so for arguments."""
    type_name = parameter.display_type(context).strip("<>").removeprefix("list[").removesuffix("]")
    label = type_name if parameter.type_descriptor.choices else _LABEL_BY_TYPE_NAME.get(type_name, type_name.upper())
    parameter.display_type = lambda *_, **__: label


class _ValueLabelMixin:
    def format_help(self: Any, context: Any, formatter: Any) -> None:
        for parameter in self.get_params(context):
            _relabel_parameter(parameter, context)
        super().format_help(context, formatter)  # type: ignore[misc]


class _Command(_ValueLabelMixin, TyperCommand):
    """A command whose help shows no Python types."""


class _Group(_ValueLabelMixin, TyperGroup):
    """A group of commands whose help shows no Python types."""


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_message(f"drupe {drupe.__version__}, running models on {list_installed_runtimes()[0]}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and the runtime.")
    ] = False,
) -> None:
    """Count fruit on trees, estimate the crop and guide a picking robot, offline, on a plain CPU."""


def build_app(command_name: str | None = None) -> typer.Typer:
    """Build the command line. If `command_name` is a command, only that one is imported, which shortens start-up."""
    app = typer.Typer(
        cls=_Group,
        callback=_handle_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for name in [command_name] if command_name in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"drupe.cli.{name}")
        if name == "data":
            for subcommand in module.app.registered_commands:
                subcommand.cls = _Command
            app.add_typer(module.app, name=name, cls=_Group)
        else:
            app.command(cls=_Command)(getattr(module, name))
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments` or `sys.argv`, and exit with 0, 1 (unusable input) or 2 (wrong usage)."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows pipe's encoding may not cover a file name
    try:
        app = build_app(*(sys.argv[1:2] if arguments is None else arguments[:1]))
        app(arguments, prog_name="drupe")  # given None, Typer reads sys.argv and expands wildcards on Windows
    except (DrupeError, OSError) as error:
        print_warning(f"drupe: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except ModuleNotFoundError as error:
        extra = next((name for name, modules in _MODULES_BY_EXTRA.items() if error.name in modules), None)
        if extra is None:
            raise
        print_warning(
            f'drupe: this command needs {error.name}. In Drupe\'s directory, run: uv pip install ".[{extra}]"'
        )
        sys.exit(2)
