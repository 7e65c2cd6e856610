"""The registry of networks by name. It has the rows of `NETWORKS`, timm's backbones and plug-ins."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product
from typing import Protocol

from torch import nn

from drupe.errors import UsageError
from drupe.networks.attention import ATTENTION_FACTORIES
from drupe.networks.base import Network
from drupe.networks.drupe_large import DrupeLargeConfig
from drupe.networks.drupe_medium import DrupeMediumConfig
from drupe.networks.drupe_net import V1_CONFIG, DrupeNetConfig
from drupe.networks.plugins import ATTENTION_PLUGINS, NETWORK_PLUGINS, Factory, convert_errors
from drupe.networks.timm_network import TimmNetworkConfig
from drupe.networks.torchvision_detectors import FasterRcnnConfig, SsdConfig
from drupe.networks.yolov3 import Yolov3Config
from drupe.networks.yolov4 import Yolov4Config
from drupe.networks.yolov4_tiny import Yolov4TinyConfig
from drupe.networks.yolov5 import Yolov5Config


class NetworkConfig(Protocol):
    """The hyperparameters of an architecture."""

    def create_network(self, num_classes: int, width_multiplier: float) -> Network:
        """Create the network. `width_multiplier` scales the channel counts that the configuration gives."""


@dataclass(frozen=True)
class NetworkEntry:
    """A row of the registry.

    Attributes:
        config: The architecture.
        source: Its origin, as `drupe networks` shows it.
        has_width_multiplier: Whether its channel counts can be scaled.
        needs_fixed_input_size: Whether it runs only at the input size that it was trained at.
    """

    config: NetworkConfig
    source: str
    has_width_multiplier: bool = True
    needs_fixed_input_size: bool = False


_TIMM_PREFIX = "timm:"
_PLUGIN_SOURCE = "plug-in"
_LITCHI_PAPER = "litchi paper, Agronomy 12, 3054"
_MANGO_PAPER = "mango paper, Electronics 11, 3853"
_YOLOV5_SIZES = {"n": Yolov5Config(0.25, 0.33), "s": Yolov5Config(0.5, 0.33), "m": Yolov5Config(0.75, 0.67)}
_YOLOV4_HALF = Yolov4Config(backbone_width=0.5, neck_width=0.5)
_YOLOV4_HALF_4 = replace(_YOLOV4_HALF, stage_depths=(1, 2, 4, 4, 2))
_YOLOV4_LIGHT_C = replace(_YOLOV4_HALF_4, has_light_neck=True, top_block="conv")

NETWORKS = {
    "drupe": NetworkEntry(DrupeNetConfig(), "Drupe's default", has_width_multiplier=False),
    "drupe-v1": NetworkEntry(V1_CONFIG, "Drupe's default in release 0.1.0", has_width_multiplier=False),
    "drupe-medium": NetworkEntry(DrupeMediumConfig(), "Drupe's head on ResNet-18", has_width_multiplier=False),
    "drupe-large": NetworkEntry(DrupeLargeConfig(), "Drupe's teacher, on ConvNeXt-Tiny", has_width_multiplier=False),
    **{
        f"yolov5{size}{'-sl' * has_small_object_level}{'-cbam' * has_cbam}": NetworkEntry(
            replace(config, has_small_object_level=has_small_object_level, attention="cbam" if has_cbam else None),
            _LITCHI_PAPER if has_small_object_level or has_cbam else "YOLOv5, v6 layout",
        )
        for (size, config), has_small_object_level, has_cbam in product(
            _YOLOV5_SIZES.items(), (False, True), (False, True)
        )
    },
    "yolov5-litchi": NetworkEntry(
        replace(_YOLOV5_SIZES["m"], has_small_object_level=True, attention="cbam"), _LITCHI_PAPER
    ),
    "yolov4": NetworkEntry(Yolov4Config(), "YOLOv4"),
    "yolov4-bo": NetworkEntry(Yolov4Config(backbone_width=0.5), _MANGO_PAPER),
    "yolov4-ne": NetworkEntry(Yolov4Config(neck_width=0.5), _MANGO_PAPER),
    "yolov4-half": NetworkEntry(_YOLOV4_HALF, _MANGO_PAPER),
    "yolov4-half-6": NetworkEntry(replace(_YOLOV4_HALF, stage_depths=(1, 2, 6, 6, 3)), _MANGO_PAPER),
    "yolov4-half-4": NetworkEntry(_YOLOV4_HALF_4, _MANGO_PAPER),
    "yolov4-half-2": NetworkEntry(replace(_YOLOV4_HALF, stage_depths=(1, 2, 2, 2, 1)), _MANGO_PAPER),
    "yolov4-half-4-ls": NetworkEntry(replace(_YOLOV4_LIGHT_C, top_block="spp"), _MANGO_PAPER),
    "yolov4-half-4-lc": NetworkEntry(_YOLOV4_LIGHT_C, _MANGO_PAPER),
    "yolov4-half-4-l": NetworkEntry(replace(_YOLOV4_LIGHT_C, top_block="none"), _MANGO_PAPER),
    **{
        f"yolov4-lightc-{attention}": NetworkEntry(replace(_YOLOV4_LIGHT_C, attention=attention), _MANGO_PAPER)
        for attention in ATTENTION_FACTORIES
    },
    "yolov3": NetworkEntry(Yolov3Config(), "YOLOv3"),
    "yolov4-tiny": NetworkEntry(Yolov4TinyConfig(), "YOLOv4-tiny"),
    "ssd": NetworkEntry(SsdConfig(), "torchvision, VGG16", has_width_multiplier=False, needs_fixed_input_size=True),
    "faster-rcnn": NetworkEntry(FasterRcnnConfig(), "torchvision, ResNet-50 with FPN", has_width_multiplier=False),
}


@dataclass(frozen=True)
class _PluginConfig:
    """Calls a plug-in's factory, with `width_multiplier` only if it has that parameter."""

    factory: Factory

    @property
    def has_width_multiplier(self) -> bool:
        return "width_multiplier" in inspect.signature(self.factory).parameters

    def create_network(self, num_classes: int, width_multiplier: float) -> Network:
        options = {"width_multiplier": width_multiplier} if self.has_width_multiplier else {}
        network = self.factory(num_classes, **options)
        if not isinstance(network, Network):
            raise TypeError(f"the factory must return a drupe.networks.base.Network, got {type(network).__name__}")
        if network.num_classes != num_classes:
            raise ValueError(f"num_classes must be {num_classes}, got {network.num_classes}")
        if not hasattr(network, "class_dependent_prefix"):
            raise TypeError(f"{type(network).__name__} must define class_dependent_prefix")
        return network


def register_network(name: str, factory: Callable[..., Network]) -> None:
    """Add a network to this process. For the commands, declare an entry point in the group `drupe.networks` instead.

    Args:
        name: Letters, digits, hyphens and underscores. Model cards store it.
        factory: A `Network` subclass, or a function that returns one, called as `factory(num_classes)`. If it has a
            parameter `width_multiplier`, it also receives that.

    Raises:
        UsageError: `name` is invalid or in use, or `factory` is not a class or a function.
    """
    if isinstance(name, str) and (name in NETWORKS or _find_attention_variant(name)):
        raise UsageError(f"a network is already named {name!r}; choose another name")
    NETWORK_PLUGINS.register(name, factory)


def register_attention(name: str, factory: Callable[[int], nn.Module]) -> None:
    """Add an attention block to this process. For the commands, declare an entry point in `drupe.attention` instead.

    This adds the networks `yolov4-lightc-NAME`, and `yolov5n-NAME` to `yolov5m-sl-NAME`, in which the block takes the
    positions of CBAM.

    Args:
        name: Letters, digits, hyphens and underscores.
        factory: A module class, or a function that returns a module, called as `factory(channels)`. The module's
            output has the shape of its input, (batch, channels, height, width).

    Raises:
        UsageError: `name` is invalid or in use, or `factory` is not a class or a function.
    """
    existing_names = {*NETWORKS, *NETWORK_PLUGINS.list_names()}
    for network_name in _create_attention_variants(name):
        if network_name in existing_names:
            raise UsageError(f"a network is already named {network_name!r}; choose another name than {name!r}")
    ATTENTION_PLUGINS.register(name, factory)


def list_network_names() -> list[str]:
    """Return the names of the built-in networks and then of the plug-ins' networks, without importing a plug-in."""
    variant_names = (name for block in ATTENTION_PLUGINS.list_names() for name in _create_attention_variants(block))
    return list(dict.fromkeys([*NETWORKS, *NETWORK_PLUGINS.list_names(), *variant_names]))


def get_network_entry(name: str) -> NetworkEntry:
    """Return the registry row of a built-in network, of `timm:NAME`, or of a plug-in's network.

    Raises:
        UsageError: No network has this name.
        DrupeError: The plug-in that defines it cannot be loaded.
    """
    if not isinstance(name, str):
        raise UsageError(f"the network name must be a string, got {name!r}")
    if name in NETWORKS:
        return NETWORKS[name]
    if name.startswith(_TIMM_PREFIX):
        return NetworkEntry(TimmNetworkConfig(name.removeprefix(_TIMM_PREFIX)), "timm", has_width_multiplier=False)
    if name in NETWORK_PLUGINS.list_names():
        config = _PluginConfig(NETWORK_PLUGINS.load_factory(name))
        return NetworkEntry(config, _PLUGIN_SOURCE, config.has_width_multiplier)
    if entry := _find_attention_variant(name):
        return entry
    raise UsageError(
        f"no network is named {name!r}. If a plug-in defines it, install or register that plug-in. "
        f"Otherwise choose from {', '.join(list_network_names())}, or {_TIMM_PREFIX}NAME"
    )


def create_network(name: str, num_classes: int = 1, width_multiplier: float = 1.0) -> Network:
    """Create a PyTorch network with random weights. Nothing is downloaded.

    Args:
        name: A name that `drupe networks` lists, or `timm:NAME` for a backbone of timm under the default head.
        num_classes: Number of object classes, without the background.
        width_multiplier: Scales the channel counts. Of the built-in networks, only YOLOs accept a value other than 1.

    Raises:
        UsageError: The name is unknown, or an argument is out of range.
        DrupeError: A plug-in or a timm model fails to create the network.
    """
    entry = get_network_entry(name)
    if num_classes < 1:
        raise UsageError(f"num_classes must be at least 1, got {num_classes}")
    if not 0 < width_multiplier < float("inf"):
        raise UsageError(f"width_multiplier must be positive and finite, got {width_multiplier}")
    if width_multiplier != 1 and not entry.has_width_multiplier:
        raise UsageError(f"the width of {name} cannot be changed, got a multiplier of {width_multiplier:g}")
    with nullcontext() if name in NETWORKS else convert_errors(f"the network {name} cannot be created"):
        network = entry.config.create_network(num_classes, width_multiplier)
    network.name = name
    return network


def _create_attention_variants(attention: str) -> dict[str, NetworkEntry]:
    """Return the papers' networks with another attention block in the positions of CBAM."""
    return {
        f"{name.removesuffix('cbam')}{attention}": NetworkEntry(
            replace(entry.config, attention=attention), _PLUGIN_SOURCE
        )
        for name, entry in NETWORKS.items()
        if name.endswith("-cbam") and isinstance(entry.config, Yolov4Config | Yolov5Config)
    }


def _find_attention_variant(name: str) -> NetworkEntry | None:
    variants = map(_create_attention_variants, ATTENTION_PLUGINS.list_names())
    return next((entry_by_name[name] for entry_by_name in variants if name in entry_by_name), None)
