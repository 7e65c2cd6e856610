import torch

from drupe.networks.mish import Mish


def test_mish_and_its_gradient_match_pytorch():
    inputs = torch.linspace(-30, 30, 999, requires_grad=True)
    actual, expected = Mish()(inputs), torch.nn.functional.mish(inputs)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.sum(), inputs) for output in (actual, expected)))
