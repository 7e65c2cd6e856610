import pytest
from export_stub import stub_export
from support import save_synthetic_dataset

from drupe.datasets.reader import read_dataset
from drupe.training.config import TrainingConfig
from drupe.training.data import build_training_data


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    return save_synthetic_dataset(tmp_path_factory.mktemp("synthetic"), {"train": 8, "val": 2})


@pytest.fixture(scope="session")
def training_data(dataset_directory):
    return build_training_data([read_dataset(dataset_directory)], TrainingConfig())


@pytest.fixture
def without_export(monkeypatch):
    stub_export(monkeypatch)
