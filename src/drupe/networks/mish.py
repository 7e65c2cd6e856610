"""Mish from a single sigmoid. PyTorch's implementation takes two thirds of YOLOv4's training time on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn


class Mish(nn.Mish):
    """`nn.Mish` with a faster forward and backward pass for training on a CPU."""

    def forward(self, features: Tensor) -> Tensor:
        is_training_on_cpu = features.requires_grad and features.is_cpu
        return _FastMishFunction.apply(features) if is_training_on_cpu else super().forward(features)


class _FastMishFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor) -> Tensor:
        # With s = sigmoid(-x), tanh(softplus(x)) = 2 / (1 + s²) - 1, and the derivative of softplus is 1 - s.
        sigmoid = features.neg().sigmoid_()
        gate = torch.addcmul(features.new_tensor(0.5), sigmoid, sigmoid, value=0.5).reciprocal_().sub_(1)
        derivative = torch.addcmul(features, features, sigmoid, value=-1, out=sigmoid)
        derivative.addcmul_(derivative * gate, gate, value=-1).add_(gate)
        context.save_for_backward(derivative)
        return gate.mul_(features)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> Tensor:
        return output_gradient * context.saved_tensors[0]
