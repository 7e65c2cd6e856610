"""The mapping of timm's ImageNet Darknets onto the backbones of YOLOv3, YOLOv4 and YOLOv5."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import timm
import torch
from timm.models.cspnet import CrossStage
from torch.nn import functional

from drupe.networks.base import Network
from drupe.networks.blocks import Bottleneck, ConvNormAct, CspBlock
from drupe.networks.imagenet import fold_input_normalization, load_pretrained_model
from drupe.networks.yolov3 import Yolov3
from drupe.networks.yolov4 import Yolov4
from drupe.networks.yolov5 import Yolov5

_MODEL_NAMES_BY_FAMILY = {
    Yolov3: ["darknet53.c2ns_in1k"],
    Yolov4: ["cspdarknet53.ra_in1k"],
    Yolov5: ["cs3darknet_focus_s.ra4_e3600_r256_in1k", "cs3darknet_focus_m.c2ns_in1k", "cs3darknet_focus_l.c2ns_in1k"],
}
# timm trained CSPDarknet-53 with a leaky ReLU of slope 0.01, whereas YOLOv4 has Mish. mish(gain * x) / gain tends to
# relu(x), so amplifying every activation preserves the features.
_MISH_GAIN = 8.0


class _LayerPair(NamedTuple):
    """A layer of the backbone, and timm's convolution with batch normalization that it is copied from.

    Attributes:
        half_index: timm fuses the first layers of a CSP block's branches into one. This is the half to copy.
        has_swapped_inputs: Whether timm concatenates the two branches in the opposite order.
    """

    target: ConvNormAct
    source: Any
    half_index: int | None = None
    has_swapped_inputs: bool = False


@torch.no_grad()
def load_darknet_weights(network: Network) -> bool:
    """Initialize a YOLO backbone from the Darknet with equal channel counts and at least as many residual blocks.

    Narrower backbones are not supported, because a subset of the channels does not preserve the features.

    Returns:
        Whether such a Darknet exists. Otherwise nothing is downloaded, and `network` is unchanged.
    """
    backbone: Any = getattr(network, "backbone", None)
    model_names = next((names for family, names in _MODEL_NAMES_BY_FAMILY.items() if isinstance(network, family)), [])
    model_name = next((name for name in model_names if _is_compatible(backbone, name)), None)
    if model_name is None:
        return False
    gain = _MISH_GAIN if isinstance(network, Yolov4) else 1.0
    for pair in _pair_layers(backbone, load_pretrained_model(model_name)):
        _copy_layer(pair, input_gain=1.0 if pair.target is backbone.stem else gain, output_gain=gain)
    backbone.stem.norm.running_mean -= fold_input_normalization(backbone.stem.conv, model_name)
    return True


def _is_compatible(backbone: Any, model_name: str) -> bool:
    with torch.device("meta"):
        darknet: Any = timm.create_model(model_name)
    stage_infos = darknet.feature_info[-len(darknet.stages) :]
    return all(
        stage[0].conv.out_channels == info["num_chs"] and len(_list_bottlenecks(stage)) <= len(source.blocks)
        for stage, source, info in zip(backbone.stages, darknet.stages, stage_infos, strict=True)
    )


def _list_bottlenecks(stage: Any) -> list[Any]:
    return [module for module in stage.modules() if isinstance(module, Bottleneck)]


def _pair_layers(backbone: Any, darknet: Any) -> Iterator[_LayerPair]:
    """Attention blocks have no source, and timm's surplus residual blocks at the end of a stage have no target."""
    yield _LayerPair(backbone.stem, darknet.stem.conv1)
    for stage, source in zip(backbone.stages, darknet.stages, strict=True):
        yield _LayerPair(stage[0], source.conv_down)
        for bottleneck, source_block in zip(_list_bottlenecks(stage), source.blocks, strict=False):
            yield _LayerPair(bottleneck[0], source_block.conv1)
            yield _LayerPair(bottleneck[1], source_block.conv2)
        if isinstance(stage[1], CspBlock):
            yield from _pair_csp_layers(stage[1], source)


def _pair_csp_layers(block: Any, source: Any) -> Iterator[_LayerPair]:
    is_shortcut_first = isinstance(source, CrossStage)  # YOLOv4's layout; YOLOv5's is `CrossStage3`
    yield _LayerPair(block.main_branch[0], source.conv_exp, half_index=int(is_shortcut_first))
    yield _LayerPair(block.shortcut_branch, source.conv_exp, half_index=int(not is_shortcut_first))
    yield _LayerPair(block.fuse, source.conv_transition, has_swapped_inputs=is_shortcut_first)
    if is_shortcut_first:
        yield _LayerPair(block.main_branch[-1], source.conv_transition_b)


def _copy_layer(pair: _LayerPair, *, input_gain: float, output_gain: float) -> None:
    weight, norm = pair.source.conv.weight, pair.source.bn
    tensors = {
        "conv.weight": weight.roll(weight.shape[1] // 2, 1) if pair.has_swapped_inputs else weight,
        "norm.running_mean": norm.running_mean * input_gain,
        "norm.running_var": (norm.running_var + norm.eps) * input_gain**2 - pair.target.norm.eps,
        "norm.weight": norm.weight * output_gain,
        "norm.bias": norm.bias * output_gain,
    }
    if pair.half_index is not None:
        tensors = {name: tensor.chunk(2)[pair.half_index] for name, tensor in tensors.items()}
    # In YOLOv5, the layer that starts a stage has twice the output channels of timm's. The surplus keeps its random
    # weights, and the next layers start with zero weights for it, so the stage computes the same function.
    tensors["conv.weight"] = functional.pad(
        tensors["conv.weight"], [0, 0, 0, 0, 0, pair.target.conv.in_channels - weight.shape[1]]
    )
    target_tensors = pair.target.state_dict()
    for name, tensor in tensors.items():
        target_tensors[name][: len(tensor)] = tensor
