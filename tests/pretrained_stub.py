"""Random stand-ins for the public ImageNet weights, so that no test downloads."""

import timm
import torch
from safetensors.torch import save_file
from torch import nn


@torch.no_grad()
def randomize_batch_norms(model):
    """Give each layer its own parameters, and the statistics of its input, so that every layer affects the output."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.2, 0.6)
            layer.bias.uniform_(-0.2, 0.2)
            layer.momentum = 1.0
    model.train()(torch.randn(2, 3, 64, 64))
    return model.eval()


def stub_hub(monkeypatch, directory, model_name):
    """Make the Hub client return a file of random weights for `model_name` only, and return timm's model with them."""
    torch.manual_seed(0)
    model = randomize_batch_norms(timm.create_model(model_name))
    save_file(model.state_dict(), path := directory / "model.safetensors")
    path_by_request = {(model.pretrained_cfg["hf_hub_id"], path.name): str(path)}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *request: path_by_request[request])
    return model


def standardize_images(images, model):
    """Convert pixels from 0 to 255 to the input of a timm model."""
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    return (images / 255 - mean) / std
