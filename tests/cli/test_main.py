import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import typer
from support import save_image

from drupe.cli.main import build_app, main


@pytest.mark.parametrize("redirection", [">&-", "| true", "2>&-"])
def test_closed_output_gives_no_traceback(tmp_path, redirection):
    save_image(tmp_path / "tree.jpg")
    command = f'"$0" -m drupe count tree.jpg --fruit litchi --json --out results {redirection}'
    process = subprocess.run(["sh", "-c", command, sys.executable], cwd=tmp_path, capture_output=True, text=True)
    assert process.stderr == ""
    assert (tmp_path / "results/counts.csv").is_file()


def test_wildcards_are_expanded_on_windows(tmp_path, monkeypatch, capsys, stub_runtime):
    save_image(tmp_path / "tree.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr("sys.argv", ["drupe", "count", "*.jpg", "--fruit", "litchi"])
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert not exit_info.value.code
    assert "tree.jpg" in capsys.readouterr().out


def list_command_paths(command, path=()):
    subcommands = getattr(command, "commands", {}).items()
    return [path, *(found for name, child in subcommands for found in list_command_paths(child, (*path, name)))]


@pytest.mark.parametrize("path", list_command_paths(typer.main.get_command(build_app())), ids=" ".join)
def test_short_help_option_shows_no_python_types(path, run_command, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 300)  # so that no label is folded
    result = run_command(*path, "-h")
    assert result.status == 0
    assert " ".join(["Usage: drupe", *path]) in result.stdout
    assert not re.findall(r"<[\w\[\]|, -]+>|\b(?:BOOL|INT|FLOAT|STR)\b|(?i:list|tuple)\[", result.stdout)


def test_help_labels_values_by_kind(run_command, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 300)
    help_text = " ".join(run_command("count", "--help").stdout.split())
    for expected in ("paths... PATH ", "--json Print", "--zoom NUMBER", "--threads N ", "--merge nms|vote|wbf"):
        assert expected in help_text


def test_missing_extra_names_install_command(run_command, monkeypatch):
    def raise_missing_module(*_):
        raise ModuleNotFoundError(name="fastapi")

    monkeypatch.setattr("drupe.cli.main.build_app", raise_missing_module)
    result = run_command("serve")
    assert result.status == 2
    assert 'uv pip install ".[web]"' in result.stderr
