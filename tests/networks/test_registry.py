import numpy as np
import pytest
import torch
from support import create_texture

from drupe.errors import UsageError
from drupe.export.onnx_export import stack_images
from drupe.networks.base import BatchTargets
from drupe.networks.registry import NETWORKS, create_network

# Derived from the file sizes in the papers.
PUBLISHED_PARAMETER_COUNTS = {
    "yolov5m": 20_871_318,
    "yolov5-litchi": 21_380_000,
    "yolov4": 63_937_686,
    "yolov4-bo": 43_639_782,
    "yolov4-ne": 36_135_190,
    "yolov4-half": 16_009_318,
    "yolov4-half-6": 14_941_798,
    "yolov4-half-4": 13_874_278,
    "yolov4-half-2": 12_806_758,
    "yolov4-half-4-ls": 37.8 * 2**18,
    "yolov4-half-4-lc": 8_069_734,
    "yolov4-half-4-l": 30.9 * 2**18,
    "yolov4-lightc-cbam": 8_115_792,
    "yolov4-tiny": 5_874_116,
    "yolov3": 61_523_734,
}


def create_small_network(name):
    torch.manual_seed(0)
    return create_network(name, 2, 0.25 if NETWORKS[name].has_width_multiplier else 1)


def test_networks_command_matches_published_sizes(run_command):
    row_by_name = {row["name"]: row for row in run_command("networks", "--json").json["networks"]}
    assert set(row_by_name) == set(NETWORKS)
    parameter_counts = {name: row_by_name[name]["parameters"] for name in PUBLISHED_PARAMETER_COUNTS}
    assert parameter_counts == pytest.approx(PUBLISHED_PARAMETER_COUNTS, rel=0.002)
    assert row_by_name["yolov5m"]["gflops"] == pytest.approx(48, abs=0.5)
    assert row_by_name["ssd"]["gflops"] == pytest.approx(61, abs=1)  # VGG16 at 300 px has about 30 G multiply-adds


def test_networks_command_rejects_unaligned_side(run_command):
    result = run_command("networks", "drupe", "--side", 100)
    assert result.status == 2
    assert "multiple of 32, got 100" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("yolov99",), "no network is named"),
        (("drupe", 0), "num_classes"),
        (("yolov5n", 1, 0), "width_multiplier"),
        (("drupe", 1, 0.5), "cannot be changed"),
    ],
)
def test_create_network_rejects_invalid_arguments(arguments, message):
    with pytest.raises(UsageError, match=message):
        create_network(*arguments)


@pytest.mark.parametrize("name", NETWORKS)
def test_loss_gives_every_parameter_a_gradient(name):
    network = create_small_network(name)
    images = stack_images([create_texture(seed, (128, 128)) for seed in range(2)]).float()
    boxes = torch.tensor([[5.0, 5, 13, 13], [30, 30, 60, 64], [10, 20, 110, 120]])
    sum(network(images, BatchTargets(torch.tensor([0, 0, 1]), torch.tensor([0, 1, 1]), boxes)).values()).backward()
    gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
    assert [name for name, gradient in gradients.items() if gradient is None or not gradient.isfinite().all()] == []
    # The few ReLUs of a narrow attention gate may start inactive, and SSD's coarsest levels have no box here.
    assert np.mean([bool(gradient.any()) for gradient in gradients.values()]) > 0.7


@pytest.mark.parametrize("name", ["drupe", "yolov5n", "faster-rcnn"])
def test_loss_is_finite_without_boxes(name):
    no_indices = torch.zeros(0, dtype=torch.long)
    targets = BatchTargets(no_indices, no_indices, torch.zeros(0, 4))
    losses = create_small_network(name)(255 * torch.rand(2, 3, 64, 64), targets)
    assert all(loss.isfinite() for loss in losses.values())
