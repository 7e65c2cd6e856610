"""The `tensor_shapes.json.xz` fixtures hold each network's state dictionary keys and shapes, for one class.

That of format 1 was written with release 0.1.0. That of format 2 has `drupe-medium`, which no release had.
"""

import json
import lzma
from pathlib import Path

import pytest
import torch

from drupe.detection.model_card import FORMAT_VERSION, migrate_network_name
from drupe.export.tensor_names import migrate_tensor_names
from drupe.networks.registry import create_network

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED_SHAPES = {
    (version, name): shapes
    for version in (1, 2)
    for name, shapes in json.loads(
        lzma.decompress((FIXTURES / f"format-{version}/tensor_shapes.json.xz").read_bytes())
    ).items()
}


@pytest.mark.parametrize(("format_version", "name"), STORED_SHAPES)
def test_migration_gives_current_names_in_order(format_version, name):
    with torch.device("meta"):
        network = create_network(migrate_network_name(name) if format_version == 1 else name)
    expected_shapes = {key: list(tensor.shape) for key, tensor in network.state_dict().items()}
    migrated_shapes = migrate_tensor_names(STORED_SHAPES[format_version, name], format_version)
    assert list(migrated_shapes.items()) == list(expected_shapes.items())
    assert migrate_tensor_names(expected_shapes, format_version) == expected_shapes


@pytest.mark.parametrize(
    ("stored_key", "expected_key"),
    [
        ("live.head.edges.weight", "live.head.box_predictor.weight"),
        ("average.links.8.narrow.conv.weight", "average.neck.8.reduce.conv.weight"),
        ("stages.0.1.through.0.conv.weight", "stages.0.1.main_branch.0.conv.weight"),
        ("optimiser.3.exp_avg", "optimiser.3.exp_avg"),
    ],
)
def test_migration_handles_any_prefix(stored_key, expected_key):
    assert migrate_tensor_names({stored_key: 0}, 2) == {expected_key: 0}


def test_migration_leaves_current_format_unchanged():
    assert migrate_tensor_names({"trunk.weight": 0}, FORMAT_VERSION) == {"trunk.weight": 0}
