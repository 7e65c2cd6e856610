"""SimAM (Yang et al. 2021), an attention block without parameters."""

from torch import Tensor, nn

_VARIANCE_EPSILON = 1e-4


class SimAm(nn.Module):
    """Weights each activation by its squared distance from the mean of its channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()

    def forward(self, features: Tensor) -> Tensor:
        squared_distance = (features - features.mean((2, 3), keepdim=True)).square()
        variance = squared_distance.mean((2, 3), keepdim=True)
        return features * (squared_distance / (4 * (variance + _VARIANCE_EPSILON)) + 0.5).sigmoid()
