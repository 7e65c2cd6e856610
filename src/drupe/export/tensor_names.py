"""Migration of the tensor names that earlier formats stored."""

import re
from collections.abc import Mapping

_FIRST_FORMAT_WITH_CURRENT_NAMES = 3

# Patterns over whole components of a dotted key, applied in order. No replacement matches any pattern.
_FORMAT_2_RENAMES = {
    "trunk": "backbone",
    # The anchor-free networks
    r"head\.edges": "head.box_predictor",
    r"head\.scores": "head.class_predictor",
    "before": "downsample",
    "widen": "expand",
    "between": "depthwise",
    # YOLO
    r"links\.(\d+)\.narrow": r"neck.\1.reduce",
    "links": "neck",
    "narrow": "project",  # of an inverted bottleneck, once those of YOLOv5's neck are renamed
    r"narrow(\d)": r"reduce\1",
    "through": "main_branch",
    "around": "shortcut_branch",
    "join": "fuse",
    "pooling": "sppf",
    "outputs": "predictors",
    r"neck\.top": "neck.top_block",
    "enter": "input_conv",
    "first": "branch_conv1",
    "second": "branch_conv2",
    "last": "output_conv",
    # Attention
    r"attend(\d)": r"input_attention\1",
    r"attend_up(\d)": r"top_down_attention\1",
    r"squeeze\.conv": "conv1",
    r"squeeze\.norm": "bn1",
    "row_gate": "conv_h",
    "column_gate": "conv_w",
}
_FORMAT_2_RULES = [
    (re.compile(rf"(?<![^.]){pattern}(?=\.)"), replacement) for pattern, replacement in _FORMAT_2_RENAMES.items()
]


def migrate_tensor_names[Value](tensors: Mapping[str, Value], format_version: int) -> dict[str, Value]:
    """Rename the keys of a stored state dictionary to the current layer names, keeping their order and values.

    Keys may have a prefix, as in a checkpoint, or lack the backbone's. Current names pass unchanged, so a file
    without a format version can be migrated as format 1.

    Args:
        tensors: Tensors by dotted key.
        format_version: The version of the model card or checkpoint that they were stored with.
    """
    if format_version >= _FIRST_FORMAT_WITH_CURRENT_NAMES:
        return dict(tensors)
    return {_migrate_key(key): tensor for key, tensor in tensors.items()}


def _migrate_key(key: str) -> str:
    for pattern, replacement in _FORMAT_2_RULES:
        key = pattern.sub(replacement, key)
    return key
