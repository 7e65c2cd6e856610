"""The manual's examples, run as they are written."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer
from serving import create_test_client
from support import create_rgbd_scene, save_image, save_synthetic_dataset, save_text

from drupe.cli.main import build_app
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.rgbd_scene import SyntheticCamera
from drupe.synthetic.row_video import SyntheticRow, simulate_camera_path
from drupe.synthetic.stalks import draw_bunch

ROOT = Path(__file__).parents[1]
MANUAL = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
BLOCKS = re.findall(r"^```(\S*)\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)
PYTHON_EXAMPLES = [code for language, code in BLOCKS if language == "python" and code.startswith("import")]
SHELL_LINES = [
    part for language, code in BLOCKS if not language for part in re.split(r"\n| && | -m |uv run (?:--\S+ )*", code)
]
COMMANDS = list(dict.fromkeys(line for line in SHELL_LINES if line.startswith("drupe ")))
# These take minutes, never end, or need a camera, a bag or a cluster. Their own tests run them.
PARSE_ONLY_PATTERN = re.compile(r"^drupe (train|ablate|networks|serve|live) ?|--ray|my-model")


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """The files that the examples name."""
    directory = tmp_path_factory.mktemp("examples")
    save_image(directory / "tree.jpg", draw_bunch()[0])
    for name in ("PHOTOS/a.jpg", "SEASON/a.jpg", "PATH"):
        save_image(directory / name, draw_canopy("litchi", 8, (400, 300), 34)[0], format="JPEG")
    write_video(directory / "row.mp4", SyntheticRow(simulate_camera_path(20, 10), (320, 240), 22, 10).render_frames())
    trees = "".join(f"{tree},{40 + 3 * tree},{90 + 7 * tree if tree % 2 else ''}\n" for tree in range(12))
    for name in ("sheet.csv", "survey.csv"):
        save_text(directory / name, f"tree,seen,counted\n{trees}")
    view = create_rgbd_scene("mango", 4, 0.8)[1]
    for kind, image in (("color", view.color), ("depth", view.depth_mm)):
        for name in (f"{kind}.png", f"recording/{kind}/0001.png"):
            save_image(directory / name, image)
    for name in ("camera.json", "camera_info.yaml", "recording/intrinsics.json"):
        save_text(directory / name, json.dumps(SyntheticCamera().to_dict()))
    save_synthetic_dataset(directory / "DATA", {"train": 8, "val": 2})
    return directory


@pytest.fixture
def working_directory(example_directory, tmp_path, monkeypatch):
    for path in example_directory.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


def parse_arguments(line):
    """Split a usage line, dropping its optional parts and taking the first of each choice."""
    return shlex.split(re.sub(r"\[.*?\]|\.\.\.|\|\S+", "", line))[1:]


def test_manual_has_examples_of_each_kind():
    assert (
        len(PYTHON_EXAMPLES) >= 5 and len(COMMANDS) >= 25 and sum(line.startswith("curl") for line in SHELL_LINES) >= 3
    )


@pytest.mark.parametrize("line", COMMANDS)
def test_command_example_runs(line, run_command, working_directory):
    command, arguments = typer.main.get_command(build_app()), parse_arguments(line)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    option_names = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    assert set(re.findall(r"--[\w-]+", line)) <= option_names
    if PARSE_ONLY_PATTERN.search(line):
        command.make_context("drupe", arguments)
        return
    if "--counts" in line:
        run_command("count", "SEASON", "--fruit", "litchi", "--out", "results")
    if "plan" in line:
        Path("sheet.csv").unlink()
    result = run_command(*parse_arguments(line))
    assert result.status == 0, result.stderr


@pytest.mark.parametrize("program", PYTHON_EXAMPLES, ids=lambda program: program.splitlines()[2][:40])
def test_python_example_runs(program, working_directory, capsys):
    exec(program, {})
    assert re.search(r"[1-9]", capsys.readouterr().out)


def test_http_examples_succeed(working_directory):
    with create_test_client(Path("work").resolve()) as client:
        for _, address, *form in (line.split() for line in SHELL_LINES if line.startswith("curl")):
            fields = [field.split("=") for field in form[1::2]]
            parts = [
                (name, (value[1:], Path(value[1:]).read_bytes()) if value.startswith("@") else (None, value))
                for name, value in fields
            ]
            response = client.post(f"http://{address}", files=parts)
            assert response.status_code == 200, response.text
