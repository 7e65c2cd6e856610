"""Public ImageNet weights, from timm's repositories on the Hugging Face Hub."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn

from drupe.errors import DrupeError, UsageError

_WEIGHTS_FILE = "model.safetensors"


def load_pretrained_model(model_name: str, **options: Any) -> Any:
    """Create a timm model with its public weights. timm's own download is not used, as it falls back to pickles.

    Args:
        model_name: timm's name of the architecture, with or without the tag of its weights.
        options: Keywords of `timm.create_model`.

    Raises:
        UsageError: timm has no weights for the model on the Hub.
        DrupeError: The weights are not cached, and the download failed.
    """
    from huggingface_hub import hf_hub_download

    repository = getattr(timm.get_pretrained_cfg(model_name), "hf_hub_id", None)
    if not repository:
        raise UsageError(f"timm has no pretrained weights for {model_name}; train it from scratch")
    try:
        path = hf_hub_download(repository, _WEIGHTS_FILE)
    except Exception as error:  # the Hub client also passes on the exceptions of its HTTP library
        raise DrupeError(
            f"the ImageNet weights {repository}/{_WEIGHTS_FILE} could not be downloaded: {error.__cause__ or error}"
        ) from error
    return timm.create_model(model_name, pretrained=True, pretrained_cfg_overlay={"file": path}, **options)


def get_pixel_statistics(model_name: str) -> tuple[Tensor, Tensor]:
    """Return the (3, 1, 1) mean and standard deviation that a timm model standardizes pixels from 0 to 1 with."""
    config = timm.get_pretrained_cfg(model_name)
    assert config is not None
    return _create_channel_tensor(config.mean), _create_channel_tensor(config.std)


@torch.no_grad()
def fold_input_normalization(
    conv: nn.Conv2d, model_name: str, mean: Sequence[float] = (0, 0, 0), std: Sequence[float] = (1, 1, 1)
) -> Tensor:
    """Rescale the first convolution of a timm model in place, for pixels that are standardized differently.

    Args:
        conv: The convolution, with the model's weights.
        model_name: timm's name of the model.
        mean: Subtracted from each channel of the pixels, from 0 to 1, in the new input.
        std: Divides each channel of the new input.

    Returns:
        The offset that must be added to each output channel. The output is then unchanged, except where it reads
        zero padding.
    """
    pretrained_mean, pretrained_std = get_pixel_statistics(model_name)
    offset = (conv.weight * (_create_channel_tensor(mean) - pretrained_mean) / pretrained_std).sum((1, 2, 3))
    conv.weight.mul_(_create_channel_tensor(std) / pretrained_std)
    return offset


def _create_channel_tensor(values: Sequence[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).view(3, 1, 1)
