import json
import os
from typing import NamedTuple

import pytest
from hypothesis import settings
from stub_runtime import open_stub_runtime

import drupe
from drupe.cli.main import main

if "PYTEST_XDIST_WORKER" in os.environ:  # PyTorch's threads would spin against those of the other workers
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def run_command(capsys):
    """Call the command line in this process."""

    def invoke(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return invoke


@pytest.fixture
def stub_runtime(monkeypatch):
    """Make every detector that the test loads run `StubRuntime`, whatever its model."""
    monkeypatch.setattr("drupe.detection.loading.open_runtime", open_stub_runtime)


@pytest.fixture(scope="session")
def litchi_detector():
    return drupe.load("litchi")
