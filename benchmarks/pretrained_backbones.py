"""Compare the features of each `--from imagenet` backbone with those of timm's model, on real photos.

    python benchmarks/pretrained_backbones.py PHOTOS

Each figure is the correlation of a channel with timm's, averaged over the channels. The weights are downloaded.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import drupe
from drupe.networks.darknet_weights import load_darknet_weights
from drupe.networks.imagenet import get_pixel_statistics, load_pretrained_model

IMAGE_COUNT = 8
IMAGE_SIZE = 160
SSD_IMAGE_SIZE = 320  # large enough for its last layers, and no pooling has to round
# For each network: timm's model, and the layers of the two whose outputs should be equal.
COMPARISONS = {
    "timm:resnet18": ("resnet18", "backbone.model.layer4", "layer4"),
    "faster-rcnn": ("resnet50.tv_in1k", "model.backbone.body.layer4", "layer4"),
    "ssd": ("vgg16.tv_in1k", "model.backbone.extra.0.5", "features.28"),
    "yolov3": ("darknet53.c2ns_in1k", "backbone.stages.4", "stages.4"),
    "yolov4": ("cspdarknet53.ra_in1k", "backbone.stages.4", "stages.4"),
    "yolov5s": ("cs3darknet_focus_s.ra4_e3600_r256_in1k", "backbone.stages.3", "stages.3"),
    "yolov5m": ("cs3darknet_focus_m.c2ns_in1k", "backbone.stages.3", "stages.3"),
}


class ScaledMish(nn.Module):
    def __init__(self, gain: float) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.mish(self.gain * features) / self.gain


def read_images(directory: Path, size: int) -> Tensor:
    paths = sorted(directory.rglob("*.jpg"))[:IMAGE_COUNT]
    images = np.stack([Image.open(path).convert("RGB").resize((size, size)) for path in paths])
    return torch.tensor(images).permute(0, 3, 1, 2).float()


def standardize_images(images: Tensor, model_name: str) -> Tensor:
    mean, std = get_pixel_statistics(model_name)
    return (images / 255 - mean) / std


def compute_correlation(actual: Tensor, expected: Tensor) -> float:
    """Compare the channels that `actual` has, except those that are constant in `expected`."""
    actual, expected = (tensor[:, : actual.shape[1]].transpose(0, 1).flatten(1) for tensor in (actual, expected))
    similarity = torch.cosine_similarity(actual - actual.mean(1, True), expected - expected.mean(1, True))
    return float(similarity[expected.std(1) > 0].mean())


def compare_network(name: str, directory: Path) -> float:
    model_name, layer_name, reference_layer_name = COMPARISONS[name]
    reference, network = load_pretrained_model(model_name).eval(), drupe.create_network(name)
    assert network.load_imagenet_backbone(torch.Tensor) or load_darknet_weights(network)
    outputs = []
    for layer in network.get_submodule(layer_name), reference.get_submodule(reference_layer_name):
        layer.register_forward_hook(lambda layer, inputs, output: outputs.append(output.clone()))
    images = read_images(directory, IMAGE_SIZE)
    if name == "ssd":  # `detect` would resize the images
        images = read_images(directory, SSD_IMAGE_SIZE)[:2]
        network.model.backbone(network.model.transform.normalize(images / 255))
    elif name == "faster-rcnn":
        network.eval().model.backbone(network.model.transform.normalize(images / 255))
    else:
        network.eval().detect(images)
    reference.forward_features(standardize_images(images, model_name))
    return compute_correlation(*outputs)


def create_resnet_variants(resnet: nn.Module) -> dict[str, nn.Module]:
    """Apply to a ResNet the differences between timm's Darknets and the YOLO backbones."""
    variants = {}
    for label, activation in ("leaky ReLU", nn.LeakyReLU(0.1)), ("Mish", ScaledMish(1)), ("Mish at 8x", ScaledMish(8)):
        variants[label] = copy.deepcopy(resnet)
        for name, layer in resnet.named_modules():
            if isinstance(layer, nn.ReLU):
                variants[label].set_submodule(name, activation)
    variants["half of the channels"] = copy.deepcopy(resnet)
    for tensor in variants["half of the channels"].state_dict(keep_vars=True).values():
        if tensor.ndim:
            tensor.data = tensor.data[: len(tensor) // 2]
        if tensor.ndim == 4 and tensor.shape[1] > 3:
            tensor.data = tensor.data[:, : tensor.shape[1] // 2]
    return variants


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    directory = parser.parse_args().photos
    for name in COMPARISONS:
        try:
            print(f"{name}, last pretrained layer: {compare_network(name, directory):.4f}")
        except drupe.DrupeError as error:
            print(f"{name}: {error}")
    model_name = "resnet18.a1_in1k"
    resnet = load_pretrained_model(model_name, features_only=True, out_indices=(2, 3, 4)).train()  # batch statistics
    images = standardize_images(read_images(directory, IMAGE_SIZE), model_name)
    for label, variant in create_resnet_variants(resnet).items():
        correlations = map(compute_correlation, variant(images), resnet(images))
        print(f"ResNet-18 with {label}, strides 8, 16 and 32: {', '.join(f'{value:.2f}' for value in correlations)}")


if __name__ == "__main__":
    main()
