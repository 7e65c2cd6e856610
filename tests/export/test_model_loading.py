import json
from pathlib import Path

import pytest
import torch

from drupe.detection.model_card import (
    BUNDLED_DIRECTORY,
    BUNDLED_FRUITS,
    CARD_FILE,
    FORMAT_VERSION,
    WEIGHTS_FILE,
    ModelCard,
    read_format_version,
)
from drupe.errors import DrupeError
from drupe.export.model_loading import encode_tensors, load_model_weights, load_network, read_tensors
from drupe.networks.registry import NETWORKS, create_network

FORMAT_1_MODEL = Path(__file__).parents[1] / "fixtures" / "format-1" / "model"


def save_model(directory, name, tensors, **card_fields):
    card = ModelCard(name, ["fruit"], 16, 28, 0.5).to_dict() | card_fields
    (directory / CARD_FILE).write_text(json.dumps(card))
    (directory / WEIGHTS_FILE).write_bytes(encode_tensors(tensors))
    return directory


@pytest.mark.parametrize("name", [name for name in BUNDLED_FRUITS if (BUNDLED_DIRECTORY / name).is_dir()])
def test_bundled_weights_have_current_format(name):
    directory = BUNDLED_DIRECTORY / name
    assert read_format_version(directory) == FORMAT_VERSION
    assert load_network(directory).state_dict().keys() == read_tensors(directory / WEIGHTS_FILE)[0].keys()


def test_load_network_migrates_format_1():
    stored_tensors = read_tensors(FORMAT_1_MODEL / WEIGHTS_FILE)[0]
    network = load_network(FORMAT_1_MODEL)
    assert torch.equal(network.head.box_predictor.weight, stored_tensors["head.edges.weight"])
    assert torch.equal(network.stage16[1].project.conv.weight, stored_tensors["stage16.1.narrow.conv.weight"])


@pytest.mark.parametrize("num_classes", [1, 3])
@pytest.mark.parametrize(
    ("key", "replacement", "message"),
    [
        ("neck.0.conv.weight", None, r"1 missing \(neck.0.conv.weight\)"),
        ("head.class_predictor.bias", None, "1 missing"),
        ("neck.9.conv.weight", torch.zeros(1), r"1 unexpected \(neck.9.conv.weight\)"),
        ("head.box_predictor.bias", torch.zeros(7), r"head.box_predictor.bias is \[7\] instead of \[20\]"),
    ],
)
def test_load_model_weights_rejects_unmatched_tensor(tmp_path, num_classes, key, replacement, message):
    tensors = create_network("drupe-v1").state_dict() | {key: replacement}
    save_model(tmp_path, "drupe-v1", {name: tensor for name, tensor in tensors.items() if tensor is not None})
    with pytest.raises(DrupeError, match=message):
        load_model_weights(create_network("drupe-v1", num_classes), tmp_path)


def test_load_network_rejects_output_layer_that_contradicts_card(tmp_path):
    with pytest.raises(DrupeError, match="wrong shape"):
        load_network(save_model(tmp_path, "drupe-v1", create_network("drupe-v1", 2).state_dict()))


def test_load_model_weights_keeps_class_layer_for_other_class_count(tmp_path):
    stored_tensors, network = create_network("drupe-v1").state_dict(), create_network("drupe-v1", 3)
    expected_tensors = stored_tensors | {
        f"head.class_predictor.{name}": tensor.clone()
        for name, tensor in network.head.class_predictor.state_dict().items()
    }
    load_model_weights(network, save_model(tmp_path, "drupe-v1", stored_tensors))
    torch.testing.assert_close(dict(network.state_dict()), dict(expected_tensors), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["drupe", "yolov4-tiny", "ssd", "faster-rcnn"])
def test_class_dependent_prefix_selects_exactly_the_resized_tensors(name):
    with torch.device("meta"):
        network, three_class_network = (NETWORKS[name].config.create_network(count, 1) for count in (1, 3))
    tensors, three_class_tensors = network.state_dict(), three_class_network.state_dict()
    resized_keys = [key for key in tensors if tensors[key].shape != three_class_tensors[key].shape]
    assert resized_keys == [key for key in tensors if key.startswith(network.class_dependent_prefix)]


@pytest.mark.parametrize(
    ("card_fields", "template"),
    [
        ({"format": FORMAT_VERSION + 1}, "{path}: written by a newer Drupe; upgrade to use this model"),
        ({"threshold": 1.5}, "{path}: not a valid model card ({error})"),
    ],
)
def test_unusable_card_gives_translatable_error(tmp_path, card_fields, template):
    with pytest.raises(DrupeError) as error_info:
        load_network(save_model(tmp_path, "drupe", {}, **card_fields))
    assert error_info.value.args[0].template == template
