import numpy as np
import pytest
import torch

from drupe.networks.anchor_head import assign_cells, match_anchors
from drupe.networks.registry import create_network

ANCHORS = torch.tensor([[[8.0, 8], [16, 16]], [[64, 64], [128, 128]]])


@pytest.mark.parametrize(
    ("size_wh", "expected_mask"),
    [
        ((20, 20), [[True, True], [True, False]]),
        ((100, 100), [[False, False], [True, True]]),
        ((20, 60), [[False, True], [True, False]]),
        ((1, 1), [[True, False], [False, False]]),  # no anchor is within the ratio, so the closest is taken
        ((900, 900), [[False, False], [False, True]]),
    ],
)
def test_match_anchors_by_size_ratio(size_wh, expected_mask):
    assert match_anchors(torch.tensor([[0.0, 0, *size_wh]]), ANCHORS, [8, 16])[0].tolist() == expected_mask


@pytest.mark.parametrize(
    ("size_wh", "expected_mask"),
    [
        ((32, 32), [[False, True], [True, False]]),
        ((31, 60), [[False, True], [False, False]]),
        ((30, 200), [[False, True], [False, False]]),  # the closest anchor is on a level whose stride is too large
    ],
)
def test_match_anchors_skips_levels_with_stride_above_box_size(size_wh, expected_mask):
    assert match_anchors(torch.tensor([[0.0, 0, *size_wh]]), ANCHORS, [8, 32])[0].tolist() == expected_mask


@pytest.mark.parametrize(
    ("center_xy", "expected_cells"),
    [
        ((18, 30), {(3, 2), (3, 1), (4, 2)}),
        ((22, 26), {(3, 2), (3, 3), (2, 2)}),
        ((1, 1), {(0, 0)}),
        ((31, 47), {(5, 3)}),
    ],
)
def test_assign_cells_takes_center_and_nearest_neighbors_in_grid(center_xy, expected_cells):
    box = torch.tensor([center_xy * 2]) + torch.tensor([-5.0, -5, 5, 5])
    assignment = assign_cells(box, torch.tensor([[False, True]]), stride=8, grid_height=6, grid_width=4)
    assert set(zip(assignment.row.tolist(), assignment.column.tolist(), strict=True)) == expected_cells
    assert assignment.anchor_index.tolist() == [1] * len(expected_cells)


def test_assign_cells_keeps_each_box_with_its_anchors():
    boxes = torch.tensor([[8.0, 8, 12, 12], [40, 40, 44, 44], [24, 24, 28, 28]])
    assignment = assign_cells(boxes, torch.tensor([[True, True], [False, True], [False, False]]), 8, 8, 8)
    assert set(zip(assignment.gt_index.tolist(), assignment.anchor_index.tolist(), strict=True)) == {
        (0, 0),
        (0, 1),
        (1, 1),
    }
    assert ((assignment.row >= 4) == (assignment.gt_index == 1)).all()


def test_fit_anchors_recovers_cluster_sizes():
    sizes_wh = np.array([[6 * 1.4**index, 7 * 1.4**index] for index in range(9)])
    rng = np.random.default_rng(0)
    network = create_network("yolov5n", 2, 0.25)
    network.fit_anchors(lambda: rng.permutation(np.repeat(sizes_wh, 50, 0)) * rng.uniform(0.97, 1.03, (450, 2)))
    np.testing.assert_allclose(network.anchors.view(9, 2), sizes_wh, rtol=0.02)


def test_seed_layers_gives_related_networks_equal_weights():
    baseline, variant = (create_network(name, 2, 0.25) for name in ("yolov5m", "yolov5-litchi"))
    for network in (baseline, variant):
        network.seed_layers(3)
    variant_tensors = variant.state_dict()
    assert all(torch.equal(tensor, variant_tensors[name]) for name, tensor in baseline.named_parameters())


def test_seed_layers_makes_residual_blocks_identities():
    network = create_network("yolov5n", 1, 0.25)
    network.seed_layers(0)
    block, features = network.get_submodule("backbone.stages.3.1.main_branch.1"), torch.randn(2, 32, 4, 4)
    assert torch.equal(block(features), features)
